"""Downloads that are checked, and resume when cut."""

import errno
import http.client
import itertools
import re
import time
from collections.abc import Callable, Iterator
from contextlib import nullcontext
from typing import Any

from llamalift.files import CHUNK
from llamalift.onhost.download import http as web
from llamalift.onhost.download.bandwidth import Share
from llamalift.onhost.download.checked_file import CheckedFile, Corrupt
from llamalift.onhost.download.ranges import CONNECTIONS, WORTH_SPLITTING, NoRanges, Ranges
from llamalift.onhost.runtime.operations import Job
from llamalift.onhost.runtime.wire import HostError
from llamalift.onhost.system.shared_files import turn

# How HTML, XML and JSON begin, and no model, archive or package does.
_PAGE = re.compile(rb"(\xef\xbb\xbf)?\s*[<{]")


def download_all(job: Job, files: list[dict[str, Any]], stall: float, last: bool = False) -> None:
    """What is needed `last` leaves most of the link to the jobs that have work waiting on it."""
    total = sum(entry["size"] or 0 for entry in files)
    before = 0
    width = Share(lambda: last and job.link_is_wanted()).width
    with nullcontext() if last else job.fetching():
        for entry in files:
            file = CheckedFile.under(job.root, entry)

            def report(done: int, name: str = file.path.name, before: int = before) -> None:
                job.progress(name, before + done, total or None)

            with turn(job.root, file.path, job.say):
                download(entry["url"], file, entry.get("token"), stall, report, width)
            before += entry["size"] or 0


def download(
    url: str,
    file: CheckedFile,
    token: str | None,
    stall: float,
    report: Callable[[int], None],
    width: Callable[[], int] = lambda: CONNECTIONS,
) -> None:
    if file.is_whole():
        return

    def attempt() -> None:
        try:
            if (file.size or 0) - file.received() < WORTH_SPLITTING:
                raise NoRanges
            Ranges(url, file, token, stall).run(report, width)
        except NoRanges:
            _stream(url, file, token, stall, report)
        file.finish()

    inherited = file.received()
    try:
        try:
            attempt()
        except Corrupt:
            if not inherited:
                raise
            # What an earlier run left may be the bad part.
            attempt()
    except OSError as error:
        if error.errno not in (errno.ENOSPC, errno.EDQUOT):
            raise
        raise HostError(
            f"No space left on device for {file.path.name}. What has arrived is kept, and the "
            "download resumes once there is room."
        ) from None


def _stream(
    url: str, file: CheckedFile, token: str | None, stall: float, report: Callable[[int], None]
) -> None:
    failures, furthest = 0, file.received()
    while file.size is None or file.received() < file.size:
        offset = file.received()
        try:
            # Always from the first address, since a signed one expires.
            span = f"{offset}-" if offset else ""
            with web.request(url, file.path.name, stall, token, span) as response:
                chunks = _body(response, offset if response.status == 206 else 0, report)
                has_length = response.length is not None or response.chunked
                if offset or not has_length:
                    chunks = _continuation(response, chunks, file)
                file.append(chunks)
            # With no length, an answer that is cut ends just as a whole one does.
            if not has_length and file.size is not None and file.received() < file.size:
                raise web.Cut("the connection was cut")
            return
        except web.Refused as refusal:
            if refusal.status != 416:
                raise
            return
        except web.Cut as cut:
            failures = 0 if file.received() > furthest else failures + 1
            furthest = max(furthest, file.received())
            if failures >= web.TRIES_WITHOUT_PROGRESS:
                raise cut.final(url, file.path.name) from None
            time.sleep(cut.pause(failures))


def _continuation(
    response: http.client.HTTPResponse, chunks: Iterator[bytes], file: CheckedFile
) -> Iterator[bytes]:
    """Return what is to follow the part. That is given up only for the whole file anew."""
    if response.status == 206:
        sent = re.match(r"bytes (\d+)-", response.headers.get("Content-Range") or "")
        if sent and int(sent[1]) != file.received():
            raise web.Cut("it sends other bytes than were asked for")
        return chunks
    length, first = response.length, next(chunks, b"")
    if not first or _PAGE.match(first):
        raise web.Cut("it answers with a web page or a message in place of the file")
    if None not in (length, file.size) and length != file.size:
        raise HostError(
            f"{file.path.name} is not the expected file: the server's has {length:,} bytes, not "
            f"{file.size:,}. What had arrived is kept. Check the source, and any proxy."
        )
    file.discard()
    return itertools.chain([first], chunks)


def _body(
    response: http.client.HTTPResponse, done: int, report: Callable[[int], None]
) -> Iterator[bytes]:
    while True:
        try:
            chunk = response.read1(CHUNK)
        except web.BROKEN as error:
            raise web.Cut(error) from None
        if not chunk:
            if response.length:
                raise web.Cut("the connection was cut")
            return
        yield chunk
        done += len(chunk)
        report(done)
