"""Having a model load, and cutting the part of the log that tells of it."""

import queue
import re
import threading
import time
from pathlib import Path

from llamalift.onhost.runtime.calls import call
from llamalift.onhost.runtime.wire import HostError
from llamalift.onhost.server import lifecycle
from llamalift.onhost.server.api import Api
from llamalift.onhost.server.checks import smoke_test
from llamalift.onhost.server.settings import read_settings
from llamalift.onhost.system import processes
from llamalift.onhost.system.paths import Paths

_MOST_BYTES = 2 << 20
_MOST_LINES = 20_000
# The log is written by another process, a moment after the server says something.
_LAG_SECONDS = 3
_END_OF_LOAD = re.compile("(?<!HTTP server) listening on|exiting due to")
_POLL_SECONDS = 1
_FAILED = 500


@call(counts_as_use=True)
def read_load_log(root: Path, key: str, index: int, prompt: str, timeout: float) -> str:
    """Return the part of the log that tells of one model's load, and load it first if need be."""
    settings = read_settings(root)
    model = settings["models"][index]
    if bindings := settings["bindings"]:
        # The bindings hold one model at a time, and load the one that a request names.
        if len(settings["models"]) > 1:
            smoke_test.send_first_request(root, key, model, prompt, timeout)
        return _await_bindings_load(root, str(bindings["models"][index]["model"]))
    alias = model["alias"]
    api = Api(settings, key, timeout)
    status = 200
    if settings["router"]:
        status = _load_in_router(api, alias, lifecycle.find_engine_pid(root))
    name = api.list_entries().get(alias, {}).get("id")
    deadline = time.monotonic() + _LAG_SECONDS
    while True:
        text = cut_router_load(root, name) if name else _read_start(root)
        if _END_OF_LOAD.search(text) or time.monotonic() > deadline:
            break
        time.sleep(0.01)
    if not status:
        raise HostError(
            f"{alias} did not load in {timeout:g} s.", text, remedy="Raise timeouts.load."
        )
    if status != 200:
        raise HostError(f"{alias} did not load.", text)
    return text.rpartition("listening on")[0] or text


def cut_router_load(root: Path, name: str) -> str:
    """Return the lines of a model's last load, which a router passes on behind the model's port."""
    start = f"spawning server instance with name={name} on port "
    lines: list[str] = []
    prefix = None
    with Paths(root).log.open(errors="replace") as log:
        for line in log:
            if (port := line.partition(start)[2].strip()).isdigit():
                lines = []
                prefix = f"[{port:>5}] "
            elif prefix and prefix in line[:80]:
                lines.append(line.partition(prefix)[2])
                if "listening on" in line:
                    prefix = None
    return "".join(lines)


def cut_bindings_load(root: Path, path: str) -> str:
    """Return the lines of the bindings' last load of this file."""
    lines: list[str] = []
    is_this_file = False
    with Paths(root).log.open(errors="replace") as log:
        for line in log:
            if "loaded meta data with" in line:
                is_this_file = f" from {path} (version" in line
                if is_this_file:
                    lines = []
            if is_this_file and len(lines) < _MOST_LINES:
                lines.append(line)
    return "".join(lines)


def _read_start(root: Path) -> str:
    with Paths(root).log.open("rb") as file:
        return file.read(_MOST_BYTES).decode(errors="replace")


def _await_bindings_load(root: Path, path: str) -> str:
    deadline = time.monotonic() + _LAG_SECONDS
    while True:
        text = cut_bindings_load(root, path)
        if "splits = " in text or time.monotonic() >= deadline:
            return text
        time.sleep(0.01)


def _load_in_router(api: Api, alias: str, router_pid: int | None) -> int:
    """Return the HTTP status with which the load ends, or 0 if it does not end in time.

    The router of b9222 does not notice a child that dies while loading, and never answers.
    """
    answer: queue.SimpleQueue[int] = queue.SimpleQueue()
    address = api.about("/props", alias, load=True)
    threading.Thread(target=lambda: answer.put(api.text(address)[0]), daemon=True).start()
    while True:
        try:
            return answer.get(timeout=_POLL_SECONDS)
        except queue.Empty:
            if _has_died_while_loading(Api(api.settings, api.key), alias, router_pid):
                return _FAILED


def _has_died_while_loading(api: Api, alias: str, router_pid: int | None) -> bool:
    if not processes.has_dead_child(router_pid):
        return False
    status = api.list_entries().get(alias, {}).get("status", {})
    words = status.get("args", [])
    if status.get("value") != "loading" or "--port" not in words:
        return False
    # The dead child may be another model's.
    own = f" --port {words[words.index('--port') + 1]} "
    commands = map(processes.read_command, processes.list_children(router_pid))
    return not any(own in f"{command} " for command in commands)
