"""A loopback server that stands in for a release folder, for the console and for Boat."""

import json
import secrets
import subprocess
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any

CONSOLE = {
    "/api/cli/device": {"device_code": "d", "user_code": "1", "verification_uri": "https://a.test", "interval": 0.01},
    "/api/cli/device/token": {"token": "made-up-token", "tokenId": "9", "tokenPrefix": "made", "login": "cat"},
}
PORT_TOKEN = "made-up-port-token"
# It runs commands, and other users of this machine may reach its port.
BOAT_KEY = secrets.token_hex(16)


class Handler(SimpleHTTPRequestHandler):
    def __init__(self, *arguments: Any, directory: str, world: Path) -> None:
        self.world = world
        super().__init__(*arguments, directory=directory)

    def do_GET(self) -> None:
        if self.path.startswith("/boat/"):
            self.answer(*self.boat({}))
        elif self.path != "/health":
            super().do_GET()
        elif self.headers["Cookie"] != f"_port_auth={PORT_TOKEN}":
            self.answer(403, {})
        else:
            self.answer(200 if (self.world / "boat/daemon").exists() else 404, {})

    def do_POST(self) -> None:
        sent = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        if self.path.startswith("/boat/"):
            self.answer(*self.boat(json.loads(sent)))
        else:
            self.answer(200, CONSOLE.get(self.path, {}))

    do_DELETE = do_PATCH = do_POST

    def boat(self, sent: dict[str, Any]) -> tuple[int, object]:
        """Its one machine is a folder, in which commands really run."""
        if self.headers["Authorization"] != f"Bearer {BOAT_KEY}":
            return 401, {"code": "unauthorized"}
        home = self.world / "boat"
        paused = home / "paused"
        match self.command, *self.path.split("/")[3:]:
            case "GET", name:
                return 200, {"sandbox": {"id": name, "state": "archived" if paused.exists() else "ready"}}
            case "POST", _, "resume":
                paused.unlink(missing_ok=True)
            case _ if paused.exists():
                return 400, {"code": "not_running"}
            case "POST", _, "stop":
                paused.touch()
            case "PATCH", _:
                (home / "settings").write_text(json.dumps(sent))
            case "POST", _, "host":
                return 200, {"url": f"http://{self.headers['Host']}?_token={PORT_TOKEN}"}
            case "POST", _, "commands":
                variables = {"HOME": str(home), "PATH": f"{self.world}/tools:/usr/bin:/bin"}
                words = ["bash", "-c", sent["command"]]
                ran = subprocess.run(words, cwd=home, env=variables, capture_output=True, text=True, check=False)
                return 200, {"exitCode": ran.returncode, "stdout": ran.stdout, "stderr": ran.stderr, "timedOut": False}
            case _:
                return 409, {"code": "conflict"}
        return 200, {}

    def answer(self, status: int, content: object) -> None:
        body = json.dumps(content).encode()
        self.send_response(status)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, format: str, *args: Any) -> None:
        pass


class Server(ThreadingHTTPServer):
    def handle_error(self, request: Any, client_address: Any) -> None:
        """Clients are killed on purpose."""


def serve(folder: Path, world: Path) -> str:
    """Gives the server's address."""
    server = Server(("127.0.0.1", 0), partial(Handler, directory=str(folder), world=world))
    threading.Thread(target=server.serve_forever, daemon=True).start()
    return f"http://127.0.0.1:{server.server_port}"
