"""Downloads that resume when cut, and never hand a token to another host."""

import base64
import http.client
import re
import ssl
import time
import urllib.request
from collections.abc import Callable, Iterator
from typing import Any
from urllib.error import HTTPError, URLError
from urllib.parse import unquote, urlsplit

from llamalift.files import CHUNK
from llamalift.onhost.jobs import Job
from llamalift.onhost.store import CheckedFile, Corrupt
from llamalift.onhost.wire import HostError

_TRIES_WITHOUT_PROGRESS = 6
_PASSING = (408, 425, 429, 500, 502, 503, 504)


class _Cut(Exception):
    """Worth another try."""

    def __init__(self, reason: object, wait: float | None = None) -> None:
        super().__init__(reason)
        self.wait = wait


class _Redirects(urllib.request.HTTPRedirectHandler):
    def redirect_request(
        self, req: urllib.request.Request, *details: Any, **named: Any
    ) -> urllib.request.Request | None:
        new = super().redirect_request(req, *details, **named)
        if new and urlsplit(new.full_url)[:2] != urlsplit(req.full_url)[:2]:
            new.remove_header("Authorization")
        return new


def download_all(job: Job, files: list[dict[str, Any]], stall: float) -> None:
    total = sum(entry["size"] or 0 for entry in files)
    before = 0
    for entry in files:
        file = CheckedFile.under(job.root, entry)

        def report(done: int, name: str = file.path.name, before: int = before) -> None:
            job.progress(name, before + done, total or None)

        download(entry["url"], file, entry.get("token"), stall, report)
        before += entry["size"] or 0


def download(
    url: str, file: CheckedFile, token: str | None, stall: float, report: Callable[[int], None]
) -> None:
    if file.is_whole():
        return
    inherited = file.received()
    try:
        _download(url, file, token, stall, report)
    except Corrupt:
        if not inherited:
            raise
        # What an earlier run left may be the bad part.
        _download(url, file, token, stall, report)


def wait_asked(headers: Any) -> float | None:
    """The seconds that a 429 or 503 asks us to wait, up to the Hub's five-minute window."""
    match = re.fullmatch(r"(\d+)", headers.get("Retry-After") or "") or re.search(
        r"\bt=(\d+)", headers.get("RateLimit") or ""
    )
    return min(float(match[1]), 305) if match else None


def _download(
    url: str, file: CheckedFile, token: str | None, stall: float, report: Callable[[int], None]
) -> None:
    failures, furthest = 0, file.received()
    while file.size is None or file.received() < file.size:
        try:
            # Always from the first address, since a signed one expires.
            _fetch(url, file, token, stall, report)
            break
        except _Cut as cut:
            failures = 0 if file.received() > furthest else failures + 1
            furthest = max(furthest, file.received())
            if failures >= _TRIES_WITHOUT_PROGRESS:
                raise HostError(
                    f"Cannot download {file.path.name} from {urlsplit(url).hostname}: {cut}. "
                    "Check the network and try again; the download will resume."
                ) from None
            time.sleep(0.25 * (2**failures - 1) if cut.wait is None else cut.wait)
    file.finish()


def _fetch(
    url: str, file: CheckedFile, token: str | None, stall: float, report: Callable[[int], None]
) -> None:
    offset = file.received()
    request = _request(url, token, offset)
    try:
        response = urllib.request.build_opener(_Redirects).open(request, timeout=stall)
    except HTTPError as error:
        error.close()
        if error.code == 416:
            return
        if error.code in _PASSING or (error.code == 403 and error.url != request.full_url):
            asked = wait_asked(error.headers) if error.code in (429, 503) else None
            raise _Cut(f"HTTP {error.code}", asked) from None
        raise HostError(
            f"{urlsplit(url).hostname} answered HTTP {error.code} for {file.path.name}. "
            "Check the address, and HF_TOKEN if it is a gated or private model."
        ) from None
    except URLError as error:
        if isinstance(error.reason, ssl.SSLCertVerificationError):
            raise HostError(
                f"The certificate of {urlsplit(url).hostname} is not trusted "
                f"({error.reason.verify_message}). Check the host's clock and CA certificates."
            ) from None
        raise _Cut(error.reason) from None
    except (OSError, http.client.HTTPException) as error:
        raise _Cut(error) from None
    with response:
        if offset and response.status != 206:
            file.discard()
        file.append(_body(response, file.received(), report))


def _request(url: str, token: str | None, offset: int) -> urllib.request.Request:
    parts = urlsplit(url)
    login, _, host = parts.netloc.rpartition("@")
    headers = {"User-Agent": "llamalift", "Accept-Encoding": "identity"}
    if offset:
        headers["Range"] = f"bytes={offset}-"
    if token:
        headers["Authorization"] = f"Bearer {token}"
    elif login:
        headers["Authorization"] = f"Basic {base64.b64encode(unquote(login).encode()).decode()}"
    return urllib.request.Request(parts._replace(netloc=host).geturl(), headers=headers)


def _body(
    response: http.client.HTTPResponse, done: int, report: Callable[[int], None]
) -> Iterator[bytes]:
    while True:
        try:
            chunk = response.read1(CHUNK)
        except (OSError, http.client.HTTPException) as error:
            raise _Cut(error) from None
        if not chunk:
            if response.length:
                raise _Cut("the connection was cut")
            return
        yield chunk
        done += len(chunk)
        report(done)
