"""Reading over HTTP from the user's computer: parts of files, and paged listings."""

from __future__ import annotations

import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import cache
from typing import TYPE_CHECKING

from llamalift.errors import BadInput, LlamaliftError
from llamalift.onhost.download.http import wait_asked
from llamalift.spec.source import split_url, without_secrets

if TYPE_CHECKING:
    import httpx

_TRIES = 4
_LONGEST_WAIT = 60
MAX_ANSWER_BYTES = 64 << 20
MAX_PAGES = 10_000


@cache
def _client() -> httpx.Client:
    # Imported here, since an `up` with nothing to do asks no server.
    from llamalift.http_client import open_client

    # httpx drops Authorization when a redirect leads to another host.
    headers = {"User-Agent": "llamalift", "Accept-Encoding": "identity"}
    return open_client(follow_redirects=True, timeout=60, headers=headers)


@contextmanager
def get(url: str, headers: Mapping[str, str]) -> Iterator[httpx.Response]:
    """Yield a response whose body is still unread, after waiting out passing faults."""
    from llamalift.http_client import FAILURES

    try:
        host = split_url(url).hostname
    except ValueError as error:
        raise BadInput(f"Cannot use {without_secrets(url)}: {error}") from None
    try:
        for attempt in range(_TRIES):
            with _client().stream("GET", url, headers=headers) as response:
                if response.status_code != 429 and response.status_code < 500:
                    yield response
                    return
            wait = wait_asked(response.headers) if response.status_code == 429 else None
            if wait is not None and wait > _LONGEST_WAIT:
                raise LlamaliftError(
                    f"{host} limits the rate of requests. Try again in {wait:.0f} s."
                )
            time.sleep(0.25 * 2**attempt if wait is None else wait)
    except FAILURES as error:
        raise LlamaliftError(f"Cannot reach {host} ({error}). Check the network.") from None
    raise LlamaliftError(f"{host} keeps answering HTTP {response.status_code}. Try again later.")


@contextmanager
def get_range(
    url: str, offset: int, length: int, headers: Mapping[str, str]
) -> Iterator[httpx.Response]:
    """Yield the response to a request for `length` bytes from `offset` on."""
    with get(url, {**headers, "Range": f"bytes={offset}-{offset + length - 1}"}) as response:
        yield response


def body_range(response: httpx.Response, offset: int, length: int) -> bytes:
    """Return the bytes asked for, also from a server that ignored the range."""
    skip = 0 if response.status_code == 206 else offset
    body = bytearray()
    for chunk in response.iter_bytes():
        body += chunk[skip:]
        skip = max(skip - len(chunk), 0)
        if len(body) >= length:
            break
    return bytes(body[:length])


def read_answer(response: httpx.Response) -> bytes:
    """Return the whole of an answer that is a listing or a page."""
    body = bytearray()
    for chunk in response.iter_bytes():
        body += chunk
        if len(body) > MAX_ANSWER_BYTES:
            raise LlamaliftError(
                f"{response.url.host} answers with more than {MAX_ANSWER_BYTES >> 20} MiB where a "
                "listing is expected. Check HF_ENDPOINT and `mirrors`."
            )
    return bytes(body)


class Pages:
    """Ends a listing that goes round in circles, or is longer than a limit."""

    def __init__(self, listing: str, max_entries: int, remedy: str) -> None:
        self._listing = listing
        self._max_entries = max_entries
        self._remedy = remedy
        self._entries: set[str] = set()
        self._followed: set[str] = set()

    def note(self, entries: list[str], following: str | None) -> None:
        """Take a page's entries and the address of the next page, or raise."""
        repeats = bool(entries) and self._entries.issuperset(entries)
        self._entries.update(entries)
        if len(self._entries) > self._max_entries:
            problem = f"has more than {self._max_entries:,} entries"
        elif following and (repeats or following in self._followed):
            problem = "repeats its pages"
        elif following and len(self._followed) + 1 >= MAX_PAGES:
            problem = f"has more than {MAX_PAGES:,} pages"
        else:
            self._followed.add(following or "")
            return
        raise LlamaliftError(f"The listing of {self._listing} {problem}. {self._remedy}")


def read_url(url: str, offset: int, length: int) -> bytes:
    """Return up to `length` bytes of the file at an address, from `offset` on."""
    with get_range(url, offset, length, {}) as response:
        _require_success(url, response)
        return body_range(response, offset, length)


def size_of(url: str) -> int:
    """Return the size in bytes of the file at an address."""
    # A signed address is often good for GET alone, so this is no HEAD request.
    with get_range(url, 0, 1, {}) as response:
        _require_success(url, response)
        header = "Content-Range" if response.status_code == 206 else "Content-Length"
        size = response.headers.get(header, "").rpartition("/")[2]
    if not size.isdigit():
        raise BadInput(
            f"{without_secrets(url)} does not say how large it is. Download it, and give its path."
        )
    return int(size)


def _require_success(url: str, response: httpx.Response) -> None:
    if not response.is_success:
        raise BadInput(
            f"{without_secrets(url)} answers HTTP {response.status_code}. Check the address, "
            "and that its signature has not expired."
        )
