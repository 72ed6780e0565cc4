"""The tests' web stand-ins, made cheap enough not to show in a measurement."""

import re
import socket

from tests.standins.web import Exchange, StandIn

_SO_MAX_PACING_RATE, _UNLIMITED = 47, -1


class _Sendfile(Exchange):
    disable_nagle_algorithm = True

    def send_file(self, path, **_):
        size = path.stat().st_size
        start, end, status, headers = 0, size, 200, {"Accept-Ranges": "bytes"}
        if asked := re.fullmatch(r"bytes=(\d+)-(\d*)", self.headers.get("Range", "")):
            start, end, status = int(asked[1]), min(size, int(asked[2] or size) + 1), 206
            if start >= size:
                self.reply(416, headers={"Content-Range": f"bytes */{size}"})
                return
            headers["Content-Range"] = f"bytes {start}-{end - 1}/{size}"
        self._begin(status, {"Content-Length": end - start, **headers})
        if self.command != "HEAD" and end > start:
            with path.open("rb") as file:
                self.connection.sendfile(file, start, end - start)


def hasten(standin):
    """The kernel sends its files, and a burst of connections does not overflow its queue."""
    standin._server.RequestHandlerClass = _Sendfile
    standin._server.socket.listen(128)
    return standin


class Cdn(StandIn):
    """Takes the place of the Hub's. Unless a range binds it, a signed address never ends."""

    def __init__(self, address):
        super().__init__(address)
        hasten(self)
        self.signed = {}
        self.limit = None
        """Bytes a second for each connection, which the kernel paces."""

    def handle(self, exchange):
        path, bound = self.signed.get(exchange.query.get("Signature"), (None, None))
        if "Authorization" in exchange.headers:
            exchange.reply(400)
        elif path and bound in (None, exchange.headers.get("Range")):
            rate = self.limit or _UNLIMITED
            exchange.connection.setsockopt(socket.SOL_SOCKET, _SO_MAX_PACING_RATE, rate)
            exchange.send_file(path)
        else:
            exchange.reply(403)
