"""HTTP from the host: one request, and the one loop that tries again.

A token never follows a redirect to another host, and no error shows an address's query.
"""

import base64
import http.client
import logging
import os
import re
import ssl
import time
import urllib.request
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import Any, TypeVar
from urllib.error import HTTPError, URLError
from urllib.parse import unquote, urlsplit

from llamalift.debug import log_swallowed
from llamalift.onhost.download.proxies import network_advice, proxy_for
from llamalift.onhost.runtime.wire import HostError

T = TypeVar("T")

TRIES_WITHOUT_PROGRESS = 6
_PASSING_STATUSES = (407, 408, 425, 429, 500, 502, 503, 504)
# Those of macOS, Debian and Red Hat.
_SYSTEM_BUNDLES = (
    "/etc/ssl/cert.pem",
    "/etc/ssl/certs/ca-certificates.crt",
    "/etc/pki/tls/certs/ca-bundle.crt",
)

logger = logging.getLogger(__name__)


class Cut(Exception):
    """A transfer failed in a way that is worth another try."""

    def __init__(self, reason: object, status: int = 0, wait: float | None = None) -> None:
        super().__init__(reason)
        self.status = status
        self.wait = wait
        """The seconds that the server asks for, if it does."""


class HttpRefused(HostError):
    """The server's answer is one that another try would not change."""

    def __init__(self, url: str, name: str, status: int) -> None:
        super().__init__(
            f"{urlsplit(url).hostname} answered HTTP {status} for {name}.",
            remedy="Check the address, and HF_TOKEN if it is a gated or private model.",
        )
        self.status = status


@dataclass(frozen=True)
class WebFile:
    """A file or a page at an address, and how to ask for it."""

    url: str = field(repr=False)
    name: str
    """What an error calls it."""
    stall: float
    """The seconds of silence after which a connection counts as cut."""
    token: str | None = field(default=None, repr=False)

    def explain_cut(self, cut: Cut) -> HostError:
        """Return the error for when the last try has failed too."""
        return HostError(
            f"Cannot transfer {self.name} with {urlsplit(self.url).hostname}: {cut}.",
            remedy=f"{network_advice(self.url)} Then try again; it will resume.",
        )


def retry(
    attempt: Callable[[], T],
    give_up: Callable[[Cut], Exception],
    *,
    progress: Callable[[], int] = lambda: 0,
    pause: Callable[[Cut, float], None] = lambda cut, seconds: time.sleep(seconds),
) -> T:
    """Return what `attempt` does, and try again whenever it raises `Cut`.

    After too many tries in a row during which `progress` did not grow, raise what `give_up`
    returns. Between two tries `pause` gets the seconds to wait, which double each time.
    """
    failures = 0
    furthest = progress()
    while True:
        try:
            return attempt()
        except Cut as cut:
            reached = progress()
            failures = 0 if reached > furthest else failures + 1
            furthest = max(furthest, reached)
            if failures >= TRIES_WITHOUT_PROGRESS:
                raise give_up(cut) from None
            log_swallowed(cut)
            pause(cut, 0.25 * (2.0**failures - 1) if cut.wait is None else cut.wait)


@contextmanager
def breaks_as_cuts() -> Iterator[None]:
    """Raise `Cut` in place of what a broken connection raises in the block."""
    try:
        yield
    except (OSError, http.client.HTTPException) as error:
        raise Cut(error) from None


class _Redirects(urllib.request.HTTPRedirectHandler):
    def redirect_request(
        self, req: urllib.request.Request, *details: Any, **named: Any
    ) -> urllib.request.Request | None:
        new = super().redirect_request(req, *details, **named)
        if new and not same_origin(new.full_url, req.full_url):
            new.remove_header("Authorization")
        return new


class _Proxies(urllib.request.ProxyHandler):
    def __init__(self) -> None:
        super().__init__({})

    def http_open(self, req: urllib.request.Request) -> Any:
        proxy = None if req.has_proxy() else proxy_for(req.full_url)
        return self.proxy_open(req, proxy.url, req.type) if proxy else None

    https_open = http_open


@cache
def opener() -> urllib.request.OpenerDirector:
    """Return the opener for all transfers. One for each would read the certificates again."""
    context = ssl.create_default_context()
    if bundle := _fallback_bundle():
        context.load_verify_locations(bundle)
    secure = urllib.request.HTTPSHandler(context=context)
    return urllib.request.build_opener(_Proxies, _Redirects, secure)


def _python_has_certificates() -> bool:
    paths = ssl.get_default_verify_paths()
    return bool(paths.cafile or (paths.capath and any(Path(paths.capath).glob("*"))))


def _fallback_bundle() -> str | None:
    """Return the system's CA certificates for a Python with none, as python.org's on a Mac."""
    if _python_has_certificates():
        return None
    return next(filter(os.path.isfile, _SYSTEM_BUNDLES), None)


def _certificate_advice() -> str:
    if _python_has_certificates() or _fallback_bundle():
        if path := os.environ.get("SSL_CERT_FILE"):
            return f"Check the host's clock, and the certificates in SSL_CERT_FILE ({path})."
        return "Check the host's clock and CA certificates."
    return "The host's Python has no CA certificates. Install them, or set SSL_CERT_FILE."


def same_origin(one: str, other: str) -> bool:
    """Return whether two addresses have the same scheme, host and port."""
    first, second = urlsplit(one), urlsplit(other)
    return (
        first.scheme == second.scheme
        and first.hostname == second.hostname
        and first.port == second.port
    )


def wait_asked(headers: Any) -> float | None:
    """Return the seconds that a 429 or 503 asks for, up to the Hub's five-minute window."""
    match = re.fullmatch(r"(\d+)", headers.get("Retry-After") or "")
    if not match:
        match = re.search(r"\bt=(\d+)", headers.get("RateLimit") or "")
    return min(float(match[1]), 305) if match else None


def request(
    source: WebFile, *, span: str = "", body: bytes | None = None
) -> http.client.HTTPResponse:
    """Send one GET, for the bytes in `span` if there is one; or with a `body`, one PUT."""
    parts = urlsplit(source.url)
    login, _, host = parts.netloc.rpartition("@")
    headers = {"User-Agent": "llamalift", "Accept-Encoding": "identity"}
    if span:
        headers["Range"] = f"bytes={span}"
    if source.token:
        headers["Authorization"] = f"Bearer {source.token}"
    elif login:
        headers["Authorization"] = f"Basic {base64.b64encode(unquote(login).encode()).decode()}"
    if body is not None:
        headers["Content-Type"] = "application/octet-stream"
    plain = parts._replace(netloc=host).geturl()
    method = "GET" if body is None else "PUT"
    logger.debug("%s of %s at %s", method, source.name, parts.hostname)
    asked = urllib.request.Request(plain, body, headers, method=method)
    with breaks_as_cuts():
        try:
            response: http.client.HTTPResponse = opener().open(asked, timeout=source.stall)
        except HTTPError as error:
            error.close()
            # Behind a redirect, 403 is a signature that has expired or a CDN that is overloaded.
            if error.code in _PASSING_STATUSES or (error.code == 403 and error.url != plain):
                wait = wait_asked(error.headers) if error.code in (429, 503) else None
                raise Cut(f"HTTP {error.code}", error.code, wait) from None
            raise HttpRefused(source.url, source.name, error.code) from None
        except URLError as error:
            if isinstance(error.reason, ssl.SSLCertVerificationError):
                raise HostError(
                    f"The certificate of {parts.hostname} is not trusted "
                    f"({error.reason.verify_message}).",
                    remedy=_certificate_advice(),
                ) from None
            raise Cut(error.reason) from None
    return response
