"""Sending files off the host: to the caller, or to a bucket.

This is all that the host knows of S3. It has no credentials, and uses what the caller has signed.
"""

import base64
import logging
import secrets
from collections.abc import Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import chain
from pathlib import Path
from typing import TypedDict
from urllib.error import HTTPError
from urllib.request import Request

from llamalift.files import read_chunks
from llamalift.onhost.download import http
from llamalift.onhost.runtime.calls import call
from llamalift.onhost.runtime.wire import send
from llamalift.onhost.system.operations import Operation, operation

_LINE_BYTES = 48 << 10
_PARTS_AT_ONCE = 4

logger = logging.getLogger(__name__)


class SignedPart(TypedDict):
    """One part of a multipart upload, with the address that takes it."""

    number: int
    offset: int
    size: int
    url: str


class SignedForm(TypedDict):
    """A POST that may write any key under `prefix`, and no other."""

    url: str
    fields: dict[str, str]
    prefix: str
    stall: float


@call(counts_as_use=True)
def send_file(root: Path, path: str) -> None:
    """Send a file to the caller, as the data of this call."""
    for chunk in read_chunks(root / path):
        for start in range(0, len(chunk), _LINE_BYTES):
            send(data=base64.b64encode(chunk[start : start + _LINE_BYTES]).decode())


@operation
def upload_parts(
    operation: Operation, path: str, parts: Sequence[SignedPart], stall: float
) -> None:
    """Upload those parts of a file, each to its signed address."""
    file = operation.root / path
    total = sum(part["size"] for part in parts)

    def upload(part: SignedPart) -> int:
        with file.open("rb") as source:
            source.seek(part["offset"])
            body = source.read(part["size"])
        target = http.WebFile(part["url"], file.name, stall)
        http.retry(lambda: http.request(target, body=body).close(), target.explain_cut)
        return len(body)

    done = 0
    with ThreadPoolExecutor(_PARTS_AT_ONCE) as pool:
        for size in pool.map(upload, parts):
            done += size
            operation.progress(file.name, done, total)


def post_object(form: SignedForm, key: str, size: int, body: Iterable[bytes]) -> None:
    """Try once to write `size` bytes to a key under the form's prefix.

    S3 drops a request that ends early, and keeps the object that it had.
    """
    boundary = secrets.token_hex(16)
    opening = f"--{boundary}\r\nContent-Disposition: form-data; name="
    fields = {**form["fields"], "key": f"{form['prefix']}{key}"}
    head = "".join(f'{opening}"{name}"\r\n\r\n{value}\r\n' for name, value in fields.items())
    start = f'{head}{opening}"file"; filename="file"\r\n\r\n'.encode()
    end = f"\r\n--{boundary}--\r\n".encode()
    headers = {
        "Content-Type": f"multipart/form-data; boundary={boundary}",
        "Content-Length": str(len(start) + size + len(end)),
    }
    request = Request(form["url"], chain([start], body, [end]), headers)
    logger.debug("POST of %s to the bucket", key)
    with http.breaks_as_cuts():
        try:
            http.opener().open(request, timeout=form["stall"]).close()
        except HTTPError as error:
            error.close()
            if error.code < 500 and error.code not in (408, 429):
                raise http.HttpRefused(form["url"], key, error.code) from None
            raise
