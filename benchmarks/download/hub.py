"""A Hub on loopback that serves models of any size from memory, by plain ranges and through Xet.

Each file is one block of noise, repeated. Xet's client gets it as chunks that are not compressed.
"""

import hashlib
import multiprocessing
import os
import random
import re
import ssl
import time
from contextlib import contextmanager

from tests.standins.web import StandIn

REPOSITORY = "benchmark/model"
COMMIT = "c0" * 20
CHUNK = 64 << 10
"""The usual size of Xet's chunks. A file is a whole number of them."""
# An odd number of chunks, so that a range in the wrong place changes the checksum.
BLOCK = random.Random(0).randbytes(31 * CHUNK)

# Xet stores chunks in xorbs of up to 64 MiB. A chunk's header has the version, the stored size,
# the compression and the real size.
_XORB_CHUNKS = 1000
_HEADER = (b"\0" + CHUNK.to_bytes(3, "little")) * 2
_FRAMED = b"".join(_HEADER + BLOCK[start : start + CHUNK] for start in range(0, len(BLOCK), CHUNK))
# With one process, Python's lock would make the server the limit under TLS.
_PROCESSES = 16


def pieces(block, start, end):
    """Yield the bounds within `block` that make up those bytes of its endless repetition."""
    while start < end:
        offset = start % len(block)
        length = min(len(block) - offset, end - start)
        yield offset, offset + length
        start += length


def content(size):
    """Yield a file's bytes."""
    view = memoryview(BLOCK)
    for start, end in pieces(BLOCK, 0, size):
        yield view[start:end]


class _Hub(StandIn):
    def __init__(self, files):
        super().__init__("127.0.0.1")
        self._server.socket.listen(128)
        self.files = {file["name"]: file for file in files}
        self.by_xet_hash = {_xet_hash(name): file for name, file in self.files.items()}

    def handle(self, exchange):
        route = exchange.route
        name = route.rpartition("/")[2]
        if route.startswith("/cdn/"):
            _send(exchange, BLOCK, self.files[name]["size"])
        elif route == "/xorb":
            _send(exchange, _FRAMED, 1 << 50)
        elif route.startswith("/v2/reconstructions/"):
            self._reconstruct(exchange, name)
        elif "/resolve/" in route:
            self._redirect(exchange, self.files[name])
        elif "/xet-read-token/" in route:
            headers = {"X-Xet-Cas-Url": self.url, "X-Xet-Access-Token": "none"}
            headers["X-Xet-Token-Expiration"] = int(time.time()) + 86400
            exchange.reply(200, {}, headers)
        elif "/tree/" in route:
            exchange.reply(200, [_listed(file) for file in self.files.values()])
        elif route.startswith(f"/api/models/{REPOSITORY}"):
            siblings = [{"rfilename": name} for name in self.files]
            exchange.reply(200, {"id": REPOSITORY, "sha": COMMIT, "siblings": siblings})
        else:
            exchange.reply(404)

    def _redirect(self, exchange, file):
        # Under another name, as the Hub's CDN is another host.
        cdn = self.url.replace("127.0.0.1", "localhost")
        headers = {
            "Location": f"{cdn}/cdn/{file['name']}",
            "X-Repo-Commit": COMMIT,
            "X-Linked-Etag": f'"{file["sha256"]}"',
            "X-Linked-Size": file["size"],
            "X-Xet-Hash": _xet_hash(file["name"]),
            "X-Xet-Refresh-Route": f"{self.url}/api/models/{REPOSITORY}/xet-read-token/{COMMIT}",
        }
        exchange.reply(302, headers=headers)

    def _reconstruct(self, exchange, xet_hash):
        """Say which chunks of which xorbs hold a range of the file."""
        start, end = _range(exchange, self.by_xet_hash[xet_hash]["size"])
        if start >= end:
            exchange.reply(416)
            return
        terms, xorbs = [], {}
        stored = len(_HEADER) + CHUNK
        last = -(-end // CHUNK)
        for first in range(start // CHUNK, last, _XORB_CHUNKS):
            count = min(_XORB_CHUNKS, last - first)
            # Each has a name of its own, or the client would fetch the repeated bytes only once.
            xorb = _xet_hash(f"{xet_hash} {first}")
            chunks = {"start": 0, "end": count}
            span = {"start": first * stored, "end": (first + count) * stored - 1}
            terms.append({"hash": xorb, "unpacked_length": count * CHUNK, "range": chunks})
            xorbs[xorb] = [
                {"url": f"{self.url}/xorb?{xorb}", "ranges": [{"chunks": chunks, "bytes": span}]}
            ]
        answer = {"offset_into_first_range": start % CHUNK, "terms": terms, "xorbs": xorbs}
        exchange.reply(200, answer)


def _xet_hash(name):
    return hashlib.sha256(name.encode()).hexdigest()


def _listed(file):
    name, size = file["name"], file["size"]
    large = {"oid": file["sha256"], "size": size, "pointerSize": 135}
    row = {"type": "file", "path": name, "size": size, "oid": COMMIT}
    return {**row, "lfs": large, "xetHash": _xet_hash(name)}


def _range(exchange, size):
    asked = re.fullmatch(r"bytes=(\d+)-(\d*)", exchange.headers.get("Range", "bytes=0-"))
    return int(asked[1]), min(size, int(asked[2] or size) + 1)


def _send(exchange, block, size):
    start, end = _range(exchange, size)
    headers = {"Content-Length": end - start, "Accept-Ranges": "bytes"}
    if "Range" in exchange.headers:
        exchange._begin(206, {**headers, "Content-Range": f"bytes {start}-{end - 1}/{size}"})
    else:
        exchange._begin(200, headers)
    if exchange.command == "HEAD":
        return
    connection = exchange.connection
    for first, last in pieces(block, start, end):
        if isinstance(connection, ssl.SSLSocket):
            connection.sendall(memoryview(block)[first:last])
        else:
            os.sendfile(connection.fileno(), _MEMORY_FILES[block], first, last - first)


def _memory_file(block):
    descriptor = os.memfd_create("block")
    os.write(descriptor, block)
    return descriptor


_MEMORY_FILES = {block: _memory_file(block) for block in (BLOCK, _FRAMED)}


@contextmanager
def serve(files, certificate=None):
    """Give the Hub's address. With a certificate, which holds its key too, it speaks TLS."""
    hub = _Hub(files)
    if certificate:
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.load_cert_chain(certificate)
        hub.use_tls(context)
    fork = multiprocessing.get_context("fork")
    workers = [fork.Process(target=_work, args=[hub], daemon=True) for _ in range(_PROCESSES)]
    for worker in workers:
        worker.start()
    try:
        yield hub.url
    finally:
        for worker in workers:
            worker.kill()
            worker.join()
        hub._server.server_close()


def _work(hub):
    server = hub._server
    # Clients hang up on answers that they do not need.
    server.handle_error = lambda *_: None
    while True:
        # The kernel hands connections to the waiting processes in turn.
        server._handle_request_noblock()
        server.connections.clear()
