"""The agent's entry point. A request is one JSON line on standard input, secrets included."""

import fcntl
import json
import os
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

from llamalift.debug import suppress
from llamalift.errors import LlamaliftError
from llamalift.onhost import old_calls
from llamalift.onhost.doctor import host as survey
from llamalift.onhost.download import checked_file, downloader
from llamalift.onhost.install import (
    apt,
    archive,
    bindings,
    build,
    conda,
    cuda,
    docker,
    engine,
    nvidia_repository,
    prebuilt,
    upgrades,
    wheels,
)
from llamalift.onhost.load import generator, host
from llamalift.onhost.runtime.calls import AgentRequest, Marks, find_function
from llamalift.onhost.runtime.wire import encode_error, keep_beating, send, send_debug_lines
from llamalift.onhost.slurm import login_node
from llamalift.onhost.system import operations
from llamalift.onhost.system.paths import GUARD, Paths
from llamalift.onhost.work import calls

# TRANSITION: both tables go.
# Each takes our folder on the host, then the request's arguments.
CALLS: dict[str, Callable[..., Any]] = {
    "turn_off_upgrades": upgrades.turn_off,
    "settle_upgrades": upgrades.settle,
    "builds": archive.origins,
    "discard": archive.discard,
    "give": archive.give,
    "toolkits": cuda.toolkits,
    "docker": docker.state,
    "image": docker.digest_of,
    "files": checked_file.survey,
    "receive": checked_file.receive,
    "link": checked_file.link,
    "source": build.source_commit,
    "installed": engine.notes,
    "choose_engine": engine.choose,
    "engine": engine.describe,
    "try_arguments": engine.try_arguments,
    "survey": survey.read,
    "remove_packages": apt.undo,
    **old_calls.CALLS,
    **host.CALLS,
    **login_node.CALLS,
    **calls.CALLS,
}

# Long work, which runs detached. Each takes a Job, and can be run twice to the same end.
JOBS: dict[str, Callable[..., Any]] = {
    "download": downloader.download_all,
    "apt": apt.install,
    "keyring": nvidia_repository.add_repository,
    "cuda": cuda.install,
    "fetch_source": build.fetch_source,
    "build": build.build,
    "prebuilt": prebuilt.install,
    "conda": conda.install,
    "ready_docker": docker.make_ready,
    "pull": docker.pull,
    "fetch_wheel": wheels.fetch,
    "compile_wheel": bindings.compile_wheel,
    "venv": bindings.make_venv,
    "bindings": bindings.install,
    "pack": archive.pack,
    "unpack": archive.unpack,
    "put": archive.put,
    "load": generator.measure,
    **calls.JOBS,
    **old_calls.JOBS,
}


def main() -> None:
    """Read one request, run its function, send the answer and end the process."""
    os.umask(0o022)
    line = json.loads(sys.stdin.buffer.readline())
    if old := line.get("call"):  # TRANSITION
        function = JOBS.get(old) or CALLS[old]
        marks = Marks(detached=old in JOBS, counts_as_use=old in old_calls.SETTING_UP)
    else:
        function = find_function(line["function"])
        marks = function.marks
    request: AgentRequest = line
    root = Path(request["root"])
    if request.get("debug"):
        send_debug_lines()
    try:
        if marks.detached:
            assert request["operation"]
            result = operations.run(root, request["operation"], function, request["arguments"])
        else:
            keep_beating()
            if marks.counts_as_use:
                _count_as_use(root)
            result = function(root, **request["arguments"])
        send(result=result)
    except BrokenPipeError:
        os._exit(1)
    except (LlamaliftError, OSError) as error:
        send(**encode_error(error))
    # A normal exit would race the beating thread for standard output.
    os._exit(0)


def _count_as_use(root: Path) -> None:
    """Have a guard, if the host has one, take the machine to be in use until this process ends."""
    if GUARD.home.exists():
        with suppress(OSError):
            mark = os.open(Paths(root).setting_up, os.O_CREAT | os.O_WRONLY, 0o644)
            os.utime(mark)
            fcntl.flock(mark, fcntl.LOCK_EX | fcntl.LOCK_NB)
