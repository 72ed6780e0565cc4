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
from llamalift.onhost.runtime import operations
from llamalift.onhost.runtime.wire import keep_beating, send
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
from llamalift.onhost.system import facts
from llamalift.onhost.work import calls

# Each takes our folder on the host, then the request's arguments.
CALLS: dict[str, Callable[..., Any]] = {
    "facts": facts.read,
    "cloud_init": facts.await_cloud_init,
    "turn_off_upgrades": upgrades.turn_off,
    "settle_upgrades": upgrades.settle,
    "missing_programs": facts.missing_programs,
    "busy": operations.busy,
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
    os.umask(0o022)
    request = json.loads(sys.stdin.buffer.readline())
    root, call, arguments = Path(request["root"]), request["call"], request["arguments"]
    try:
        if call in JOBS:
            result = operations.run(root, request["job"], JOBS[call], arguments)
        else:
            keep_beating()
            install.mark_activity(root, call)
            result = CALLS[call](root, **arguments)
        send(result=result)
    except BrokenPipeError:
        os._exit(1)
    except (LlamaliftError, OSError) as error:
        send(error=str(error), log=getattr(error, "log", ""))
    # A normal exit would race the beating thread for standard output.
    os._exit(0)
