"""The HTTP server under each stand-in."""

import json
import re
import socket
import threading
from contextlib import suppress
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, unquote, urlsplit


@dataclass
class Seen:
    method: str
    path: str
    headers: dict


class Exchange(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def serve(self):
        parts = urlsplit(self.path)
        self.route, self.query = unquote(parts.path), dict(parse_qsl(parts.query))
        self.body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        standin = self.server.standin
        standin.seen.append(Seen(self.command, self.route, dict(self.headers)))
        with suppress(ConnectionError):
            standin.handle(self)

    do_GET = do_POST = do_PUT = do_PATCH = do_DELETE = do_HEAD = serve
    # Headers and body are two writes, which would otherwise wait for an acknowledgement.
    disable_nagle_algorithm = True

    def log_message(self, *_):
        pass

    def handle(self):
        self.server.connections.append(self.connection)
        with suppress(ConnectionError):
            super().handle()

    def reply(self, status, body=b"", headers=None):
        content = body if isinstance(body, bytes) else json.dumps(body).encode()
        self._begin(status, {"Content-Length": len(content), **(headers or {})})
        if self.command != "HEAD":
            self.wfile.write(content)

    def hang_up(self):
        self.close_connection = True

    def send_file(self, path, ranges=True, cut_after=None, gate=None, length=True):
        """`gate` is called with the offset before each block, and may hold the transfer up."""
        size = path.stat().st_size
        start, end, status, headers = 0, size, 200, {}
        asked = re.fullmatch(r"bytes=(\d+)-(\d*)", self.headers.get("Range", ""))
        if asked and ranges:
            start, end, status = int(asked[1]), min(size, int(asked[2] or size) + 1), 206
            if start >= size:
                return self.reply(416, headers={"Content-Range": f"bytes */{size}"})
            headers["Content-Range"] = f"bytes {start}-{end - 1}/{size}"
        ending = {"Content-Length": end - start} if length else {"Connection": "close"}
        self._begin(status, {**ending, **headers})
        if cut_after is not None and start + cut_after < end:
            end = start + cut_after
            self.hang_up()
        with path.open("rb") as file:
            file.seek(start)
            while self.command != "HEAD" and file.tell() < end:
                if gate:
                    gate(file.tell())
                self.wfile.write(file.read(min(1 << 16, end - file.tell())))
        return None

    def _begin(self, status, headers):
        self.send_response(status)
        for name, value in headers.items():
            self.send_header(name, str(value))
        self.end_headers()


class StandIn:
    """Subclasses give `handle(exchange)`. `seen` lists every request."""

    def __init__(self, address):
        self.seen = []
        self._server = ThreadingHTTPServer((address, 0), Exchange)
        self._server.standin = self
        self._server.connections = []
        self.url = f"http://{address}:{self._server.server_port}"

    def use_tls(self, context):
        self._server.socket = context.wrap_socket(self._server.socket, server_side=True)
        self.url = self.url.replace("http:", "https:")

    def __enter__(self):
        threading.Thread(target=self._server.serve_forever, args=(0.02,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self._server.shutdown()
        self._server.server_close()
        # A client would go on using a kept connection when a later stand-in gets this port.
        for connection in self._server.connections:
            with suppress(OSError):
                connection.shutdown(socket.SHUT_RDWR)
