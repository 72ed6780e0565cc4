"""The HTTP client for all that llamalift asks from the user's computer, but for AWS."""

import logging
import os
import ssl
from functools import cache, partial
from typing import Any

import httpx

from llamalift.errors import BadInput
from llamalift.onhost.download.proxies import HTTP, SOCKS, Proxy, proxy_for

FAILURES = (httpx.HTTPError, httpx.InvalidURL)
"""What a request may raise."""

_log = logging.getLogger(__name__)


def open_client(**options: Any) -> httpx.Client:
    """Return a client that honours the proxy and certificate variables, and names a bad one."""
    return httpx.Client(transport=_Router(), trust_env=False, **options)


class _Router(httpx.BaseTransport):
    """Chooses for each request, so that a variable matters only where it applies."""

    def __init__(self) -> None:
        self._transports: dict[tuple[Proxy | None, ssl.SSLContext], httpx.HTTPTransport] = {}

    def handle_request(self, request: httpx.Request) -> httpx.Response:
        proxy = proxy_for(str(request.url), (*HTTP, *SOCKS))
        # A query, a header or a body may hold a key.
        _log.debug("%s %s%s", request.method, request.url.netloc.decode(), request.url.path)
        try:
            return self._send(request, proxy)
        except httpx.TransportError as error:
            # Of the same class, since callers tell a timeout from a refusal by it.
            raise type(error)(_with_causes(str(error), proxy), request=request) from error

    def close(self) -> None:
        for transport in self._transports.values():
            transport.close()

    def _send(self, request: httpx.Request, proxy: Proxy | None) -> httpx.Response:
        uses_tls = request.url.scheme == "https" or (proxy is not None and proxy.scheme == "https")
        trust = _trust(_certificate_setting()) if uses_tls else _no_trust()
        if (proxy, trust) not in self._transports:
            self._transports[proxy, trust] = _transport(proxy, trust)
        transport = self._transports[proxy, trust]
        if proxy and proxy.scheme in SOCKS:
            return _send_by_socks(transport, request)
        response = transport.handle_request(request)
        if proxy and response.status_code == httpx.codes.PROXY_AUTHENTICATION_REQUIRED:
            response.close()
            raise httpx.ProxyError("407 Proxy Authentication Required")
        return response


def _transport(proxy: Proxy | None, trust: ssl.SSLContext) -> httpx.HTTPTransport:
    if proxy is None:
        return httpx.HTTPTransport(verify=trust)
    # Both kinds of SOCKS leave names to the proxy, and httpx 0.27 knows only one spelling.
    url = proxy.url.replace("socks5h://", "socks5://", 1)
    through = httpx.Proxy(url, ssl_context=trust if proxy.scheme == "https" else None)
    return httpx.HTTPTransport(verify=trust, proxy=through)


def _send_by_socks(transport: httpx.HTTPTransport, request: httpx.Request) -> httpx.Response:
    """Send a request. Left alone, httpx waits for ever on a proxy that does not speak SOCKS."""
    from socksio import ProtocolError

    streams = []

    def limit_handshake(event: str, details: dict[str, Any]) -> None:
        if event == "socks.setup_socks5_connection.started":
            stream = details["stream"]
            stream.read = partial(stream.read, timeout=request.extensions["timeout"]["connect"])
            streams.append(stream)
        elif event == "socks.setup_socks5_connection.complete":
            del streams.pop().read
        elif event == "socks.setup_socks5_connection.failed":
            streams.pop().close()

    request.extensions["trace"] = limit_handshake
    try:
        return transport.handle_request(request)
    except ProtocolError:
        raise httpx.ProxyError("the answer is not SOCKS 5") from None


def _with_causes(reason: str, proxy: Proxy | None) -> str:
    """Return the reason for a failure, with the variables that may have caused it."""
    if "CERTIFICATE_VERIFY_FAILED" in reason and (setting := _certificate_setting()):
        reason += f", with the certificates in {setting[0]}"
    if proxy:
        reason += f", through the proxy in {proxy.variable}"
    return reason


def _certificate_setting() -> tuple[str, str] | None:
    """Return the variable that says which authorities to trust, and its value."""
    for variable in ("SSL_CERT_FILE", "SSL_CERT_DIR"):
        if path := os.environ.get(variable):
            return variable, path
    return None


@cache
def _trust(setting: tuple[str, str] | None) -> ssl.SSLContext:
    if setting is None:
        return httpx.create_ssl_context(trust_env=False)
    variable, path = setting
    try:
        if variable == "SSL_CERT_DIR":
            return ssl.create_default_context(capath=path)
        return ssl.create_default_context(cafile=path)
    except OSError as error:
        reason = "it holds no certificates" if isinstance(error, ssl.SSLError) else error.strerror
        raise BadInput(
            f"{variable} names {path}, which cannot be used ({reason}). Correct it, or unset it."
        ) from None


@cache
def _no_trust() -> ssl.SSLContext:
    """Return the context for plain HTTP, which needs no certificates to be read."""
    return ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
