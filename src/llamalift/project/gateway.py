"""Where a stack's gateway is, and what it is given."""

from typing import Any

from llamalift.provision.context import Team
from llamalift.remote.ssh_config import find_route
from llamalift.spec.sections.gateway import GatewaySpec
from llamalift.values.machine import Machine


def team_on(machine: Machine, gateway: GatewaySpec, secrets: dict[str, Any]) -> Team:
    """The authority's own key stays here. Each machine gets a certificate for its address."""
    from llamalift.project.certificates import issue

    pair, ends = secrets.get("tls"), None
    if not pair:
        hosts = [host for host in (gateway.hostname, _address(machine)) if host]
        pair, ends = issue(secrets["authority"], hosts)
    return Team(secrets["members"], pair["certificate"] + pair["key"], ends)


def gateway_url(machine: Machine, gateway: GatewaySpec, secrets: dict[str, Any]) -> str:
    host = gateway.hostname
    if not host and secrets.get("tls"):
        from llamalift.project.certificates import names_in

        host = next((n for n in names_in(secrets["tls"]["certificate"]) if "*" not in n), None)
    host = host or _address(machine)
    return f"https://[{host}]" if ":" in host else f"https://{host}"


def _address(machine: Machine) -> str:
    assert machine.address is not None, "a local stack has no gateway"
    # The stack may name the host as ~/.ssh/config does.
    return machine.address.host if machine.offer else find_route(machine.address)[-1].host
