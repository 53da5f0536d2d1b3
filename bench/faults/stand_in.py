"""A loopback server that stands in for a release folder and for the console."""

import json
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any

CONSOLE = {
    "/api/cli/device": {"device_code": "d", "user_code": "1", "verification_uri": "https://a.test", "interval": 0.01},
    "/api/cli/device/token": {"token": "made-up-token", "tokenId": "9", "tokenPrefix": "made", "login": "cat"},
}


class Handler(SimpleHTTPRequestHandler):
    def do_POST(self) -> None:
        self.rfile.read(int(self.headers.get("Content-Length", 0)))
        body = json.dumps(CONSOLE.get(self.path, {})).encode()
        self.send_response(200)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    do_DELETE = do_POST

    def log_message(self, format: str, *args: Any) -> None:
        pass


class Server(ThreadingHTTPServer):
    def handle_error(self, request: Any, client_address: Any) -> None:
        """Clients are killed on purpose."""


def serve(folder: Path) -> str:
    """Gives the server's address."""
    server = Server(("127.0.0.1", 0), partial(Handler, directory=str(folder)))
    threading.Thread(target=server.serve_forever, daemon=True).start()
    return f"http://127.0.0.1:{server.server_port}"
