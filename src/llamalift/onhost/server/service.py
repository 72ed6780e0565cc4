"""The server as a service: whom it runs as, and what it may touch."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

from llamalift.onhost.install import ptx_cache
from llamalift.onhost.runtime.wire import HostError
from llamalift.onhost.server import monitor
from llamalift.onhost.server.settings import ServerSettings, save_environment
from llamalift.onhost.system import gpus
from llamalift.onhost.system.paths import Paths
from llamalift.onhost.system.supervisor.choice import choose_supervisor
from llamalift.onhost.system.supervisor.service import Service, UnitExtras
from llamalift.onhost.system.supervisor.systemd import quote, quote_command

_AFTER = ("network.target", "docker.service", "nvidia-persistenced.service")


def start_service(root: Path, settings: ServerSettings, variables: dict[str, str]) -> None:
    """Save the server's variables, and start its monitor under the supervisor that it asks for."""
    user = settings["unit_user"]
    if _needs_cache(settings):
        variables = {**variables, **ptx_cache.variables(_make_cache(root, user))}
    save_environment(root, variables)
    supervisor = choose_supervisor(Paths(root).server_service, as_unit=bool(user))
    supervisor.restart(describe_service(root, settings, variables))


def describe_service(root: Path, settings: ServerSettings, variables: dict[str, str]) -> Service:
    """Return the service that runs the server without privileges, as far as the host allows."""
    paths = Paths(root)
    service = Service(
        f"llama.cpp server for llamalift ({root.name})",
        monitor.build_command(root),
        environment=variables,
        environment_file=paths.environment,
        log=paths.log,
        stop_seconds=15,
    )
    if not (login := settings["unit_user"]):
        argv = monitor.build_command(root, restart=True, as_nobody=_can_be_nobody(root, settings))
        return service._replace(argv=argv, restarts_itself=True)
    if settings["removal"]:
        # Each start makes a new container, with its GPUs anew. It drops its privileges itself.
        removal = quote_command(settings["removal"])
        lines = [f"ExecStartPre=-{removal}", f"ExecStopPost=-{removal}"]
        return service._replace(unit=UnitExtras(_AFTER, lines))
    return service._replace(
        user=None if login == "root" else login,
        unit=UnitExtras(_AFTER, _render_sandbox(root, settings)),
    )


def require_unprivileged(root: Path, settings: ServerSettings) -> None:
    """Refuse to run the server as root in a rented container, where root has the guard's key."""
    if not (settings["engine"].get("in_container") and _would_be_root(settings)):
        return
    if obstacle := _find_obstacle_to_nobody(root, settings):
        raise HostError(
            f"The server does not run as root in a container, and {obstacle}.",
            remedy="Let every user read the engine and the models, and keep them out of /root.",
        )


def remove_cache(root: Path) -> None:
    """Delete the folder that systemd made for a dynamic user."""
    link = Paths(root).dynamic_user_cache
    if os.geteuid() == 0 and link.is_symlink():
        shutil.rmtree(link.resolve(), ignore_errors=True)
        link.unlink()


def _needs_cache(settings: ServerSettings) -> bool:
    """Return whether the driver needs a folder to write in. A container has one as a mount."""
    return settings["engine"]["backend"] == "cuda" and not settings["removal"]


def _make_cache(root: Path, unit_user: str | None) -> Path:
    if unit_user == "root":
        # A dynamic user's number can change, and systemd hands this folder on.
        return Paths(root).dynamic_user_cache
    return ptx_cache.make_folder(root, os.geteuid() if unit_user else monitor.NOBODY["user"])


def _can_be_nobody(root: Path, settings: ServerSettings) -> bool:
    """Return whether root can run the server as `nobody`, who must be able to read its files."""
    return _would_be_root(settings) and not _find_obstacle_to_nobody(root, settings)


def _would_be_root(settings: ServerSettings) -> bool:
    # A unit and Docker's container drop their privileges themselves.
    return os.geteuid() == 0 and not (settings["unit_user"] or settings["removal"])


def _find_obstacle_to_nobody(root: Path, settings: ServerSettings) -> str | None:
    try:
        for path in [settings["argv"][0], *settings["files"], str(root)]:
            if subprocess.call(["test", "-r", path], **monitor.NOBODY):
                return f"the user nobody cannot read {path}"
    except OSError as error:
        return f"the host does not let it be the user nobody ({error.strerror})"
    return None


def _render_sandbox(root: Path, settings: ServerSettings) -> list[str]:
    """Return the unit's lines for a server that is a program of the host."""
    is_dynamic = settings["unit_user"] == "root"
    if is_dynamic:
        lines = ["DynamicUser=yes", "ProtectHome=tmpfs"]
        lines += _show_to_dynamic_user([settings["argv"][0], sys.executable])
        # A login user has the GPU's groups already.
        groups = sorted({path.stat().st_gid for path in gpus.list_device_files()} - {0})
        lines += [f"SupplementaryGroups={group}" for group in groups]
    else:
        lines = ["ProtectHome=read-only"]
    lines += [
        "NoNewPrivileges=yes",
        "ProtectSystem=strict",
        # CUDA would load this module through a setuid helper, which NoNewPrivileges forbids.
        "ExecStartPre=-+/usr/bin/nvidia-modprobe -u -c 0",
    ]
    if _needs_cache(settings):
        cache = _make_cache(root, settings["unit_user"])
        if is_dynamic:
            lines.append(f"CacheDirectory={cache.name}")
        else:
            lines.append(f"ReadWritePaths={quote(str(cache))}")
    return lines


def _show_to_dynamic_user(programs: list[str]) -> list[str]:
    """Return the lines that open the homes which hold an existing engine or Python."""
    folders = set()
    for path in [*programs, *map(os.path.realpath, programs)]:
        parts = Path(path).parts
        if depth := {"root": 3, "home": 4}.get(parts[1]):
            folders.add(str(Path(*parts[:depth])))
    return [f"BindReadOnlyPaths={quote(folder)}" for folder in sorted(folders)]
