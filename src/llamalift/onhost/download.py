"""Downloads that are checked, and resume when cut."""

import errno
import http.client
import time
from collections.abc import Callable, Iterator
from contextlib import nullcontext
from typing import Any

from llamalift.files import CHUNK
from llamalift.onhost import web
from llamalift.onhost.jobs import Job
from llamalift.onhost.link import Share
from llamalift.onhost.ranges import CONNECTIONS, WORTH_SPLITTING, NoRanges, Ranges
from llamalift.onhost.sharing import turn
from llamalift.onhost.store import CheckedFile, Corrupt
from llamalift.onhost.wire import HostError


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
                if offset and response.status != 206:
                    file.discard()
                file.append(_body(response, file.received(), report))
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
