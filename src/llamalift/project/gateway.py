"""Where a stack's gateway is, and what it is given.

The certificates' module is imported late, since cryptography is slow to load.
"""

from dataclasses import dataclass
from typing import Any

from llamalift.debug import hide
from llamalift.spec.sections.gateway import GatewaySpec


@dataclass(frozen=True)
class Team:
    """The secrets that a gateway's host gets."""

    members: dict[str, str]
    """Each one's key."""
    pem: str
    """The gateway's certificate and its private key."""
    renew_by: float | None
    """When the certificate ends, if it is llamalift's to renew."""


def make_team(host: str, gateway: GatewaySpec, secrets: dict[str, Any]) -> Team:
    """Return the members' keys and a certificate for the machine at `host`.

    `secrets` is `team` of `Keys`. The authority's own key stays on this computer.
    """
    from llamalift.project.certificates import issue

    pair = secrets.get("tls")
    ends = None
    if not pair:
        names = [gateway.hostname, host] if gateway.hostname else [host]
        pair, ends = issue(secrets["authority"], names)
    members = {name: hide(key) for name, key in secrets["members"].items()}
    return Team(members, pair["certificate"] + pair["key"], ends)


def public_url(host: str, gateway: GatewaySpec, secrets: dict[str, Any]) -> str:
    """Return the URL for members: the stack's hostname, the certificate's name, or `host`."""
    name = gateway.hostname or _certified_name(secrets) or host
    return f"https://[{name}]" if ":" in name else f"https://{name}"


def _certified_name(secrets: dict[str, Any]) -> str | None:
    if not secrets.get("tls"):
        return None
    from llamalift.project.certificates import names_in

    names = names_in(secrets["tls"]["certificate"])
    return next((name for name in names if "*" not in name), None)
