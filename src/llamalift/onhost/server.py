"""Starting and stopping the server. Its key, log and settings lie under server/."""

import json
import os
import re
import socket
from contextlib import suppress
from pathlib import Path
from typing import Any

from llamalift.files import fingerprint, read_json, write_whole
from llamalift.onhost import process, units
from llamalift.onhost.wire import HostError

# All else stays out: on `local` the environment holds the user's cloud keys.
_INHERITED = ("CUDA_VISIBLE_DEVICES", "CUDA_DEVICE_ORDER", "LD_LIBRARY_PATH")


def log_path(root: Path) -> Path:
    return root / "server" / "log"


def server_environment() -> dict[str, str]:
    inherited = {name: os.environ[name] for name in _INHERITED if name in os.environ}
    return {"PATH": "/usr/local/bin:/usr/bin:/bin", "LC_ALL": "C", **inherited}


def main_pid(root: Path) -> int | None:
    return units.main_pid(root) or process.main_pid(root)


def settings(root: Path) -> dict[str, Any]:
    return read_json(root / "server" / "settings.json")


def saved_key(root: Path) -> str | None:
    path = root / "server" / "environment"
    match = re.search(r'LLAMA_API_KEY="(.+)"', path.read_text()) if path.exists() else None
    return match[1] if match else None


def stamp(argv: list[str], files: list[str], key: str) -> str:
    """Changes with anything that takes a restart to apply."""
    paths = [Path(path) for path in [argv[0], *files]]
    return fingerprint([argv, key, [path.exists() and path.stat().st_mtime_ns for path in paths]])


def ensure(
    root: Path, argv: list[str], files: list[str], port: int, key: str, unit_user: str | None
) -> bool:
    """Have the server run with these arguments. Returns whether that took a start."""
    wanted = {"argv": argv, "files": files, "port": port, "stamp": stamp(argv, files, key)}
    if main_pid(root) and settings(root) == wanted:
        return False
    stop(root)
    if not is_free(port):
        raise HostError(
            f"Another program listens on port {port}. Stop it, or set server.port in the "
            "stack file."
        )
    env = {**server_environment(), "LLAMA_API_KEY": key}
    variables = root / "server" / "environment"
    write_whole(variables, "".join(f"{n}={json.dumps(v)}\n" for n, v in env.items()), 0o600)
    write_whole(root / "server" / "settings.json", json.dumps(wanted))
    if unit_user:
        units.start(root, argv, unit_user, log_path(root), variables)
    else:
        process.start(root, argv, files, log_path(root), env)
    return True


def stop(root: Path) -> None:
    units.remove(root)
    process.stop(root)


def is_free(port: int) -> bool:
    with socket.socket() as probe, suppress(OSError):
        probe.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        probe.bind(("127.0.0.1", port))
        return True
    return False
