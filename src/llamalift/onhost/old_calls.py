"""Old names."""  # TRANSITION

from collections.abc import Callable
from pathlib import Path
from typing import Any, cast

from llamalift.onhost import remove
from llamalift.onhost.doctor import host as survey
from llamalift.onhost.download import checked_file, downloader, upload
from llamalift.onhost.guard import install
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
from llamalift.onhost.server import lifecycle, rollback, settings
from llamalift.onhost.server.checks import bindings_trial, health, load_log, metrics, smoke_test
from llamalift.onhost.server.gateway import control
from llamalift.onhost.server.logs import evidence, follow
from llamalift.onhost.slurm import login_node
from llamalift.onhost.system import facts, operations
from llamalift.onhost.work import file_stream, jobs, keep_timer, packages


def _whole(function: Any) -> Any:
    return lambda root, **arguments: function(root, arguments)


def _facts(root: Path) -> Any:
    found = facts.read_facts(root)
    query = found["gpu_query"]
    return {**found, "gpu_query": query and [query["code"], query["output"]]}


def _try_model(root: Path, **arguments: Any) -> Any:
    tried = bindings_trial.try_model(root, **arguments)
    return {**tried["report"], "log": tried["log"]}


SETTING_UP = "cloud_init receive give keep_now serve await load_log exercise withdraw put_back try_model".split()  # noqa: E501, SIM905
_JOBS: dict[str, Callable[..., Any]] = {"nginx": control.install_nginx}
_CALLS: dict[str, Callable[..., Any]] = {
    "facts": _facts,
    "cloud_init": facts.await_cloud_init,
    "missing_programs": facts.find_missing_programs,
    "busy": operations.list_running,
    "end_job": operations.end,
    "rocm": facts.find_rocm,
    "commit": rollback.commit_server,
    "withdraw": rollback.withdraw_server,
    "put_back": rollback.put_back_last_good,
    "gateway": _whole(control.apply_settings),
    "amend_gateway": _whole(control.amend_settings),
    "gateway_has": _whole(control.has_settings),
    "close_gateway": control.remove_gateway,
    "sample": metrics.take_sample,
    "key": settings.read_key,
    "serve": _whole(lifecycle.ensure_server),
    "await": health.await_loaded,
    "inspect": health.inspect_server,
    "load_log": load_log.read_load_log,
    "try_model": _try_model,
    "exercise": smoke_test.run_smoke_test,
    "log": follow.show_log,
    "previous_log": evidence.read_previous_start,
    "leave": remove.end_everything,
    "vacate": remove.vacate,
    "remove_folder": remove.remove_folder,
    "arm_guard": lambda root, settings: install.arm_guard(root, settings),
    "guard_state": lambda root: install.report_state(root) or {},
    "guard_fault": install.find_fault,
}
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
    **_CALLS,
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
    **_JOBS,
}
