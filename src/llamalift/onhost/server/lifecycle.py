"""Starting and stopping the server. Its key, log and settings lie under server/."""

import json
import os
import re
import socket
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TypedDict

from llamalift.debug import suppress
from llamalift.files import fingerprint, locked, read_json, write_whole
from llamalift.onhost.install import docker, engine, ptx_cache
from llamalift.onhost.runtime.wire import HostError, send
from llamalift.onhost.server import autostart, gateway, hangs, strays, units
from llamalift.onhost.server import monitor as sentry
from llamalift.onhost.server.api import address_in
from llamalift.onhost.server.drain import drain
from llamalift.onhost.system import detached, open_files, processes
from llamalift.onhost.system.shell import capture, read_text

Settings = dict[str, Any]


class Started(TypedDict):
    started: bool
    notes: list[str]
    """What became of the server before it, and of its requests."""


def log_path(root: Path) -> Path:
    return root / "server" / "log"


def bindings_path(root: Path) -> Path:
    return root / "server" / "bindings.json"


def last_good_path(root: Path) -> Path:
    return root / "server" / "good.json"


def main_pid(root: Path) -> int | None:
    """The sentry's."""
    return units.main_pid(root) or detached.main_pid(root)


def engine_pid(root: Path) -> int | None:
    """The server's own, or that of Docker's client."""
    return min(processes.children(main_pid(root)), default=None)


def settings(root: Path) -> Settings:
    return read_json(root / "server" / "settings.json")


def saved_key(root: Path) -> str | None:
    return saved_environment(root).get("LLAMA_API_KEY")


def saved_environment(root: Path) -> dict[str, str]:
    pairs = re.findall(r'(?m)^(\w+)=(".*")$', read_text(root / "server" / "environment"))
    return {name: json.loads(value) for name, value in pairs}


def stamp(wanted: Settings, key: str) -> str:
    """Changes with anything that takes a restart to apply."""
    program = [] if wanted["engine"]["kind"] == "image" else [wanted["engine"]["path"]]
    paths = [Path(path) for path in [*program, *wanted["files"]]]
    changed = [path.exists() and path.stat().st_mtime_ns for path in paths]
    # `ensure` raises that limit for a server that runs.
    argv = [word for word in wanted["argv"] if word != docker.OPEN_FILES]
    return fingerprint([argv, wanted["bindings"], wanted["port"], key, changed])


def ensure(
    root: Path,
    arguments: list[str],
    texts: dict[str, str],
    reads: list[str],
    key: str,
    drain_timeout: float,
    **wanted: Any,
) -> Started:
    """Have the server run, or with port 0 only save its settings.

    `texts` are files that the arguments name, and `reads` what those name in turn. `wanted` has
    `host`, `port`, `files`, `models`, `router`, `bindings`, `unit_user`, `load_timeout` and `plan`.
    """
    for path, text in texts.items():
        if not Path(path).exists():
            write_whole(Path(path), text)
    chosen, port = engine.chosen(root), wanted["port"]
    words = ["serve", str(bindings_path(root))] if wanted["bindings"] else arguments
    mounts = [*wanted["files"], *filter(os.path.exists, reads)]
    wanted["argv"] = engine.command(root, chosen, words, mounts, port)
    wanted["engine"], wanted["texts"] = chosen, list(texts)
    # A client that is killed leaves its container running.
    wanted["removal"] = chosen["kind"] == "image" and docker.removal(root, chosen)
    wanted["stamp"] = stamp(wanted, key)
    with taking_turns(root):
        last, monitor, notes = settings(root), watch(root, drain_timeout), []
        if last.get("stamp") == wanted["stamp"]:
            if not (fault := find_fault(root, monitor)):
                _save(root, wanted)
                if pid := engine_pid(root):
                    open_files.raise_limit_of(pid)
                return {"started": False, "notes": []}
            if main_pid(root):
                notes.append(f"restarted it, since {fault}")
        if not last:
            # The stack's folder may have been deleted from under its server.
            halt(root)
            strays.end(root)
        if port != last.get("port"):
            _require_free(wanted)
        outcome = finish_requests(root, monitor, drain_timeout)
        if outcome.startswith("warning: "):
            # At once, since the start that follows may fail or be interrupted.
            send(progress={"text": outcome, "lasting": True})
        elif outcome:
            notes.append(outcome)
        # The router would also offer whatever lies in the user's cache of Hub downloads.
        env = {"LLAMA_API_KEY": key, "LLAMA_CACHE": str(root / "server" / "no-cache")}
        launch(root, wanted, {**engine.environment(chosen), **env})
    return {"started": True, "notes": notes}


@contextmanager
def taking_turns(root: Path) -> Iterator[None]:
    """Keep other changes out. A call whose connection broke may still be waiting for requests."""
    if not (root / "server").exists():
        yield
        return
    with locked(root / "server" / "turn"):
        yield


def watch(root: Path, drain_timeout: float = 0) -> hangs.Monitor | None:
    """Return a monitor of the server, if one runs."""
    pid, last = main_pid(root), settings(root)
    if not (pid and last.get("port")):
        return None
    return hangs.Monitor(root, last, pid, saved_key(root), drain_timeout)


def find_fault(root: Path, monitor: hangs.Monitor | None, *, patient: bool = True) -> str | None:
    """Return why the server must be started anew even if its settings stay, if it must."""
    if not (monitor and engine_pid(root)):
        return "the server or its parent process had ended"
    if units.is_stopping(root):
        return "the server was stopping"
    if not log_path(root).exists():
        return "the server's log was gone"
    condition = monitor.examine(patient=patient)
    # A proven server that loads may be failing over and over, which a wait would not show.
    reloading = condition.state == "loading" and sentry.proven_path(root).exists()
    return condition.reason if reloading or condition.state == "hung" else None


def finish_requests(root: Path, monitor: hangs.Monitor | None, timeout: float) -> str:
    """Wait for the requests of any server that runs. Returns what to tell the user."""
    if not monitor:
        return ""
    before = settings(root)
    outcome = drain(monitor, before["port"], timeout)
    if settings(root).get("stamp") != before.get("stamp"):
        raise HostError("The server was taken down while its requests were finishing.")
    return outcome


def launch(root: Path, wanted: Settings, env: dict[str, str], proven: str | None = None) -> None:
    """Put this server in the place of any that runs. `proven` is what its sentry holds it to."""
    halt(root)
    _require_free(wanted)
    _save(root, wanted)
    if proven:
        write_whole(sentry.proven_path(root), proven)
    if not wanted["port"]:
        return
    variables, log = root / "server" / "environment", log_path(root)
    program, user, removal = wanted["argv"][0], wanted["unit_user"], wanted["removal"]
    cache_settings = []
    # A container has its cache as a mount.
    if wanted["engine"]["backend"] == "cuda" and not removal:
        if user:
            cache, setting = units.writable_cache(root, user)
            cache_settings.append(setting)
        else:
            cache = ptx_cache.make_folder(root, sentry.NOBODY["user"])
        env = {**env, **ptx_cache.variables(cache)}
    write_whole(variables, "".join(f"{n}={json.dumps(v)}\n" for n, v in env.items()), 0o600)
    # A container drops its privileges itself.
    if not user:
        detached.start(root, None if removal else [program, *wanted["files"], str(root)], log, env)
        return
    programs = [program, sys.executable]
    how = units.containerised(removal) if removal else units.unprivileged(user, programs)
    units.start(root, sentry.command(root), log, variables, [*how, *cache_settings])


def halt(root: Path) -> None:
    with suppress(OSError):
        sentry.proven_path(root).unlink()
    # First, so that a change that waits for requests does not take their end for its turn.
    if last := settings(root):
        with suppress(OSError):  # a full disk must not keep it running
            write_whole(root / "server" / "settings.json", json.dumps({**last, "stamp": None}))
    units.remove(root)
    if last.get("removal"):
        capture([*docker.sudo_for(last["engine"]), *last["removal"]])
    detached.stop(root)


def stop(root: Path) -> None:
    """End the server at once, with its gateway and what would start either again."""
    with suppress(OSError):
        last_good_path(root).unlink()
    gateway.remove(root)
    autostart.remove(root)
    halt(root)
    units.remove_cache(root)


def is_free(port: int, address: str = "127.0.0.1") -> bool:
    with socket.socket() as probe, suppress(OSError):
        probe.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        probe.bind((address, port))
        return True
    return False


def _require_free(wanted: Settings) -> None:
    if (port := wanted["port"]) and not is_free(port, address_in(wanted)):
        raise HostError(
            f"Another program listens on port {port}. Stop it, or set server.port in the "
            "stack file."
        )


def _save(root: Path, wanted: Settings) -> None:
    write_whole(root / "server" / "settings.json", json.dumps({"format": 1, **wanted}))
    if wanted["bindings"]:
        write_whole(bindings_path(root), json.dumps(wanted["bindings"]))
