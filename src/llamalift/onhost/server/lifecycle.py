"""Starting and stopping the server."""

import json
import os
import socket
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TypedDict

from llamalift.debug import hide, suppress
from llamalift.files import fingerprint, locked, read_json, write_whole
from llamalift.onhost.install import docker, engine
from llamalift.onhost.runtime.calls import call
from llamalift.onhost.runtime.wire import HostError, send
from llamalift.onhost.server import autostart, service, strays
from llamalift.onhost.server.drain import NO_REQUESTS, Drained, drain_requests
from llamalift.onhost.server.gateway.control import remove_gateway
from llamalift.onhost.server.hangs import HangDetector
from llamalift.onhost.server.settings import (
    KEY_VARIABLE,
    ServerRequest,
    ServerSettings,
    address_in,
    find_settings,
    find_stamp,
    make_stamp,
    read_key,
    save_settings,
)
from llamalift.onhost.system import open_files, processes
from llamalift.onhost.system.paths import Paths
from llamalift.onhost.system.shell import capture
from llamalift.onhost.system.supervisor.choice import find_supervisor
from llamalift.onhost.system.supervisor.detached import Detached
from llamalift.onhost.system.supervisor.service import STOPPING
from llamalift.onhost.system.supervisor.systemd import Systemd


class Started(TypedDict):
    """What it took to have the server run."""

    started: bool
    notes: list[str]
    """What became of the server before it, and of its requests. A warning is sent as progress."""


@call(counts_as_use=True)
def ensure_server(root: Path, request: ServerRequest) -> Started:
    """Have the server run as requested. One that does so already, and is well, is left alone."""
    for path, text in request["texts"].items():
        if not Path(path).exists():
            write_whole(Path(path), text)
    wanted = _settle(root, request)
    service.require_unprivileged(root, wanted)
    notes = []
    with lock_changes(root):
        if _is_on_standby(root, request):
            _require_free_port(wanted)
            save_settings(root, wanted)
            Paths(root).standby.unlink()
            return {"started": True, "notes": []}
        last = find_settings(root)
        detector = watch_server(root, request["drain_timeout"])
        if last and last["stamp"] == wanted["stamp"]:
            if not (fault := find_fault(root, detector)):
                save_settings(root, wanted)
                if pid := find_engine_pid(root):
                    open_files.raise_limit_of(pid)
                return {"started": False, "notes": []}
            if find_monitor_pid(root):
                notes.append(f"restarted it, since {fault}")
        if not last:
            # The stack's folder may have been deleted from under its server.
            halt_server(root)
            strays.end_processes(root)
        if not last or last["port"] != wanted["port"]:
            _require_free_port(wanted)
        drained = finish_requests(root, detector, request["drain_timeout"])
        if drained.has_cut:
            # At once, since the start that follows may fail or be interrupted.
            send(progress={"text": drained.text, "lasting": True})
        elif drained.text:
            notes.append(drained.text)
        launch_server(root, wanted, _build_variables(root, wanted, request["key"]))
    return {"started": True, "notes": notes}


@call
def start_on_standby(root: Path, request: ServerRequest) -> bool:
    """Start a first server's unit before its models are there, and return whether it did.

    The unit waits until `ensure_server` gets the same request. No settings are saved until then, so
    for all other code the host has no server.
    """
    paths = Paths(root)
    with lock_changes(root):
        if find_settings(root):
            return False
        halt_server(root)
        strays.end_processes(root)
        early = _settle(root, {**request, "files": []})
        early["stamp"] = _digest_request(root, request)
        save_settings(root, early, paths.standby)
        service.start_service(root, early, _build_variables(root, early, request["key"]))
    return True


def _is_on_standby(root: Path, request: ServerRequest) -> bool:
    """Return whether a service waits for just this request."""
    awaited = read_json(Paths(root).standby).get("stamp")
    return awaited == _digest_request(root, request) and bool(find_monitor_pid(root))


def _digest_request(root: Path, request: ServerRequest) -> str:
    return fingerprint([request, engine.read_chosen(root)])


def _build_variables(root: Path, settings: ServerSettings, key: str) -> dict[str, str]:
    return {
        **engine.build_environment(settings["engine"]),
        KEY_VARIABLE: key,
        # The router would also offer whatever lies in the user's cache of Hub downloads.
        "LLAMA_CACHE": str(Paths(root).no_cache),
    }


@call
def will_restart(root: Path, request: ServerRequest) -> bool:
    """Return whether `ensure_server` would start a server anew, other than one that has failed."""
    return find_stamp(root) != _settle(root, request)["stamp"] or not Paths(root).log.exists()


@call(counts_as_use=True)
def await_requests(root: Path, timeout: float) -> str:
    """Wait for the server's requests before its machine goes, and say what became of them."""
    return finish_requests(root, watch_server(root, timeout), timeout).text


def _settle(root: Path, request: ServerRequest) -> ServerSettings:
    """Return the settings that the request comes to with the engine that was chosen."""
    chosen = engine.read_chosen(root)
    assert chosen, "the caller has had the engine described"
    words = ["serve", str(Paths(root).bindings)] if request["bindings"] else request["arguments"]
    mounts = [*request["files"], *filter(os.path.exists, request["reads"])]
    sent = [path for path in request["reads"] if Paths(root).texts in Path(path).parents]
    settings: ServerSettings = {
        "host": request["host"],
        "port": request["port"],
        "files": request["files"],
        "models": request["models"],
        "router": request["router"],
        "slots": request["slots"],
        "bindings": request["bindings"],
        "unit_user": request["unit_user"],
        "load_timeout": request["load_timeout"],
        "plan": request["plan"],
        "argv": engine.build_command(root, chosen, words, mounts, request["port"]),
        "engine": chosen,
        "texts": [*request["texts"], *sent],
        "removal": docker.build_removal(root, chosen) if chosen["kind"] == "image" else False,
        "stamp": None,
    }
    settings["stamp"] = make_stamp(settings, hide(request["key"]))
    return settings


def find_monitor_pid(root: Path) -> int | None:
    """Return the process id of the server's parent, if the service runs."""
    return find_supervisor(Paths(root).server_service).find_pid()


def find_engine_pid(root: Path) -> int | None:
    """Return the server's own process id, or that of Docker's client."""
    return min(processes.list_children(find_monitor_pid(root)), default=None)


def is_stopping(root: Path) -> bool:
    """Return whether the server has been told to end, which it may take long to do."""
    return find_supervisor(Paths(root).server_service).find_fault() == STOPPING


@contextmanager
def lock_changes(root: Path) -> Iterator[None]:
    """Keep other changes out. A call whose connection broke may still be waiting for requests."""
    paths = Paths(root)
    if not paths.server.exists():
        yield
        return
    with locked(paths.change_lock):
        yield


def watch_server(root: Path, drain_timeout: float = 0) -> HangDetector | None:
    """Begin to watch the server, if one runs."""
    pid = find_monitor_pid(root)
    last = find_settings(root)
    if not (pid and last and last["port"]):
        return None
    return HangDetector(root, last, pid, read_key(root), drain_timeout)


def find_fault(root: Path, detector: HangDetector | None, *, patient: bool = True) -> str | None:
    """Return why the server must be started anew even if its settings stay, if it must."""
    paths = Paths(root)
    if not (detector and find_engine_pid(root)):
        return "the server or its parent process had ended"
    if is_stopping(root):
        return "the server was stopping"
    if not paths.log.exists():
        return "the server's log was gone"
    condition = detector.examine(patient=patient)
    # A proven server that loads may be failing over and over, which a wait would not show.
    reloading = condition.state == "loading" and paths.proven.exists()
    return condition.reason if reloading or condition.state == "hung" else None


def finish_requests(root: Path, detector: HangDetector | None, timeout: float) -> Drained:
    """Wait for the requests of any server that runs."""
    if not detector:
        return NO_REQUESTS
    before = find_stamp(root)
    drained = drain_requests(detector, timeout)
    if find_stamp(root) != before:
        raise HostError("The server was taken down while its requests were finishing.")
    return drained


def launch_server(
    root: Path, wanted: ServerSettings, variables: dict[str, str], proven: str | None = None
) -> None:
    """Put this server in the place of any that runs. `proven` is what its monitor holds it to."""
    halt_server(root)
    _require_free_port(wanted)
    save_settings(root, wanted)
    if proven:
        write_whole(Paths(root).proven, proven)
    if wanted["port"]:
        service.start_service(root, wanted, variables)


def halt_server(root: Path) -> None:
    """End the server at once. Its gateway and the last good server's settings stay."""
    paths = Paths(root)
    with suppress(OSError):
        paths.proven.unlink()
    # First, so that a change that waits for requests does not go ahead when they are cut.
    if last := find_settings(root):
        with suppress(OSError):  # a full disk must not keep it running
            write_whole(paths.settings, json.dumps({**last, "stamp": None}))
    Systemd(paths.server_service).remove()
    if last and last["removal"]:
        capture([*docker.sudo_for(last["engine"]), *last["removal"]])
    Detached(paths.server_service).remove()
    with suppress(OSError):
        paths.standby.unlink()


def remove_server(root: Path) -> None:
    """End the server at once, with its gateway and what would start either again."""
    with suppress(OSError):
        Paths(root).last_good.unlink()
    remove_gateway(root)
    autostart.remove_from_crontab(root)
    halt_server(root)
    service.remove_cache(root)


def is_port_free(port: int, address: str = "127.0.0.1") -> bool:
    """Return whether a server could listen there."""
    with socket.socket() as probe, suppress(OSError):
        probe.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        probe.bind((address, port))
        return True
    return False


def _require_free_port(wanted: ServerSettings) -> None:
    if (port := wanted["port"]) and not is_port_free(port, address_in(wanted)):
        raise HostError(
            f"Another program listens on port {port}.",
            remedy="Stop it, or set server.port in the stack file.",
        )
