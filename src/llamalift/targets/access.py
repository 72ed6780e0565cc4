"""Reaching a machine: through Fabric for the steps, through OpenSSH for the user."""

import os
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from llamalift.debug import suppress
from llamalift.errors import LlamaliftError
from llamalift.files import write_whole
from llamalift.project.project import Project
from llamalift.remote.agent import Agent
from llamalift.remote.host import Host, LocalHost
from llamalift.remote.host_keys import HostKeys
from llamalift.remote.ssh_config import Hop, find_route, openssh, render_config, render_entry
from llamalift.targets.slurm.session import Session, login_host, tunnel_host
from llamalift.values.machine import Machine

if TYPE_CHECKING:
    from llamalift.remote.ssh import SshHost


def host_keys(project: Project) -> HostKeys:
    return HostKeys(project.state / "ssh" / "known_hosts")


def pin_name(machine: Machine) -> str:
    """By id, since a cloud hands an old address to a new machine."""
    return f"{machine.cloud}-{machine.id}".lower()


def ssh_host(project: Project, machine: Machine, private_key: str | None) -> "SshHost":
    from llamalift.remote.ssh import SshHost

    if machine.job:
        return tunnel_host(machine)
    address, keys = machine.address, host_keys(project)
    if address is None:
        raise LlamaliftError(f"{machine} has no address yet. Run `llamalift up` to finish it.")
    if machine.offer:
        route: tuple[Hop, ...] = (
            Hop(address.host, address.port or 22, address.user or "ubuntu", pin_name(machine)),
        )
    else:
        route, private_key = find_route(address), None
    # With shared state, the key that a colleague saw counts.
    if machine.host_key and not keys.pinned(route[-1].pin):
        keys.pin(route[-1].pin, machine.host_key)
    return SshHost(route, keys, machine.connect_timeout, private_key)


@contextmanager
def agent_on(
    project: Project, machine: Machine, private_key: str | None, reconnect_seconds: float = 0
) -> Iterator[Agent]:
    if machine.job:
        with closing(Session(machine, reconnect_seconds)) as session:
            yield session.inside(machine)
        return
    host: Host = (
        LocalHost() if machine.cloud == "local" else ssh_host(project, machine, private_key)
    )
    # With shared state, the recorded folder may be on another computer.
    folder = machine.folder if machine.folder and os.path.isdir(machine.folder) else None
    with closing(host):
        yield Agent(host, machine.label, reconnect_seconds, folder)


@contextmanager
def agent_with_logs(project: Project, machine: Machine, private_key: str | None) -> Iterator[Agent]:
    """A job's logs outlive it, so they are read from the login node."""
    if machine.job:
        with closing(Session(machine)) as session:
            yield session.agent
    else:
        with agent_on(project, machine, private_key) as agent:
            yield agent


def ssh_command(project: Project, machine: Machine, private_key: str | None) -> list[str]:
    """OpenSSH with a configuration in which the machine is called `llamalift`."""
    program = openssh()
    with closing(ssh_host(project, machine, private_key)) as host:
        host.connection()  # pins each hop's key, and words any refusal our way
    return [program, "-F", str(_write_configs(project, machine, host, private_key))]


def login_command(project: Project, machine: Machine) -> list[str]:
    """The same for a job's login node."""
    with closing(login_host(machine.address, machine.connect_timeout)) as host:
        host.connection()
    config = project.state / "ssh" / f"{machine.label}.login"
    write_whole(config, render_config(host.route, host.keys.path, machine.connect_timeout, config))
    return [openssh(), "-F", str(config)]


def ssh_entry_path(project: Project, machine: Machine) -> Path:
    """For the user's own ~/.ssh/config to include. Its name outlives the machine."""
    return project.state / "ssh" / f"{machine.label}.entry"


def refresh_ssh_entry(project: Project, machine: Machine, private_key: str | None) -> None:
    """Rewrite the entry that the user's ~/.ssh/config includes, if there is one."""
    if not (machine.address and ssh_entry_path(project, machine).exists()):
        return
    host = ssh_host(project, machine, private_key)
    if not machine.offer:
        # A login shows which of the user's keys opens the host. The entry can do without that.
        with closing(host), suppress(LlamaliftError):
            host.connection()
    _write_configs(project, machine, host, private_key)


def _write_configs(
    project: Project, machine: Machine, host: "SshHost", private_key: str | None
) -> Path:
    route, config = host.route, project.state / "ssh" / f"{machine.label}.config"
    if machine.offer and private_key:
        write_whole(config.with_suffix(".key"), private_key, 0o600)
        route = (replace(route[0], key_files=(str(config.with_suffix(".key")),)),)
    pins, timeout = host.keys.path, machine.connect_timeout
    write_whole(config, render_config(route, pins, timeout, config))
    write_whole(ssh_entry_path(project, machine), render_entry(route, pins, timeout, config))
    return config
