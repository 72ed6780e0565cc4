"""A host behind SSH, through Fabric."""

import io
import logging
import shlex
import socket
import subprocess
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import cached_property
from typing import Any

import fabric
import paramiko

from llamalift.debug import hide, suppress
from llamalift.remote.host import Unreachable, feed
from llamalift.remote.host_keys import HostKeys
from llamalift.remote.openssh import openssh_command
from llamalift.remote.ssh_config import Hop, find_openssh

# paramiko logs a traceback for each failed try at a machine that is still booting.
logging.getLogger("paramiko").addHandler(logging.NullHandler())
_log = logging.getLogger(__name__)

_BROKEN = (OSError, EOFError, paramiko.SSHException)


class LoginRefused(Unreachable):
    """On a new machine this passes, once cloud-init has installed the project's key."""


class _Transport(paramiko.Transport):
    """Keeps to IdentitiesOnly, which paramiko lacks, and notes which key was accepted."""

    def __init__(self, sock: Any, hop: Hop, **options: Any) -> None:
        super().__init__(sock, **options)
        self._hop = hop
        self.key_was_in_file = False

    def auth_publickey(
        self, username: str, key: paramiko.PKey, event: threading.Event | None = None
    ) -> list[str]:
        in_agent = isinstance(key, paramiko.AgentKey)
        if in_agent and self._hop.identities_only and key.fingerprint not in self._identities:
            raise paramiko.AuthenticationException("IdentitiesOnly rules this key out.")
        further_methods = super().auth_publickey(username, key, event)
        self.key_was_in_file = not in_agent
        return further_methods

    @cached_property
    def _identities(self) -> set[str]:
        """The fingerprints of the key files, which OpenSSH reads without their passphrases."""
        found = set()
        for path in self._hop.key_files:
            argv = [find_openssh("ssh-keygen"), "-l", "-E", "sha256", "-f", path]
            listed = subprocess.run(argv, stdin=subprocess.DEVNULL, capture_output=True).stdout
            found.update(listed.decode(errors="replace").split()[1:2])
        return found


class _AgentAt(paramiko.agent.AgentSSH):
    """The agent at one hop's socket. paramiko's own takes the whole process's SSH_AUTH_SOCK."""

    def __init__(self, path: str) -> None:
        super().__init__()
        self._socket = socket.socket(socket.AF_UNIX)
        # As with OpenSSH, an agent that has gone is one with no keys.
        with suppress(*_BROKEN):
            self._socket.connect(path)
            self._connect(self._socket)  # type: ignore[attr-defined]

    def close(self) -> None:
        self._socket.close()


class _Pinned(paramiko.MissingHostKeyPolicy):
    """Takes the place of Fabric's default, which accepts any key."""

    def __init__(self, keys: HostKeys, hop: Hop) -> None:
        self.keys = keys
        self.hop = hop
        self.expected = keys.expected(hop)
        self.passed = False

    def transport(self, sock: Any, **options: Any) -> paramiko.Transport:
        # A host has a key of each type. Ask for one that the pins can vouch for.
        known = {key.split()[0] for key in self.expected}
        transport = _Transport(sock, self.hop, **options)
        security = transport.get_security_options()
        security.key_types = sorted(
            security.key_types,
            key=lambda kind: ("ssh-rsa" if kind.startswith("rsa-") else kind) not in known,
        )
        return transport

    def missing_host_key(self, client: Any, hostname: str, key: paramiko.PKey) -> None:
        offered = f"{key.get_name()} {key.get_base64()}"
        self.keys.check(self.hop, self.expected, offered, key.fingerprint)
        self.passed = True


class SshHost:
    """A host behind SSH. It opens on first use and after a break, and threads may share it."""

    python = "python3"
    is_local = False

    def __init__(
        self, hops: tuple[Hop, ...], keys: HostKeys, timeout: float, private_key: str | None = None
    ) -> None:
        self.hops = hops
        self.keys = keys
        self.timeout = timeout
        self._private_key = hide(private_key) if private_key else None
        self._connections: list[fabric.Connection] = []
        self._opening = threading.RLock()

    def connection(self) -> fabric.Connection:
        """Return Fabric's connection to the host, which is opened through each hop if need be."""
        with self._opening:
            if not (self._connections and self._connections[-1].is_connected):
                self.close()
                try:
                    self.hops = tuple(self._open(hop) for hop in self.hops)
                except BaseException:
                    self.close()
                    raise
            return self._connections[-1]

    def run(
        self, argv: Sequence[str], stdin: Iterable[bytes], on_line: Callable[[str], None]
    ) -> int:
        """Run a command, pass on each line that it prints, and return its exit code."""
        connection = self.connection()
        with self._watching(connection):
            # A raw channel, since Fabric's own runner feeds input a byte at a time.
            channel = connection.transport.open_session(timeout=self.timeout)
            # The agent sends a sign of life every second, so silence is a dead link.
            channel.settimeout(max(30, self.timeout))
            channel.set_combine_stderr(True)
            channel.exec_command(shlex.join(argv))
        with channel:
            feed(stdin, lambda chunk: _send(channel, chunk), channel.shutdown_write)
            for line in self._lines(connection, channel):
                on_line(line)
            code = int(channel.recv_exit_status())
        if code < 0:
            raise self._lost("it was closed")
        return code

    @contextmanager
    def openssh(self) -> Iterator[list[str]]:
        """Give the OpenSSH command that reaches the host, held to the same keys and pins."""
        self.connection()  # pins each hop's key, and explains a refusal better than OpenSSH would
        with openssh_command(self.hops, self.keys.path, self.timeout, self._private_key) as command:
            yield command

    def close(self) -> None:
        """Close the connection to each hop."""
        with self._opening:
            while self._connections:
                self._connections.pop().client.close()

    def _lines(self, connection: fabric.Connection, channel: paramiko.Channel) -> Iterator[str]:
        with self._watching(connection):
            for line in channel.makefile("rb"):
                yield bytes(line).decode(errors="replace").rstrip("\n")

    @contextmanager
    def _watching(self, connection: fabric.Connection) -> Iterator[None]:
        try:
            yield
        except _BROKEN as error:
            connection.client.close()
            raise self._lost(str(error) or "it timed out") from None

    def _lost(self, reason: str) -> Unreachable:
        return Unreachable(f"The connection to {self.hops[-1].host} broke: {reason}.")

    def _open(self, hop: Hop) -> Hop:
        """Log in, and return the hop with the settings by which OpenSSH can do the same."""
        _log.debug("connecting to %s on port %s as %s", hop.host, hop.port, hop.user)
        policy = _Pinned(self.keys, hop)
        options: dict[str, Any] = {
            "allow_agent": bool(hop.agent),
            "look_for_keys": False,
            "transport_factory": policy.transport,
            **dict.fromkeys(("timeout", "banner_timeout", "auth_timeout"), self.timeout),
        }
        if self._private_key:
            options["pkey"] = paramiko.Ed25519Key.from_private_key(io.StringIO(self._private_key))
        else:
            options["key_filename"] = list(hop.key_files)
        # The hops have taken in ~/.ssh/config already.
        config = fabric.Config(lazy=True, ssh_config=paramiko.SSHConfig())
        try:
            options["sock"] = self._socket(hop)
            connection = fabric.Connection(
                hop.host, hop.user, hop.port, config=config, connect_kwargs=options
            )
            connection.client.set_missing_host_key_policy(policy)
            self._connections.append(connection)
            if hop.agent:
                connection.client._agent = _AgentAt(hop.agent)
            connection.open()
        except (*_BROKEN, ValueError) as error:
            # paramiko reports the last key that it tried, in any of several ways.
            if policy.passed:
                raise LoginRefused(
                    f"{hop.host} refuses the login {hop.user}.",
                    remedy="Check machine.user and machine.key_file, or add the key to your agent "
                    "with ssh-add.",
                ) from None
            reason = getattr(error, "strerror", None) or str(error) or "no answer"
            raise Unreachable(
                f"Cannot reach {hop.host} on port {hop.port} by SSH ({reason}).",
                remedy="Check that the machine is running and that the address is right.",
            ) from None
        # OpenSSH would spend the host's tries on the agent's keys before it came to the file.
        if connection.transport.key_was_in_file:
            return replace(hop, identities_only=True)
        return hop

    def _socket(self, hop: Hop) -> Any:
        if self._connections:
            return self._connections[-1].transport.open_channel(
                "direct-tcpip", (hop.host, hop.port), ("127.0.0.1", 0), timeout=self.timeout
            )
        if hop.proxy_command:
            return paramiko.ProxyCommand(shlex.join(["sh", "-c", f"exec {hop.proxy_command}"]))
        sock = socket.create_connection((hop.host, hop.port), self.timeout)
        # Without it each command waits 40 ms for a delayed acknowledgement.
        sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        return sock


def _send(channel: paramiko.Channel, chunk: bytes) -> None:
    done = 0
    while done < len(chunk):
        # The host may be busy hashing what it has. If it is dead, the reader closes the channel.
        with suppress(TimeoutError):
            sent = channel.send(chunk[done : done + 32768])
            if not sent:
                raise EOFError
            done += sent
