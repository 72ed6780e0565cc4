"""The agent's entry point. A request is one JSON line on standard input, secrets included."""

import json
import os
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

from llamalift.errors import LlamaliftError
from llamalift.onhost import remove
from llamalift.onhost.doctor import host as survey
from llamalift.onhost.download import checked_file, downloader
from llamalift.onhost.guard import install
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
from llamalift.onhost.runtime.calls import Marks, Request, find_function
from llamalift.onhost.runtime.wire import encode_error, keep_beating, send, send_debug_lines
from llamalift.onhost.server import (
    bindings_trial,
    evidence,
    gateway,
    health,
    lifecycle,
    logs,
    metrics,
    rollback,
    smoke_test,
)
from llamalift.onhost.slurm import login_node
from llamalift.onhost.system import facts, operations
from llamalift.onhost.work import calls

# TRANSITION: both tables go.
# Each takes our folder on the host, then the request's arguments.
CALLS: dict[str, Callable[..., Any]] = {
    "facts": facts.read,
    "cloud_init": facts.await_cloud_init,
    "turn_off_upgrades": upgrades.turn_off,
    "settle_upgrades": upgrades.settle,
    "missing_programs": facts.missing_programs,
    "busy": operations.list_running,
    "end_job": operations.end,
    "builds": archive.origins,
    "discard": archive.discard,
    "give": archive.give,
    "toolkits": cuda.toolkits,
    "rocm": facts.rocm,
    "docker": docker.state,
    "image": docker.digest_of,
    "files": checked_file.survey,
    "receive": checked_file.receive,
    "link": checked_file.link,
    "commit": rollback.commit,
    "withdraw": rollback.withdraw,
    "put_back": rollback.put_back,
    "resume": rollback.resume,
    "gateway": gateway.apply,
    "amend_gateway": gateway.amend,
    "gateway_has": gateway.has,
    "close_gateway": gateway.remove,
    "sample": metrics.sample,
    "source": build.source_commit,
    "installed": engine.notes,
    "choose_engine": engine.choose,
    "engine": engine.describe,
    "try_arguments": engine.try_arguments,
    "key": lifecycle.saved_key,
    "serve": lifecycle.ensure,
    "await": health.await_loaded,
    "inspect": health.inspect,
    "load_log": health.load_log,
    "try_model": bindings_trial.try_model,
    "survey": survey.read,
    "exercise": smoke_test.run,
    "log": logs.show,
    "previous_log": evidence.previous_start,
    "leave": remove.leave,
    "vacate": remove.vacate,
    "remove_packages": apt.undo,
    "remove_folder": remove.remove_folder,
    **install.CALLS,
    **host.CALLS,
    **login_node.CALLS,
    **calls.CALLS,
}

# Long work, which runs detached. Each takes a Job, and can be run twice to the same end.
JOBS: dict[str, Callable[..., Any]] = {
    "download": downloader.download_all,
    "apt": apt.install,
    "nginx": gateway.install,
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
}


def main() -> None:
    """Read one request, run its function, send the answer and end the process."""
    os.umask(0o022)
    line = json.loads(sys.stdin.buffer.readline())
    if old := line.get("call"):  # TRANSITION
        function = JOBS.get(old) or CALLS[old]
        marks = Marks(detached=old in JOBS, counts_as_use=old in install.SETTING_UP)
    else:
        function = find_function(line["function"])
        marks = function.marks
    request: Request = line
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
                install.count_as_use(root)
            result = function(root, **request["arguments"])
        send(result=result)
    except BrokenPipeError:
        os._exit(1)
    except (LlamaliftError, OSError) as error:
        send(**encode_error(error))
    # A normal exit would race the beating thread for standard output.
    os._exit(0)
