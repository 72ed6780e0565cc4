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


def openssh(program: str = "ssh") -> str:
    found = shutil.which(program)
    if found is None:
        raise LlamaliftError(f"This needs OpenSSH's {program}. Install the openssh-client package.")
    return found


def parse_login(text: str) -> Address:
    match = re.fullmatch(r"(?:ssh://)?(?:(.+)@)?(?:\[(.+)\]|([^:]+))(?::(\d+))?", text)
    if not match:
        raise BadInput(f"{text} is not [USER@]HOST[:PORT]. Check ProxyJump in ~/.ssh/config.")
    return Address(host=match[2] or match[3], user=match[1], port=match[4] and int(match[4]))


def find_route(address: Address, via: tuple[Hop, ...] = (), depth: int = 0) -> tuple[Hop, ...]:
    """The jump hosts, then the host itself."""
    if depth > _MAX_HOPS:
        raise BadInput(f"ProxyJump in ~/.ssh/config goes round in a loop at {address.host}.")
    settings = _settings(address)

    def first(key: str) -> str | None:
        value = settings.get(key, ["none"])[0]
        return None if value == "none" else value

    if not via and (jumps := first("proxyjump")):
        for jump in jumps.split(","):
            via = find_route(parse_login(jump), via, depth + 1)
    host, port, user = settings["hostname"][0], int(settings["port"][0]), settings["user"][0]
    tokens = {"h": host, "p": port, "r": user, "n": address.host, "d": Path.home(), "%": "%"}

    def expand(text: str) -> str:
        return os.path.expanduser(re.sub(r"%(.)", lambda m: str(tokens.get(m[1], m[0])), text))

    keys = [address.key_file] if address.key_file else map(expand, settings.get("identityfile", []))
    agent = first("identityagent") if "identityagent" in settings else "SSH_AUTH_SOCK"
    if agent and re.fullmatch(r"SSH_AUTH_SOCK|\$\w+", agent):
        agent = os.environ.get(agent.lstrip("$"))
    identities_only = first("identitiesonly") in ("true", "yes")
    # OpenSSH prints these on one line without quotes, although a name may hold a space.
    lists = (first("userknownhostsfile") or "", first("globalknownhostsfile") or "")
    known = [path for paths in lists for path in re.split(r" (?=[/~%])", paths) if path]
    command = None if via else first("proxycommand")
    hop = Hop(
        host=host,
        port=port,
        user=user,
        # One private address can be different machines behind different jump hosts.
        pin="+".join([*(hop.pin for hop in via[-1:]), f"{host}_{port}"]).lower(),
        key_files=tuple(filter(None, map(_key_file, keys))),
        agent=agent and expand(agent),
        proxy_command=command and expand(command),
        known_as=first("hostkeyalias") or (host if port == 22 else f"[{host}]:{port}"),
        known_files=tuple({*map(expand, known), str(Path.home() / ".ssh" / "known_hosts")}),
        strict=first("stricthostkeychecking") in ("true", "yes"),
        identities_only=identities_only,
    )
    return (*via, hop)


def render_config(route: tuple[Hop, ...], pins: Path, timeout: float, config: Path) -> str:
    """Return the text of the file `config`, in which `llamalift` is the host, held to the pins."""
    lines = []
    for index, hop in enumerate(route):
        name = "llamalift" if hop is route[-1] else f"hop{index}"
        lines += [f"Host {name}", *_hop(hop)]
        if index:
            lines.append(_jump_through(index - 1, config))
    return "\n".join([*lines, "Host *", *_strictness(pins, timeout), "LogLevel ERROR", ""])


def render_entry(route: tuple[Hop, ...], pins: Path, timeout: float, config: Path) -> str:
    """The same with no Host line, for a block of the user's. `config` holds the jump hosts."""
    # Today's agent socket is gone after the next login.
    usual = route[-1].agent and route[-1].agent == os.environ.get("SSH_AUTH_SOCK")
    own = [line for line in _hop(route[-1]) if not (usual and line.startswith("IdentityAgent"))]
    lines = [*own, *_strictness(pins, timeout)]
    if len(route) > 1:
        lines.append(_jump_through(len(route) - 2, config))
    return "\n".join([*lines, ""])


def _jump_through(index: int, config: Path) -> str:
    # Not ProxyJump: OpenSSH makes a shell command of that, and leaves the path of -F unquoted.
    ssh = shlex.join([openssh(), "-F", str(config)]).replace("%", "%%")
    return f"ProxyCommand {ssh} -W '[%h]:%p' hop{index}"


def _key_file(path: str) -> str | None:
    """Return the file of a key. Its public half is enough to name a key in the agent."""
    return next(filter(os.path.isfile, (path, f"{path}.pub")), None)


def _hop(hop: Hop) -> list[str]:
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


def _settings(address: Address) -> dict[str, list[str]]:
    # Only OpenSSH itself knows all of Include, Match and their like.
    argv = [openssh(), "-G"]
    # It looks in the account's home, whatever HOME says. With -F it skips the system's file.
    if Path.home() != _account_home() and (config := Path.home() / ".ssh" / "config").is_file():
        argv += ["-F", str(config)]
    argv += ["-p", str(address.port)] if address.port else []
    argv += ["-l", address.user] if address.user else []
    done = subprocess.run(
        [*argv, "--", address.host], stdin=subprocess.DEVNULL, capture_output=True, text=True
    )
    if done.returncode:
        raise BadInput(f"OpenSSH cannot read its settings for {address}: {done.stderr.strip()}")
    settings: dict[str, list[str]] = {}
    for key, _, value in (line.partition(" ") for line in done.stdout.splitlines()):
        settings.setdefault(key, []).append(value)
    return settings
