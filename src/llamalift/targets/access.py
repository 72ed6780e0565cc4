"""Reaching a machine by SSH: through Fabric for the steps, and through OpenSSH for the user."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from llamalift.debug import suppress
from llamalift.errors import LlamaliftError
from llamalift.files import write_whole
from llamalift.project.keys import find_ssh_key
from llamalift.project.project import Project
from llamalift.remote.agent import Agent
from llamalift.remote.early_agent import EarlyAgent, reach_early
from llamalift.remote.host_keys import HostKeys
from llamalift.remote.openssh import OpenSshHost
from llamalift.remote.ssh_config import Hop, find_hops, find_openssh, render_config, render_entry
from llamalift.targets.protocol import Target
from llamalift.values.intent import Intent
from llamalift.values.machine import Address, Machine

if TYPE_CHECKING:
    from llamalift.remote.ssh import SshHost

SSH_ALIAS = "llamalift"
"""What the configurations that are written here call the machine."""


def project_host_keys(project: Project, intent: Intent) -> HostKeys:
    """Return the host keys that are pinned for the project's machines."""
    path = project.ensure_state() / "ssh" / "known_hosts"
    return HostKeys(path, accept_changed=intent.accept_host_key)


def require_address(machine: Machine) -> Address:
    """Return the machine's address, or say that it has none yet."""
    if machine.address is None:
        raise LlamaliftError(
            f"{machine} has no address yet.", remedy="Run `llamalift up` to finish it."
        )
    return machine.address


class RemoteTarget(Target):
    """A kind of machine that is reached by SSH. By default, as the user's own `ssh` would."""

    _early: tuple[Machine, EarlyAgent] | None = None
    """Set within `connect_ahead`."""
    _logins: "dict[Address | None, SshHost] | None" = None
    """The connections that `keeping_login` holds open."""

    def hops(self, machine: Machine) -> tuple[Hop, ...]:
        """Return the hops that ~/.ssh/config gives for the machine's address."""
        return find_hops(require_address(machine))

    def host_keys(self) -> HostKeys:
        """Return the pins to which the machine's hops are held."""
        return project_host_keys(self.project, self.intent)

    def private_key(self, machine: Machine) -> str | None:
        """Return llamalift's own key to the machine, if it has one and it can be found."""
        if not self.traits.uses_project_key:
            return None
        if self.ssh_key and isinstance(self.ssh_key, str):
            return self.ssh_key
        key = find_ssh_key(self.project, machine)
        if key is None and callable(self.ssh_key):
            return self.ssh_key(machine)
        return key

    def ssh_host(self, machine: Machine) -> "SshHost":
        """Return the machine as a host, which connects at its first use."""
        from llamalift.remote.ssh import SshHost  # paramiko is slow to import

        keys = self.host_keys()
        hops = self.hops(machine)
        # With shared state, the key that a colleague saw counts.
        if machine.host_key and not keys.pinned(hops[-1].pin):
            keys.pin(hops[-1].pin, machine.host_key)
        return SshHost(hops, keys, machine.connect_timeout, self.private_key(machine))

    def log_in(self, machine: Machine) -> Machine:
        """Connect once, and return the machine with the host key that it showed."""
        host = self.ssh_host(machine)
        host.connection()
        if self._logins is None:
            host.close()
        else:
            self._logins[machine.address] = host
        return machine.model_copy(update={"host_key": host.keys.pinned(host.hops[-1].pin)})

    @contextmanager
    def keeping_login(self) -> Iterator[None]:
        """Have each `open` in the block use the connection that `log_in` has made there."""
        self._logins = {}
        try:
            yield
        finally:
            for host in self._logins.values():
                host.close()
            self._logins = None

    @contextmanager
    def connect_ahead(
        self, machine: Machine, modules: Sequence[str] = (), *, for_bulk: bool = False
    ) -> Iterator[None]:
        """Log in through OpenSSH. Whatever fails there, `open` meets again and explains."""
        with ExitStack() as held:
            with suppress(LlamaliftError, OSError):
                if host := self._pinned_host(machine):
                    reaching = reach_early(host, machine.label, modules, for_bulk=for_bulk)
                    self._early = machine, held.enter_context(reaching)
            try:
                yield
            finally:
                self._early = None

    def _pinned_host(self, machine: Machine) -> OpenSshHost | None:
        """Return the machine as a host of OpenSSH's, if the key of each hop is pinned."""
        if self.traits.queued or not machine.host_key:
            return None
        hops = self.hops(machine)
        keys = self.host_keys()
        if not all(keys.pinned(hop.pin) for hop in hops):
            return None
        return OpenSshHost(hops, keys.path, machine.connect_timeout, self.private_key(machine))

    @contextmanager
    def open(self, machine: Machine, reconnect_seconds: float = 0) -> Iterator[Agent]:
        """Open the agent over one SSH connection."""
        with ExitStack() as held:
            agent = self._await_early_agent(machine)
            if agent is None:
                host = self._logins.get(machine.address) if self._logins else None
                if host is None:
                    host = held.enter_context(closing(self.ssh_host(machine)))
                agent = Agent(host, machine.label)
            agent.reconnect_seconds = reconnect_seconds
            agent.on_private_host = bool(machine.offer and machine.offer.private_host)
            yield agent

    def _await_early_agent(self, machine: Machine) -> Agent | None:
        if self._early is None:
            return None
        reached, early = self._early
        is_same = (reached.label, reached.address) == (machine.label, machine.address)
        return early.result() if is_same else None

    def forward(self, machine: Machine, local: int | Path, remote: int) -> list[str]:
        """Return OpenSSH's command for the tunnel."""
        options = ["-N", "-o", "BatchMode=yes", "-o", "ExitOnForwardFailure=yes"]
        entrance = local if isinstance(local, Path) else f"127.0.0.1:{local}"
        ports = f"{entrance}:{machine.listens_on}:{remote}"
        return [*self._ssh_command(machine), *options, "-L", ports, SSH_ALIAS]

    def shell(self, machine: Machine, command: Sequence[str], *, is_terminal: bool) -> list[str]:
        """Return OpenSSH's command, which sees for itself whether there is a terminal."""
        return [*self._ssh_command(machine), "--", SSH_ALIAS, *command]

    def write_ssh_entry(self, machine: Machine) -> Path:
        """Log in and write the entry. Its name is the stack's, so it outlives the machine."""
        self._ssh_command(machine)
        return self._ssh_file(machine, "entry")

    def refresh_ssh_entry(self, machine: Machine) -> None:
        """Rewrite the entry if there is one, even if the host cannot be reached."""
        if not (machine.address and self._ssh_file(machine, "entry").exists()):
            return
        host = self.ssh_host(machine)
        if not self.traits.uses_project_key:
            # A login shows which of the user's keys opens the host. The entry can do without that.
            with closing(host), suppress(LlamaliftError):
                host.connection()
        self._write_configs(machine, host)

    def _ssh_command(self, machine: Machine) -> list[str]:
        """Return OpenSSH with a configuration that has the machine under `SSH_ALIAS`."""
        program = find_openssh()
        with closing(self.ssh_host(machine)) as host:
            host.connection()  # pins each hop's key, and words any refusal as llamalift does
        return [program, "-F", str(self._write_configs(machine, host))]

    def _write_configs(self, machine: Machine, host: "SshHost") -> Path:
        hops = host.hops
        config = self._ssh_file(machine, "config")
        if private_key := self.private_key(machine):
            key_file = self._ssh_file(machine, "key")
            write_whole(key_file, private_key, 0o600)
            hops = (replace(hops[0], key_files=(str(key_file),)),)
        settings = (hops, host.keys.path, machine.connect_timeout, config)
        write_whole(config, render_config(*settings))
        write_whole(self._ssh_file(machine, "entry"), render_entry(*settings))
        return config

    def _ssh_file(self, machine: Machine, ending: str) -> Path:
        return self.project.ensure_state() / "ssh" / f"{machine.label}.{ending}"
