"""Old names."""  # TRANSITION

from collections.abc import Callable
from pathlib import Path
from typing import Any

from llamalift.onhost import remove
from llamalift.onhost.guard import install
from llamalift.onhost.server import lifecycle, rollback, settings
from llamalift.onhost.server.checks import bindings_trial, health, load_log, metrics, smoke_test
from llamalift.onhost.server.gateway import control
from llamalift.onhost.server.logs import evidence, follow
from llamalift.onhost.system import facts, operations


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
JOBS: dict[str, Callable[..., Any]] = {"nginx": control.install_nginx}
CALLS: dict[str, Callable[..., Any]] = {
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
