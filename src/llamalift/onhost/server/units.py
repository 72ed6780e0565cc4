"""The server as a systemd unit."""

import os
import shutil
from pathlib import Path

from llamalift.onhost.install import ptx_cache
from llamalift.onhost.system import gpus, systemd


def _unit(root: Path) -> Path:
    return Path("/etc/systemd/system") / f"llamalift-{root.name}.service"


def main_pid(root: Path) -> int | None:
    return systemd.main_pid(_unit(root)) if _unit(root).exists() else None


def is_stopping(root: Path) -> bool:
    """Return whether systemd has told the server to end, which it may take long to do."""
    return _unit(root).exists() and systemd.find_fault(_unit(root)) == systemd.STOPPING


def start(root: Path, argv: list[str], log: Path, variables: Path, settings: list[str]) -> None:
    systemd.restart(_unit(root), _render(root, argv, log, variables, settings))


def remove(root: Path) -> None:
    systemd.remove(_unit(root))


def unprivileged(user: str, programs: list[str]) -> list[str]:
    """The settings for a server that is a program of the host."""
    if user == "root":
        # A login user has the GPU's groups already.
        groups = sorted({path.stat().st_gid for path in gpus.device_files()} - {0})
        identity = ["DynamicUser=yes", "ProtectHome=tmpfs", *_show_to_dynamic_user(programs)]
        identity += [f"SupplementaryGroups={group}" for group in groups]
    else:
        identity = [f"User={_literal(user)}", "ProtectHome=read-only"]
    return [
        *identity,
        "NoNewPrivileges=yes",
        "ProtectSystem=strict",
        # CUDA would load this module through a setuid helper, which NoNewPrivileges forbids.
        "ExecStartPre=-+/usr/bin/nvidia-modprobe -u -c 0",
    ]


def writable_cache(root: Path, user: str) -> tuple[Path, str]:
    """Return a folder for the driver's cache, and the setting that lets the server write in it."""
    if user == "root":
        # A dynamic user's number can change, and systemd hands this folder on.
        return Path("/var/cache", _unit(root).stem), f"CacheDirectory={_unit(root).stem}"
    folder = ptx_cache.make_folder(root, os.geteuid())
    return folder, f"ReadWritePaths={_quote(str(folder))}"


def remove_cache(root: Path) -> None:
    """Delete the folder that systemd made for a dynamic user."""
    link = Path("/var/cache", _unit(root).stem)
    if os.geteuid() == 0 and link.is_symlink():
        shutil.rmtree(link.resolve(), ignore_errors=True)
        link.unlink()


def containerised(removal: list[str]) -> list[str]:
    """The settings for Docker's client. Each start makes a new container, with its GPUs anew."""
    return [f"ExecStartPre=-{command_line(removal)}", f"ExecStopPost=-{command_line(removal)}"]


def _render(root: Path, argv: list[str], log: Path, variables: Path, settings: list[str]) -> str:
    rotate = ["/bin/mv", "-f", str(log), f"{log}.previous"]
    lines = [
        "[Unit]",
        f"Description=llama.cpp server for llamalift ({root.name})",
        "After=network.target docker.service nvidia-persistenced.service",
        "StartLimitIntervalSec=0",
        "[Service]",
        *settings,
        f"EnvironmentFile={_literal(str(variables))}",
        f"ExecStartPre=-+{command_line(rotate)}",
        f"ExecStart={command_line(argv)}",
        f"StandardOutput=append:{_literal(str(log))}",
        "Restart=always",
        "RestartSec=5",
        "TimeoutStopSec=15",
        "[Install]",
        "WantedBy=multi-user.target",
    ]
    return "\n".join(lines) + "\n"


def _show_to_dynamic_user(programs: list[str]) -> list[str]:
    """Homes are hidden from the server, but for the folders of an existing engine and Python."""
    folders = set()
    for path in [*programs, *map(os.path.realpath, programs)]:
        parts = Path(path).parts
        if depth := {"root": 3, "home": 4}.get(parts[1]):
            folders.add(str(Path(*parts[:depth])))
    return [f"BindReadOnlyPaths={_quote(folder)}" for folder in sorted(folders)]


def _literal(text: str) -> str:
    return text.replace("%", "%%")


def _quote(text: str) -> str:
    escaped = _literal(text).replace("\\", "\\\\").replace('"', '\\"').replace("\n", "\\n")
    return f'"{escaped}"'


def command_line(argv: list[str]) -> str:
    # systemd expands variables in the arguments, and not in the program's path.
    return " ".join([_quote(argv[0]), *(_quote(word.replace("$", "$$")) for word in argv[1:])])
