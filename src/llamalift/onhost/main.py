"""The agent's entry point. A request is one JSON line on standard input, secrets included."""

import fcntl
import json
import os
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any, cast

from llamalift.debug import suppress
from llamalift.errors import LlamaliftError
from llamalift.onhost import old_calls
from llamalift.onhost.doctor import host as survey
from llamalift.onhost.download import checked_file, downloader, upload
from llamalift.onhost.install import (
    archive,
    bindings,
    build,
    conda,
    docker,
    engine,
    pip,
    prebuilt,
    wheels,
)
from llamalift.onhost.install.debian import apt, cuda, nvidia_repository, upgrades
from llamalift.onhost.load import generator, host
from llamalift.onhost.runtime.calls import AgentRequest, Marks, find_function
from llamalift.onhost.runtime.wire import encode_error, keep_beating, send, send_debug_lines
from llamalift.onhost.slurm import login_node
from llamalift.onhost.system import operations
from llamalift.onhost.system.paths import GUARD, Paths
from llamalift.onhost.work import file_stream, jobs, keep_timer, packages

# TRANSITION: both tables go.
# Each takes our folder on the host, then the request's arguments.
CALLS: dict[str, Callable[..., Any]] = {
    "turn_off_upgrades": upgrades.turn_off_upgrades,
    "settle_upgrades": upgrades.settle_upgrades,
    "builds": archive.find_origins,
    "discard": archive.discard_folder,
    "give": upload.send_file,
    "toolkits": cuda.list_toolkits,
    "docker": docker.read_state,
    "image": docker.find_digest,
    "files": checked_file.survey_files,
    "receive": checked_file.receive_file,
    "link": checked_file.link_file,
    "source": build.read_source_commit,
    "installed": engine.read_notes,
    "choose_engine": lambda root, **chosen: engine.choose_engine(root, cast(Any, chosen)),
    "engine": engine.describe_engine,
    "try_arguments": lambda root, words: list(engine.try_arguments(root, words).values()),
    "survey": survey.survey_host,
    "remove_packages": apt.undo_changes,
    "spare_port": host.find_spare_port,
    "clear_for_next": host.clear_for_next_cell,
    "identify": host.identify_server,
    "prepare_job": login_node.prepare_job_folder,
    "clear_job": login_node.clear_stack_folder,
    "checksum": login_node.read_checksum,
    "use_in_place": login_node.use_in_place,
    "address_of": login_node.look_up_address,
    "draw_port": login_node.draw_port,
    "lacking": file_stream.find_lacking,
    "runs": jobs.list_jobs,
    "start_run": lambda root, **request: jobs.start_job(root, cast(Any, request)),
    "follow_run": jobs.follow_job,
    "stop_run": jobs.stop_job,
    "choose_packages": packages.choose_packages,
    "restored": keep_timer.note_restored,
    "keep_arm": keep_timer.start_timer,
    "keep_disarm": keep_timer.stop_timer,
    "keep_fault": keep_timer.find_fault,
    "keep_renew": keep_timer.renew_settings,
    "keep_place": keep_timer.make_folder,
    **old_calls.CALLS,
}

# Long work, which runs detached. Each takes a Job, and can be run twice to the same end.
JOBS: dict[str, Callable[..., Any]] = {
    "download": downloader.download_all,
    "apt": apt.install,
    "keyring": nvidia_repository.add_repository,
    "cuda": cuda.install,
    "fetch_source": build.fetch_source,
    "build": build.compile_server,
    "prebuilt": prebuilt.install,
    "conda": conda.install,
    "ready_docker": docker.make_ready,
    "pull": docker.pull_image,
    "fetch_wheel": wheels.fetch_wheel,
    "compile_wheel": bindings.compile_wheel,
    "venv": pip.make_venv,
    "bindings": bindings.install,
    "pack": archive.pack_build,
    "unpack": archive.unpack_build,
    "put": upload.upload_parts,
    "load": lambda operation, **load: generator.measure_load(operation, cast(Any, load)),
    "packages": packages.install,
    "keep": keep_timer.restore_folder,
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
