"""One file over several connections.

Ranges are handed out in order, so the part that has no gaps grows steadily. That part is hashed
while it is still in memory, and is what a later run resumes from. Fetching, hashing and syncing
each have threads of their own, so little is left to do once the last byte has arrived.
"""

import http.client
import os
import re
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

from llamalift.debug import suppress
from llamalift.onhost.download.checked_file import CheckedFile, CorruptFile
from llamalift.onhost.download.http import (
    Cut,
    HttpRefused,
    WebFile,
    breaks_as_cuts,
    request,
    retry,
    same_origin,
)

CONNECTIONS = 8
WORTH_SPLITTING = 8 << 20
# Ranges shrink towards the end, so that all connections finish together.
_LONGEST = 32 << 20
_SHORTEST = 1 << 20
_BLOCK = 512 << 10
_POLL_SECONDS = 0.05
# The part is synced once either has passed.
_SYNC_BYTES = 16 << 20
_SYNC_SECONDS = 0.5


class NoRanges(Exception):
    """The server sends the whole file, whatever is asked."""


@dataclass(eq=False)
class _Span:
    position: int
    end: int
    taken: bool = True


class _SharedAddress:
    """A file's address, and the signed one that it redirects to.

    The Hub limits requests, so the ranges share one signed address. It binds a signature to the
    Range of the request that it answers, so the shared one is asked for with none.
    """

    def __init__(self, source: WebFile) -> None:
        self._source = source
        self._signed: str | None = None
        self._has_served = False
        self._signing = threading.Lock()
        self._worth_signing = True

    def open(self, span: str) -> http.client.HTTPResponse:
        """Request the bytes in `span`, from the signed address while it is good."""
        if signed := self._signed:
            with suppress(HttpRefused):
                response = request(replace(self._source, url=signed, token=None), span=span)
                self._has_served = True
                return response
        response = request(self._source, span=span)
        if not same_origin(response.url, self._source.url):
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
            with suppress(Cut, HttpRefused), request(self._source) as unread:
                self._signed = unread.url
                self._has_served = False


class RangeDownload:
    """The download of what a file of known size still lacks."""

    def __init__(self, source: WebFile, file: CheckedFile) -> None:
        self.source = source
        self.file = file
        self._address = _SharedAddress(source)
        self._size = file.size or 0
        self._resumed_at = file.received()
        self._done = self._resumed_at
        self._next = self._done
        """Where the first range that has not been handed out begins."""
        self._open: list[_Span] = []
        """The ranges that were handed out and are not complete, in the file's order."""
        self._ranges_work = False
        # One connection finds out whether ranges work, and where the redirect leads.
        self._tolerated = 1
        """The connections that the server puts up with."""
        self._allowed = 1
        """The connections that the hashing and the host's other downloads leave room for."""
        self._not_before = 0.0
        self._failure: BaseException | None = None
        self._over = False
        self._changed = threading.Condition()
        # A lock apart, so that a slow disk does not hold up the hashing.
        self._writing = threading.Lock()

    def run(self, report: Callable[[int], None], allow_connections: Callable[[], int]) -> None:
        """Fill the part. `allow_connections` says how many may be read from just now."""
        with self.file.open_with_gaps() as self._descriptor:
            for number in range(CONNECTIONS):
                self._start_thread(partial(self._fetch_spans, number))
            saver = self._start_thread(self._save)
            try:
                self._follow(report, allow_connections)
            finally:
                with self._writing, self._changed:
                    self._over = True
                    self._changed.notify_all()
                saver.join()
                self.file.close_gaps(self._whole())
        if self._failure:  # of a sync that was under way
            raise self._failure

    def _start_thread(self, work: Callable[[], None]) -> threading.Thread:
        def run() -> None:
            try:
                work()
            except BaseException as error:
                with self._changed:
                    self._failure = self._failure or error
                    self._changed.notify_all()

        thread = threading.Thread(target=run, daemon=True)
        thread.start()
        return thread

    def _follow(self, report: Callable[[int], None], allow_connections: Callable[[], int]) -> None:
        """Hash what has no gaps, and set the number of connections, until all is hashed."""
        hashed = 0
        while hashed < self._size:
            allowed = allow_connections()
            with self._changed:
                if self._outruns_hashing(hashed):
                    allowed = 1
                if allowed != self._allowed:
                    self._allowed = allowed
                    self._changed.notify_all()
                if self._whole() == hashed and not self._failure:
                    self._changed.wait(_POLL_SECONDS)
                whole = min(self._whole(), hashed + _LONGEST)
            if self._failure:
                raise self._failure
            self.file.hash_up_to(whole)
            hashed = whole
            report(self._done)

    def _outruns_hashing(self, hashed: int) -> bool:
        """Return whether this run has fetched a range for each connection more than it has hashed.

        More connections then gain nothing. They take the processor from the hashing, and push what
        it has yet to read out of memory.
        """
        return self._whole() - self._resumed_at - hashed > CONNECTIONS * self._span_length()

    def _span_length(self) -> int:
        return min(_LONGEST, max(_SHORTEST, (self._size - self._next) // (2 * CONNECTIONS)))

    def _whole(self) -> int:
        return self._open[0].position if self._open else self._next

    def _save(self) -> None:
        """Keep the disk busy, so that the last sync is short, and note where to resume."""
        synced = self._done
        noted_at = time.monotonic()

        def has_enough() -> bool:
            return self._done - synced >= _SYNC_BYTES

        while True:
            with self._changed:
                self._changed.wait_for(lambda: self._over or has_enough(), _POLL_SECONDS)
                if self._over:
                    return
                whole = self._whole()
            is_due = time.monotonic() - noted_at >= _SYNC_SECONDS
            if is_due or has_enough():
                synced = self._done
                # Linux reports a failed write to one sync only, so the error must not be lost.
                os.fsync(self._descriptor)
            if is_due:
                noted_at = time.monotonic()
                with suppress(OSError):
                    self.file.note_whole(whole)

    def _fetch_spans(self, number: int) -> None:
        span: _Span | None = None

        def fetch_until_over() -> None:
            nonlocal span
            while span := self._take(number):
                self._fetch(span)

        def give_back(cut: Cut, seconds: float) -> None:
            # All connections pause, and the first to go on takes the span up.
            assert span
            self._give_back(span, cut, seconds)

        explain = self.source.explain_cut
        retry(fetch_until_over, explain, progress=lambda: self._done, pause=give_back)

    def _take(self, number: int) -> _Span | None:
        with self._changed:
            while not self._over:
                wait = self._not_before - time.monotonic()
                if wait <= 0 and number < min(self._allowed, self._tolerated):
                    if span := next((each for each in self._open if not each.taken), None):
                        span.taken = True
                        return span
                    if length := min(self._size - self._next, self._span_length()):
                        self._open.append(_Span(self._next, self._next + length))
                        self._next += length
                        return self._open[-1]
                self._changed.wait(wait if wait > 0 else None)
        return None

    def _give_back(self, span: _Span, cut: Cut, seconds: float) -> None:
        with self._changed:
            span.taken = False
            self._not_before = max(self._not_before, time.monotonic() + seconds)
            if cut.status in (403, 429, 503):
                self._tolerated = max(1, self._tolerated - 1)
            self._changed.notify_all()

    def _fetch(self, span: _Span) -> None:
        view = memoryview(bytearray(_BLOCK))
        with self._request(span) as response:
            while span.position < span.end:
                with breaks_as_cuts():
                    count = response.readinto(view[: min(_BLOCK, span.end - span.position)])
                if not count:
                    raise Cut("the connection was cut")
                self._write(span, view[:count])
                if not self._await_turn(span):
                    return

    def _write(self, span: _Span, data: memoryview) -> None:
        # Under the lock, so that nothing is written once the file is closed.
        with self._writing:
            while data and not self._over:
                written = os.pwrite(self._descriptor, data, span.position)
                span.position += written
                self._done += written
                data = data[written:]

    def _await_turn(self, span: _Span) -> bool:
        """Wait until the span may be read on, and return whether there is reason to."""
        with self._changed:
            if span.position == span.end:
                self._open.remove(span)
                self._tolerated = min(CONNECTIONS, self._tolerated + 1)
                self._changed.notify_all()
                return False
            # Left unread, a connection soon stops taking its share of the bandwidth.
            self._changed.wait_for(lambda: self._has_turn(span) or self._over)
            return not self._over

    def _has_turn(self, span: _Span) -> bool:
        # The earliest go on, since a gap that stayed would leave all of the hashing to the end.
        return span in [each for each in self._open if each.taken][: self._allowed]

    def _request(self, span: _Span) -> http.client.HTTPResponse:
        name = self.file.path.name
        try:
            response = self._address.open(f"{span.position}-{span.end - 1}")
        except HttpRefused as refusal:
            if refusal.status == 416:
                raise NoRanges from None
            raise
        sent = re.match(r"bytes (\d+)-\d+/(\d+|\*)", response.headers.get("Content-Range") or "")
        if response.status != 206 or not sent or int(sent[1]) != span.position:
            response.close()
            raise NoRanges
        if sent[2] not in ("*", str(self._size)):
            response.close()
            raise CorruptFile(
                f"{name} is not the expected file: the server's has {int(sent[2]):,} bytes, not "
                f"{self._size:,}.",
                remedy="Check the source.",
            )
        with self._changed:
            if not self._ranges_work:
                self._ranges_work = True
                self._tolerated = CONNECTIONS
                self._changed.notify_all()
        return response
