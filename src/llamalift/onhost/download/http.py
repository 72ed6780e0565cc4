"""One HTTP request from the host. A token never follows a redirect to another host."""

import base64
import http.client
import os
import re
import ssl
import urllib.request
from functools import cache
from pathlib import Path
from typing import Any
from urllib.error import HTTPError, URLError
from urllib.parse import unquote, urlsplit

from llamalift.onhost.download.proxies import network_advice, proxy_for
from llamalift.onhost.runtime.wire import HostError

TRIES_WITHOUT_PROGRESS = 6
BROKEN = (OSError, http.client.HTTPException)
_PASSING = (407, 408, 425, 429, 500, 502, 503, 504)
# Those of macOS, Debian and Red Hat.
_SYSTEM_BUNDLES = (
    "/etc/ssl/cert.pem",
    "/etc/ssl/certs/ca-certificates.crt",
    "/etc/pki/tls/certs/ca-bundle.crt",
)


class Cut(Exception):
    """Worth another try."""

    def __init__(self, reason: object, status: int = 0, wait: float | None = None) -> None:
        super().__init__(reason)
        self.status, self.wait = status, wait

    def pause(self, failures: int) -> float:
        return 0.25 * (2.0**failures - 1) if self.wait is None else self.wait

    def final(self, url: str, name: str) -> HostError:
        return HostError(
            f"Cannot transfer {name} with {urlsplit(url).hostname}: {self}. "
            f"{network_advice(url)} Then try again; it will resume."
        )


class Refused(HostError):
    def __init__(self, url: str, name: str, status: int) -> None:
        super().__init__(
            f"{urlsplit(url).hostname} answered HTTP {status} for {name}. Check the address, and "
            "HF_TOKEN if it is a gated or private model."
        )
        self.status = status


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
    first, second = urlsplit(one), urlsplit(other)
    return (first.scheme, first.hostname, first.port) == (
        second.scheme,
        second.hostname,
        second.port,
    )


def wait_asked(headers: Any) -> float | None:
    """The seconds that a 429 or 503 asks us to wait, up to the Hub's five-minute window."""
    match = re.fullmatch(r"(\d+)", headers.get("Retry-After") or "") or re.search(
        r"\bt=(\d+)", headers.get("RateLimit") or ""
    )
    return min(float(match[1]), 305) if match else None


def request(
    url: str, name: str, stall: float, token: str | None = None, span: str = "", body: Any = None
) -> http.client.HTTPResponse:
    """A GET of the bytes in `span`, or with a `body` a PUT. No error shows the address's query."""
    parts = urlsplit(url)
    login, _, host = parts.netloc.rpartition("@")
    headers = {"User-Agent": "llamalift", "Accept-Encoding": "identity"}
    if span:
        headers["Range"] = f"bytes={span}"
    if token:
        headers["Authorization"] = f"Bearer {token}"
    elif login:
        headers["Authorization"] = f"Basic {base64.b64encode(unquote(login).encode()).decode()}"
    if body is not None:
        headers["Content-Type"] = "application/octet-stream"
    plain = parts._replace(netloc=host).geturl()
    asked = urllib.request.Request(plain, body, headers, method="GET" if body is None else "PUT")
    try:
        response: http.client.HTTPResponse = opener().open(asked, timeout=stall)
    except HTTPError as error:
        error.close()
        # Behind a redirect, 403 is a signature that has expired or a CDN that is overloaded.
        if error.code in _PASSING or (error.code == 403 and error.url != plain):
            wait = wait_asked(error.headers) if error.code in (429, 503) else None
            raise Cut(f"HTTP {error.code}", error.code, wait) from None
        raise Refused(url, name, error.code) from None
    except URLError as error:
        if isinstance(error.reason, ssl.SSLCertVerificationError):
            raise HostError(
                f"The certificate of {parts.hostname} is not trusted "
                f"({error.reason.verify_message}). {_certificate_advice()}"
            ) from None
        raise Cut(error.reason) from None
    except BROKEN as error:
        raise Cut(error) from None
    return response
