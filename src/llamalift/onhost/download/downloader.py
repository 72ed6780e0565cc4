"""Downloads that are checked, and resume when cut."""

import errno
import itertools
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import nullcontext
from http.client import HTTPResponse
from typing import TypedDict

from llamalift.debug import hide, log_swallowed, suppress
from llamalift.files import CHUNK
from llamalift.onhost.download import http
from llamalift.onhost.download.bandwidth import BandwidthShare
from llamalift.onhost.download.checked_file import CheckedFile, ChecksumMismatch, CorruptFile
from llamalift.onhost.download.http import Cut, HttpRefused, WebFile
from llamalift.onhost.download.ranges import CONNECTIONS, WORTH_SPLITTING, NoRanges, RangeDownload
from llamalift.onhost.runtime.wire import HostError
from llamalift.onhost.system.operations import Operation, operation
from llamalift.onhost.system.shared_files import lock_path

# How HTML, XML and JSON begin, and no model, archive or package does.
_PAGE = re.compile(rb"(\xef\xbb\xbf)?\s*[<{]")


class _OptionalToken(TypedDict, total=False):
    token: str | None


class Download(_OptionalToken):
    """A file to fetch from `url`. With no `size` or `sha256`, that is not checked."""

    path: str
    """Absolute, or from the stack's folder."""
    url: str
    size: int | None
    sha256: str | None


@operation
def download_all(
    operation: Operation, files: Sequence[Download], stall: float, *, last: bool = False
) -> None:
    """Download the files that are not whole, one after the other.

    What is needed `last` leaves most of the bandwidth to operations whose files must still be
    unpacked or compiled once they arrive.
    """
    total = sum(entry["size"] or 0 for entry in files)
    before = 0
    share = BandwidthShare(lambda: last and operation.link_is_wanted())
    with nullcontext() if last else operation.fetching():
        for entry in files:
            file = CheckedFile(operation.root / entry["path"], entry["size"], entry["sha256"])
            if token := entry.get("token"):
                hide(token)
            source = WebFile(entry["url"], file.path.name, stall, token)

            def report(done: int, name: str = file.path.name, before: int = before) -> None:
                operation.progress(name, before + done, total or None)

            with lock_path(operation.root, file.path, operation.say):
                download_file(source, file, report, share.allow_connections)
            before += entry["size"] or 0


def download_file(
    source: WebFile,
    file: CheckedFile,
    report: Callable[[int], None],
    allow_connections: Callable[[], int] = lambda: CONNECTIONS,
) -> None:
    """Download what the file still lacks, and check it. `report` takes the bytes so far."""
    if file.is_whole():
        return

    def fill() -> None:
        if (file.size or 0) - file.received() >= WORTH_SPLITTING:
            with suppress(NoRanges):
                RangeDownload(source, file).run(report, allow_connections)
                return
        http.retry(
            lambda: _stream_rest(source, file, report), source.explain_cut, progress=file.received
        )

    inherited = file.received()
    try:
        try:
            fill()
            file.finish()
        except CorruptFile as error:
            if not inherited:
                raise
            # What an earlier run left may be the bad part.
            log_swallowed(error)
            fill()
            file.finish()
    except OSError as error:
        if error.errno not in (errno.ENOSPC, errno.EDQUOT):
            raise
        raise HostError(
            f"No space left on device for {file.path.name}.",
            remedy="What has arrived is kept, and the download resumes once there is room.",
        ) from None


def _stream_rest(source: WebFile, file: CheckedFile, report: Callable[[int], None]) -> None:
    """Fetch the rest of the file with one request."""
    offset = file.received()
    if file.size is not None and offset >= file.size:
        return
    try:
        # Always from the first address, since a signed one expires.
        response = http.request(source, span=f"{offset}-" if offset else "")
    except HttpRefused as refusal:
        if refusal.status != 416:
            raise
        log_swallowed(refusal)  # nothing lies past the offset
        return
    with response:
        chunks = _read_body(response, offset if response.status == 206 else 0, report)
        has_length = response.length is not None or response.chunked
        if offset or not has_length:
            chunks = _check_continuation(response, chunks, file)
        file.append(chunks)
    # With no length, an answer that is cut ends just as a whole one does.
    if not has_length and file.size is not None and file.received() < file.size:
        raise Cut("the connection was cut")


def _check_continuation(
    response: HTTPResponse, chunks: Iterator[bytes], file: CheckedFile
) -> Iterator[bytes]:
    """Return what is to follow the part. That is given up only for the whole file anew."""
    if response.status == 206:
        sent = re.match(r"bytes (\d+)-", response.headers.get("Content-Range") or "")
        if sent and int(sent[1]) != file.received():
            raise Cut("it sends other bytes than were asked for")
        return chunks
    length = response.length  # before the first read, which lowers it
    first = next(chunks, b"")
    if not first or _PAGE.match(first):
        raise Cut("it answers with a web page or a message in place of the file")
    if None not in (length, file.size) and length != file.size:
        raise ChecksumMismatch(
            f"{file.path.name} is not the expected file: the server's has {length:,} bytes, not "
            f"{file.size:,}. What had arrived is kept.",
            remedy="Check the source, and any proxy.",
        )
    file.discard()
    return itertools.chain([first], chunks)


def _read_body(response: HTTPResponse, done: int, report: Callable[[int], None]) -> Iterator[bytes]:
    while True:
        with http.breaks_as_cuts():
            chunk = response.read1(CHUNK)
        if not chunk:
            if response.length:
                raise Cut("the connection was cut")
            return
        yield chunk
        done += len(chunk)
        report(done)
