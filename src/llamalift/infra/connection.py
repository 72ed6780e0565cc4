"""How pulumi-command reaches a machine: held to the host keys that we pinned."""

import os
from pathlib import Path
from typing import Any

from cryptography.exceptions import UnsupportedAlgorithm
from cryptography.hazmat.primitives import serialization
from pulumi_command import remote

from llamalift.debug import suppress
from llamalift.errors import LlamaliftError
from llamalift.project.project import Project
from llamalift.remote.ssh_config import Hop, find_route
from llamalift.spec.fields import BadKey
from llamalift.targets.access import host_keys
from llamalift.values.machine import Address, Machine


def require_plain_route(address: Address) -> tuple[Hop, ...]:
    route = find_route(address)
    if len(route) > 2 or any(hop.proxy_command for hop in route):
        raise BadKey(
            "hooks",
            f"pulumi-command goes through one jump host at most, and no ProxyCommand, so it cannot "
            f"reach {address}. Use `llamalift push` and `llamalift run` instead.",
        )
    return route


def connection_of(project: Project, machine: Machine, ssh_key: str) -> remote.ConnectionArgs:
    assert machine.address
    if machine.offer:
        return remote.ConnectionArgs(
            host=machine.address.host,
            port=machine.address.port or 22,
            user=machine.address.user or "ubuntu",
            private_key=ssh_key,
            host_key=_required(machine.host_key, machine.address.host),
        )
    *jumps, last = require_plain_route(machine.address)
    proxy = remote.ProxyConnectionArgs(**_login(project, jumps[0], None)) if jumps else None
    return remote.ConnectionArgs(**_login(project, last, machine.host_key), proxy=proxy)


def _login(project: Project, hop: Hop, recorded: str | None) -> dict[str, Any]:
    return {
        "host": hop.host,
        "port": hop.port,
        "user": hop.user,
        "host_key": _required(host_keys(project).pinned(hop.pin) or recorded, hop.host),
        "private_key": next(filter(None, map(_without_passphrase, hop.key_files)), None),
        # The usual one is found by the plugin, and has another path at each login.
        "agent_socket_path": hop.agent if hop.agent != os.environ.get("SSH_AUTH_SOCK") else None,
    }


def _required(key: str | None, host: str) -> str:
    """Given none, the plugin would trust any."""
    if not key:
        raise LlamaliftError(f"No host key of {host} is pinned. Run `llamalift up` again.")
    return key


def _without_passphrase(path: str) -> str | None:
    for load in (serialization.load_ssh_private_key, serialization.load_pem_private_key):
        with suppress(OSError, TypeError, ValueError, UnsupportedAlgorithm):
            load(Path(path).read_bytes(), None)
            return Path(path).read_text()
    return None
