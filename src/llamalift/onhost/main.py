"""The agent's entry point. A request is one JSON line on standard input, secrets included."""

import json
import os
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

from llamalift.errors import LlamaliftError
from llamalift.onhost import (
    apt,
    cuda,
    download,
    engine,
    facts,
    jobs,
    logs,
    probe,
    remove,
    server,
    store,
)
from llamalift.onhost.wire import keep_beating, send

# Each takes our folder on the host, then the request's arguments.
CALLS: dict[str, Callable[..., Any]] = {
    "facts": facts.read,
    "cloud_init": facts.await_cloud_init,
    "missing_programs": facts.missing_programs,
    "busy": jobs.busy,
    "toolkits": cuda.toolkits,
    "cuda_listed": cuda.is_listed,
    "files": store.survey,
    "receive": store.receive,
    "link": store.link,
    "prune": remove.prune,
    "source": engine.source_commit,
    "choose_engine": engine.choose,
    "engine": engine.describe,
    "key": server.saved_key,
    "serve": server.ensure,
    "stop": server.stop,
    "await": probe.await_loaded,
    "inspect": probe.inspect,
    "generate": probe.generate,
    "log": logs.show,
    "leave": remove.leave,
    "remove_packages": apt.undo,
    "remove_folder": remove.remove_folder,
}

# Long work, which runs detached. Each takes a Job, and can be run twice to the same end.
JOBS: dict[str, Callable[..., Any]] = {
    "download": download.download_all,
    "apt": apt.install,
    "keyring": cuda.add_keyring,
    "cuda": cuda.install,
    "fetch_source": engine.fetch_source,
    "build": engine.build,
    "conda": engine.install_conda,
}


def main() -> None:
    os.umask(0o022)
    request = json.loads(sys.stdin.buffer.readline())
    root, call, arguments = Path(request["root"]), request["call"], request["arguments"]
    try:
        if call in JOBS:
            result = jobs.run(root, request["job"], JOBS[call], arguments)
        else:
            keep_beating()
            result = CALLS[call](root, **arguments)
        send(result=result)
    except BrokenPipeError:
        os._exit(1)
    except (LlamaliftError, OSError) as error:
        send(error=str(error), log=getattr(error, "log", ""))
    # A normal exit would race the beating thread for standard output.
    os._exit(0)
