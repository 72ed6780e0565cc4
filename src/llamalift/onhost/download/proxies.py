"""Which proxy an address goes through. Every HTTP client of llamalift asks here.

Each library reads the variables in a way of its own, and some fail on ordinary values.
"""

import ipaddress
import os
import re
import urllib.request
from collections.abc import Collection
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from urllib.parse import urlsplit

from llamalift.debug import suppress
from llamalift.errors import BadInput

HTTP = ("http", "https")
SOCKS = ("socks5", "socks5h")
_SYSTEM = "the system's network settings"


@dataclass(frozen=True)
class Proxy:
    """A proxy, and the variable that names it."""

    variable: str
    url: str = field(repr=False)
    """It may hold a password, so no message shows it."""

    @property
    def scheme(self) -> str:
        """Its kind, such as http or socks5."""
        return self.url.partition("://")[0]


def proxy_for(url: str, schemes: Collection[str] = HTTP) -> Proxy | None:
    """Return the proxy for an address, for a client that can use proxies of those schemes."""
    proxy = _configured(url)
    if proxy is None:
        return None
    # Programs that lack SOCKS pass over all_proxy, and those who set it expect that.
    is_general = proxy.variable.lower() == "all_proxy"
    if is_general and proxy.scheme.startswith("socks") and "socks5" not in schemes:
        return None
    host = urlsplit(url).hostname
    remedy = f"Correct it, unset it, or add {host} to no_proxy."
    if not _is_address(proxy.url):
        raise BadInput(
            f"{proxy.variable} does not hold a proxy's address, such as http://proxy.example:3128 "
            f"(in a password, write / as %2F and # as %23). {remedy}"
        )
    if proxy.scheme not in schemes:
        raise BadInput(
            f"{proxy.variable} names a {proxy.scheme} proxy, and the client that asks {host} can "
            f"use only these kinds: {', '.join(schemes)}. {remedy}"
        )
    return proxy


def network_advice(url: str) -> str:
    """Return a sentence that says what to check when an address does not answer."""
    if proxy := _configured(url):
        return f"Check the network, and the proxy in {proxy.variable}."
    return "Check the network."


def suspect_variables(url: str) -> str:
    """Return a clause on the variables that may have failed a client which reads them itself.

    It is empty if there are none. A name in place of an address stands for one with HTTPS.
    """
    proxy = _configured(url if "://" in url else f"https://{url}")
    clause = f"; {proxy.variable} names a proxy, which may be the cause" if proxy else ""
    for variable in ("SSL_CERT_FILE", "SSL_CERT_DIR"):
        if (path := os.environ.get(variable)) and not os.path.exists(path):
            clause += f"; {variable} names {path}, which is missing"
    return clause


def _configured(url: str) -> Proxy | None:
    settings = urllib.request.getproxies()
    try:
        parts = urlsplit(url)
        host, port = parts.hostname or "", parts.port or (443 if parts.scheme == "https" else 80)
    except ValueError:  # the client will say what is wrong with the address
        return None
    kind = next((each for each in (parts.scheme, "all") if settings.get(each, "").strip()), None)
    exemptions = re.split(r"[,;\s]+", settings.get("no", "").lower())
    if parts.scheme not in HTTP or kind is None:
        return None
    if any(_exempts(entry, host.rstrip("."), port) for entry in exemptions):
        return None
    names = (f"{kind}_proxy", f"{kind}_proxy".upper(), *os.environ)
    variable = next(
        (name for name in names if name.lower() == f"{kind}_proxy" and os.environ.get(name)), None
    )
    if variable is None and urllib.request.proxy_bypass(host):
        return None
    return Proxy(variable or _SYSTEM, _with_scheme(settings[kind].strip()))


def _with_scheme(address: str) -> str:
    scheme, _, rest = address.partition("://")
    if not rest:
        return f"http://{address.removeprefix('//')}"
    # GNOME writes socks://, and means version 5.
    return f"{'socks5' if scheme.lower() == 'socks' else scheme.lower()}://{rest}"


def _is_address(url: str) -> bool:
    try:
        parts = urlsplit(url)
        has_host = bool(parts.hostname) and parts.port != 0
    except ValueError:
        return False
    is_whole = "@" not in parts.path + parts.query + parts.fragment
    return has_host and is_whole and bool(re.fullmatch(r"[a-z0-9]+://[!-~]+", url))


def _exempts(entry: str, host: str, port: int) -> bool:
    """Return whether an entry of no_proxy covers the host. One that makes no sense covers none."""
    entry = entry.rpartition("://")[2].rstrip("/")
    if with_port := re.fullmatch(r"(\[.*\]|[^:]*):([0-9]{1,5})", entry):
        if int(with_port[2]) != port:
            return False
        entry = with_port[1]
    entry = entry.replace("[", "").replace("]", "")
    with suppress(ValueError):
        return ipaddress.ip_address(host) in ipaddress.ip_network(entry, strict=False)
    name = entry.removeprefix("*.").strip(".")
    return bool(name) and (fnmatchcase(host, name) or fnmatchcase(host, f"*.{name}"))
