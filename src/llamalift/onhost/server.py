"""Starting and stopping the server. Its key, log and settings lie under server/."""

import json
import re
import socket
from contextlib import suppress
from pathlib import Path
from typing import Any

from llamalift.files import fingerprint, read_json, write_whole
from llamalift.onhost import docker, engine, process, units
from llamalift.onhost.shell import capture, read_text
from llamalift.onhost.wire import HostError


def log_path(root: Path) -> Path:
    return root / "server" / "log"


def bindings_path(root: Path) -> Path:
    return root / "server" / "bindings.json"


def main_pid(root: Path) -> int | None:
    return units.main_pid(root) or process.main_pid(root)


def settings(root: Path) -> dict[str, Any]:
    return read_json(root / "server" / "settings.json")


def saved_key(root: Path) -> str | None:
    match = re.search(r'LLAMA_API_KEY="(.+)"', read_text(root / "server" / "environment"))
    return match[1] if match else None


def stamp(wanted: dict[str, Any], key: str) -> str:
    """Changes with anything that takes a restart to apply."""
    program = [] if wanted["engine"]["kind"] == "image" else [wanted["engine"]["path"]]
    paths = [Path(path) for path in [*program, *wanted["files"]]]
    changed = [path.exists() and path.stat().st_mtime_ns for path in paths]
    return fingerprint([wanted["argv"], wanted["bindings"], wanted["port"], key, changed])


def ensure(
    root: Path,
    arguments: list[str],
    bindings: dict[str, Any] | None,
    files: list[str],
    port: int,
    key: str,
    unit_user: str | None,
) -> bool:
    """Have the server run, or with port 0 only save its settings. Returns whether it started."""
    chosen = engine.chosen(root)
    words = ["serve", str(bindings_path(root))] if bindings else arguments
    argv = engine.command(root, chosen, words, files, port)
    wanted: dict[str, Any] = {
        "engine": chosen,
        "argv": argv,
        "bindings": bindings,
        "files": files,
        "port": port,
    }
    wanted["stamp"] = stamp(wanted, key)
    running = main_pid(root) and settings(root).get("stamp") == wanted["stamp"]
    if not running:
        stop(root)
        if port and not is_free(port):
            raise HostError(
                f"Another program listens on port {port}. Stop it, or set server.port in the "
                "stack file."
            )
    write_whole(root / "server" / "settings.json", json.dumps(wanted))
    if bindings:
        write_whole(bindings_path(root), json.dumps(bindings))
    if port and not running:
        _start(root, chosen, argv, files, key, unit_user)
    return not running


def stop(root: Path) -> None:
    units.remove(root)
    last = settings(root)
    if last and last["engine"]["kind"] == "image":
        # A client that is killed leaves its container running.
        removal = docker.removal(root, last["engine"])
        capture([*docker.sudo_for(last["engine"]), *removal])
    process.stop(root)
    if last:
        write_whole(root / "server" / "settings.json", json.dumps({**last, "stamp": None}))


def is_free(port: int) -> bool:
    with socket.socket() as probe, suppress(OSError):
        probe.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        probe.bind(("127.0.0.1", port))
        return True
    return False


def _start(
    root: Path, chosen: engine.Engine, argv: list[str], files: list[str], key: str, user: str | None
) -> None:
    env = {**engine.environment(chosen), "LLAMA_API_KEY": key}
    variables, log = root / "server" / "environment", log_path(root)
    write_whole(variables, "".join(f"{n}={json.dumps(v)}\n" for n, v in env.items()), 0o600)
    # A container drops its privileges itself.
    image = chosen["kind"] == "image"
    if not user:
        process.start(root, argv, None if image else [*files, str(root)], log, env)
    elif image:
        units.start(root, argv, log, variables, units.containerised(docker.removal(root, chosen)))
    else:
        units.start(root, argv, log, variables, units.unprivileged(user, argv[0]))
