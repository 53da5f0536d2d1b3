"""Serves ./www on ports 80 and 443, and the repositories in ./git through git's own HTTP backend."""

import functools
import os
import ssl
import subprocess
import threading
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer


class Handler(SimpleHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def do_GET(self) -> None:
        if self.path.startswith("/git/"):
            self.do_POST()
        else:
            super().do_GET()

    def do_POST(self) -> None:
        path, _, query = self.path.removeprefix("/git").partition("?")
        variables = {
            "GIT_PROJECT_ROOT": os.path.abspath("git"),
            "GIT_HTTP_EXPORT_ALL": "1",
            "REMOTE_USER": "tester",
            "REQUEST_METHOD": self.command,
            "PATH_INFO": path,
            "QUERY_STRING": query,
            "CONTENT_TYPE": self.headers.get("Content-Type", ""),
        }
        request = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        answer = subprocess.check_output(["git", "http-backend"], input=request, env=os.environ | variables)
        fields, _, body = answer.partition(b"\r\n\r\n")
        self.wfile.write(b"HTTP/1.1 200 OK\r\n%s\r\nContent-Length: %d\r\n\r\n%s" % (fields, len(body), body))


def main() -> None:
    handler = functools.partial(Handler, directory="www")
    plain, secure = (ThreadingHTTPServer(("127.0.0.1", port), handler) for port in (80, 443))
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain("cert.pem", "key.pem")
    secure.socket = tls.wrap_socket(secure.socket, server_side=True, do_handshake_on_connect=False)
    threading.Thread(target=secure.serve_forever).start()
    plain.serve_forever()


if __name__ == "__main__":
    main()
