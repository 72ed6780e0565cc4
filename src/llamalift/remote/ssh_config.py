"""The hops that lead to a host, as OpenSSH reads them from ~/.ssh/config."""

import os
import pwd
import re
import shlex
import shutil
import subprocess
from dataclasses import dataclass
from pathlib import Path

from llamalift.errors import BadInput, LlamaliftError
from llamalift.values.machine import Address

_MAX_HOPS = 8


@dataclass(frozen=True)
class Hop:
    """One SSH login on the way to a host: a jump host, or the host itself."""

    host: str
    port: int
    user: str
    pin: str
    """The name that its host key is pinned under."""
    key_files: tuple[str, ...] = ()
    agent: str | None = None
    proxy_command: str | None = None
    known_as: str = ""
    known_files: tuple[str, ...] = ()
    """Its name in the user's own known_hosts files, and those files."""
    strict: bool = False
    identities_only: bool = False
    """Of the agent's keys, only those of `key_files` are offered. Hosts allow about six tries."""


def find_openssh(program: str = "ssh") -> str:
    """Return the path of one of OpenSSH's programs."""
    found = shutil.which(program)
    if found is None:
        raise LlamaliftError(f"This needs OpenSSH's {program}. Install the openssh-client package.")
    return found


def parse_login(text: str) -> Address:
    """Read an address that is written as [USER@]HOST[:PORT]."""
    match = re.fullmatch(r"(?:ssh://)?(?:(.+)@)?(?:\[(.+)\]|([^:]+))(?::(\d+))?", text)
    if not match:
        raise BadInput(f"{text} is not [USER@]HOST[:PORT]. Check ProxyJump in ~/.ssh/config.")
    user, in_brackets, plain, port = match.groups()
    return Address(host=in_brackets or plain, user=user, port=int(port) if port else None)


def find_hops(address: Address, via: tuple[Hop, ...] = (), depth: int = 0) -> tuple[Hop, ...]:
    """Return the jump hosts, and then the host itself."""
    if depth > _MAX_HOPS:
        raise BadInput(f"ProxyJump in ~/.ssh/config goes round in a loop at {address.host}.")
    settings = _Settings(address)
    if not via and (jumps := settings.first("proxyjump")):
        for jump in jumps.split(","):
            via = find_hops(parse_login(jump), via, depth + 1)
    pin = f"{settings.host}_{settings.port}"
    if via:
        # One private address can be different machines behind different jump hosts.
        pin = f"{via[-1].pin}+{pin}"
    command = None if via else settings.first("proxycommand")
    hop = Hop(
        host=settings.host,
        port=settings.port,
        user=settings.user,
        pin=pin.lower(),
        key_files=settings.find_key_files(),
        agent=settings.agent_socket(),
        proxy_command=settings.expand(command) if command else None,
        known_as=settings.known_as(),
        known_files=settings.known_files(),
        strict=settings.is_on("stricthostkeychecking"),
        identities_only=settings.is_on("identitiesonly"),
    )
    return (*via, hop)


class _Settings:
    """OpenSSH's settings for one address."""

    def __init__(self, address: Address) -> None:
        self._address = address
        self._values = _read_settings(address)
        self.host = self._values["hostname"][0]
        self.port = int(self._values["port"][0])
        self.user = self._values["user"][0]

    def first(self, key: str) -> str | None:
        value = self._values.get(key, ["none"])[0]
        return None if value == "none" else value

    def is_on(self, key: str) -> bool:
        return self.first(key) in ("true", "yes")

    def expand(self, text: str) -> str:
        """Fill in `~` and tokens such as `%h`, which `ssh -G` leaves as they are."""
        tokens = {
            "h": self.host,
            "p": self.port,
            "r": self.user,
            "n": self._address.host,
            "d": Path.home(),
            "%": "%",
        }
        filled = re.sub(r"%(.)", lambda match: str(tokens.get(match[1], match[0])), text)
        return os.path.expanduser(filled)

    def find_key_files(self) -> tuple[str, ...]:
        if self._address.key_file:
            named = [self._address.key_file]
        else:
            named = [self.expand(path) for path in self._values.get("identityfile", [])]
        return tuple(filter(None, map(_key_file, named)))

    def agent_socket(self) -> str | None:
        agent = self.first("identityagent") if "identityagent" in self._values else "SSH_AUTH_SOCK"
        if agent and re.fullmatch(r"SSH_AUTH_SOCK|\$\w+", agent):
            agent = os.environ.get(agent.lstrip("$"))
        return self.expand(agent) if agent else None

    def known_as(self) -> str:
        if alias := self.first("hostkeyalias"):
            return alias
        return self.host if self.port == 22 else f"[{self.host}]:{self.port}"

    def known_files(self) -> tuple[str, ...]:
        files = {str(Path.home() / ".ssh" / "known_hosts")}
        for key in ("userknownhostsfile", "globalknownhostsfile"):
            # OpenSSH prints these on one line without quotes, although a name may hold a space.
            paths = re.split(r" (?=[/~%])", self.first(key) or "")
            files.update(self.expand(path) for path in paths if path)
        return tuple(files)


def render_config(hops: tuple[Hop, ...], pins: Path, timeout: float, config: Path) -> str:
    """Return the text of the file `config`, in which `llamalift` is the host, held to the pins."""
    lines = []
    for index, hop in enumerate(hops):
        name = "llamalift" if hop is hops[-1] else f"hop{index}"
        lines += [f"Host {name}", *_render_hop(hop)]
        if index:
            lines.append(_jump_through(index - 1, config))
    return "\n".join([*lines, "Host *", *_strictness(pins, timeout), "LogLevel ERROR", ""])


def render_entry(hops: tuple[Hop, ...], pins: Path, timeout: float, config: Path) -> str:
    """Return the host's settings with no Host line, for a block of the user's own config.

    The file `config` holds the jump hosts.
    """
    lines = _render_hop(hops[-1])
    if hops[-1].agent and hops[-1].agent == os.environ.get("SSH_AUTH_SOCK"):
        # Today's agent socket is gone after the next login.
        lines = [line for line in lines if not line.startswith("IdentityAgent")]
    lines += _strictness(pins, timeout)
    if len(hops) > 1:
        lines.append(_jump_through(len(hops) - 2, config))
    return "\n".join([*lines, ""])


def _jump_through(index: int, config: Path) -> str:
    # Not ProxyJump: OpenSSH makes a shell command of that, and leaves the path of -F unquoted.
    ssh = shlex.join([find_openssh(), "-F", str(config)]).replace("%", "%%")
    return f"ProxyCommand {ssh} -W '[%h]:%p' hop{index}"


def _key_file(path: str) -> str | None:
    """Return the file of a key. Its public half is enough to name a key in the agent."""
    return next(filter(os.path.isfile, (path, f"{path}.pub")), None)


def _render_hop(hop: Hop) -> list[str]:
    proxy = [f"ProxyCommand {hop.proxy_command.replace('%', '%%')}"] if hop.proxy_command else []
    return [
        f"HostName {hop.host.replace('%', '%%')}",
        f"Port {hop.port}",
        f'User "{hop.user}"',
        f"HostKeyAlias {hop.pin}",
        f"IdentityAgent {_path(hop.agent) if hop.agent else 'none'}",
        f"IdentitiesOnly {'yes' if hop.identities_only else 'no'}",
        *(f"IdentityFile {_path(path)}" for path in hop.key_files),
        *proxy,
    ]


def _strictness(pins: Path, timeout: float) -> list[str]:
    return [
        f"UserKnownHostsFile {_path(str(pins))}",
        "GlobalKnownHostsFile /dev/null",
        "StrictHostKeyChecking yes",
        "UpdateHostKeys no",
        "CheckHostIP no",
        f"ConnectTimeout {max(1, round(timeout))}",
        "ServerAliveInterval 10",
    ]


def _path(text: str) -> str:
    return '"' + text.replace("\\", "\\\\").replace('"', '\\"').replace("%", "%%") + '"'


def _account_home() -> Path | None:
    try:
        return Path(pwd.getpwuid(os.getuid()).pw_dir)
    except KeyError:
        return None


def _read_settings(address: Address) -> dict[str, list[str]]:
    # Only OpenSSH itself knows all of Include, Match and their like.
    argv = [find_openssh(), "-G"]
    # It looks in the account's home, whatever HOME says. With -F it skips the system's file.
    if Path.home() != _account_home() and (config := Path.home() / ".ssh" / "config").is_file():
        argv += ["-F", str(config)]
    if address.port:
        argv += ["-p", str(address.port)]
    if address.user:
        argv += ["-l", address.user]
    done = subprocess.run(
        [*argv, "--", address.host], stdin=subprocess.DEVNULL, capture_output=True, text=True
    )
    if done.returncode:
        raise BadInput(f"OpenSSH cannot read its settings for {address}: {done.stderr.strip()}")
    settings: dict[str, list[str]] = {}
    for key, _, value in (line.partition(" ") for line in done.stdout.splitlines()):
        settings.setdefault(key, []).append(value)
    return settings
