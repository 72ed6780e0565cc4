"""One file over several connections.

Ranges are handed out in order, so the part that has no gaps grows steadily. That part is hashed
while it is still in memory, and is what a later run resumes from.
"""

import http.client
import os
import re
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass

from llamalift.debug import suppress
from llamalift.onhost.download import http as web
from llamalift.onhost.download.checked_file import CheckedFile, Corrupt

CONNECTIONS = 8
WORTH_SPLITTING = 8 << 20
# Ranges shrink towards the end, so that all connections finish together.
_LONGEST, _SHORTEST = 32 << 20, 1 << 20
_BLOCK = 512 << 10
_TICK = 0.05


class NoRanges(Exception):
    """The server sends the whole file, whatever is asked."""


@dataclass(eq=False)
class _Span:
    position: int
    end: int
    taken: bool = True


class _Source:
    """A file's address, and the signed one that it redirects to.

    The Hub limits requests, so the ranges share one signed address. It binds a signature to the
    Range of the request that it answers, so the shared one is asked for with none.
    """

    def __init__(self, url: str, name: str, token: str | None, stall: float) -> None:
        self._url, self._name, self._token, self._stall = url, name, token, stall
        self._signed: str | None = None
        self._has_served = False
        self._signing = threading.Lock()
        self._worth_signing = True

    def open(self, span: str) -> http.client.HTTPResponse:
        """Request the bytes in `span`, from the signed address while it is good."""
        if signed := self._signed:
            with suppress(web.Refused):
                response = web.request(signed, self._name, self._stall, None, span)
                self._has_served = True
                return response
        response = web.request(self._url, self._name, self._stall, self._token, span)
        if not web.same_origin(response.url, self._url):
            self._replace_signed(signed)
        return response

    def _replace_signed(self, expired: str | None) -> None:
        with self._signing:
            if self._signed != expired or not self._worth_signing:
                return
            self._signed = None
            if expired and not self._has_served:
                # This server's signatures cannot be shared, so each range follows the redirect.
                self._worth_signing = False
                return
            # If this fails, the next range asks again.
            with (
                suppress(web.Cut, web.Refused),
                web.request(self._url, self._name, self._stall, self._token) as unread,
            ):
                self._signed, self._has_served = unread.url, False


class Ranges:
    def __init__(self, url: str, file: CheckedFile, token: str | None, stall: float) -> None:
        self.url, self.file = url, file
        self._source = _Source(url, file.path.name, token, stall)
        self._size = file.size or 0
        self._next = self._done = file.received()
        self._open: list[_Span] = []
        self._ranges_work = False
        # One connection finds out whether ranges work, and where the redirect leads.
        self._tolerated = self._allowed = 1
        self._not_before = 0.0
        self._failure: BaseException | None = None
        self._over = False
        self._changed = threading.Condition()

    def run(self, report: Callable[[int], None], width: Callable[[], int]) -> None:
        """`width` says how many connections may be read from just now."""
        with self.file.open_with_gaps() as self._descriptor:
            workers = [(self._work, number) for number in range(CONNECTIONS)]
            for work, number in workers:
                threading.Thread(target=self._guarded, args=(work, number), daemon=True).start()
            saver = threading.Thread(target=self._save, daemon=True)
            saver.start()
            try:
                self._follow(report, width)
            finally:
                with self._changed:
                    self._over = True
                    self._changed.notify_all()
                saver.join()
                self.file.close_gaps(self._whole())

    def _follow(self, report: Callable[[int], None], width: Callable[[], int]) -> None:
        hashed = 0
        while hashed < self._size:
            allowed = width()
            with self._changed:
                if allowed != self._allowed:
                    self._allowed = allowed
                    self._changed.notify_all()
                if self._whole() == hashed and not self._failure:
                    self._changed.wait(_TICK)
                whole = min(self._whole(), hashed + _LONGEST)
            if self._failure:
                raise self._failure
            self.file.hash_up_to(hashed := whole)
            report(self._done)

    def _whole(self) -> int:
        return min([self._next, *(span.position for span in self._open)])

    def _save(self) -> None:
        """Writing to the disk all along also leaves little to wait for at the end."""
        while True:
            with self._changed:
                if self._changed.wait_for(lambda: self._over, 0.5):
                    return
                whole = self._whole()
            with suppress(OSError):
                os.fsync(self._descriptor)
                self.file.note_whole(whole)

    def _guarded(self, work: Callable[[int], None], number: int) -> None:
        try:
            work(number)
        except BaseException as error:
            with self._changed:
                self._failure = self._failure or error
                self._changed.notify_all()

    def _work(self, number: int) -> None:
        failures, seen = 0, self._done
        while span := self._take(number):
            try:
                self._fetch(number, span)
            except web.Cut as cut:
                failures, seen = 0 if self._done > seen else failures + 1, self._done
                if failures >= web.TRIES_WITHOUT_PROGRESS:
                    raise cut.final(self.url, self.file.path.name) from None
                self._give_back(span, cut, failures)

    def _take(self, number: int) -> _Span | None:
        with self._changed:
            while not self._over:
                wait = self._not_before - time.monotonic()
                if wait <= 0 and number < min(self._allowed, self._tolerated):
                    if span := next((each for each in self._open if not each.taken), None):
                        span.taken = True
                        return span
                    if left := self._size - self._next:
                        length = min(left, _LONGEST, max(_SHORTEST, left // (2 * CONNECTIONS)))
                        self._open.append(_Span(self._next, self._next + length))
                        self._next += length
                        return self._open[-1]
                self._changed.wait(wait if wait > 0 else None)
        return None

    def _give_back(self, span: _Span, cut: web.Cut, failures: int) -> None:
        with self._changed:
            span.taken = False
            self._not_before = max(self._not_before, time.monotonic() + cut.pause(failures))
            if cut.status in (403, 429, 503):
                self._tolerated = max(1, self._tolerated - 1)
            self._changed.notify_all()

    def _fetch(self, number: int, span: _Span) -> None:
        view = memoryview(bytearray(_BLOCK))
        with self._request(span) as response:
            while span.position < span.end:
                try:
                    count = response.readinto(view[: min(_BLOCK, span.end - span.position)])
                except web.BROKEN as error:
                    raise web.Cut(error) from None
                if not count:
                    raise web.Cut("the connection was cut")
                if not self._write(number, span, view[:count]):
                    return

    def _write(self, number: int, span: _Span, data: memoryview) -> bool:
        # Under the lock, so that nothing is written once the file is closed.
        with self._changed:
            while data and not self._over:
                written = os.pwrite(self._descriptor, data, span.position)
                span.position, self._done = span.position + written, self._done + written
                data = data[written:]
            if span.position == span.end:
                self._open.remove(span)
                self._tolerated = min(CONNECTIONS, self._tolerated + 1)
                self._changed.notify_all()
                return True
            # Left unread, a connection soon stops taking its share of the link.
            self._changed.wait_for(lambda: number < self._allowed or self._over)
            return not self._over

    def _request(self, span: _Span) -> http.client.HTTPResponse:
        name = self.file.path.name
        try:
            response = self._source.open(f"{span.position}-{span.end - 1}")
        except web.Refused as refusal:
            raise NoRanges if refusal.status == 416 else refusal from None
        sent = re.match(r"bytes (\d+)-\d+/(\d+|\*)", response.headers.get("Content-Range") or "")
        if response.status != 206 or not sent or int(sent[1]) != span.position:
            response.close()
            raise NoRanges
        if sent[2] not in ("*", str(self._size)):
            response.close()
            raise Corrupt(
                f"{name} is not the expected file: the server's has {int(sent[2]):,} bytes, not "
                f"{self._size:,}. Check the source."
            )
        with self._changed:
            if not self._ranges_work:
                self._ranges_work, self._tolerated = True, CONNECTIONS
                self._changed.notify_all()
        return response
