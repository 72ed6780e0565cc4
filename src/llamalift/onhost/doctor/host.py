"""All that `doctor` wants to know of a host beyond its facts. It changes nothing."""

import os
import platform
from pathlib import Path
from typing import TypedDict

from llamalift.files import read_json
from llamalift.onhost.doctor import engines
from llamalift.onhost.doctor.engines import EndedServer, FoundEngine
from llamalift.onhost.install.engine import read_chosen
from llamalift.onhost.runtime.calls import call
from llamalift.onhost.server import lifecycle
from llamalift.onhost.server.logs import evidence
from llamalift.onhost.server.settings import find_settings
from llamalift.onhost.system import gpus
from llamalift.onhost.system.operations import ROOT_PREFIX
from llamalift.onhost.system.paths import Paths
from llamalift.onhost.system.shell import capture, read_text, tail


class Surroundings(TypedDict):
    """What may stand between any engine and the GPU."""

    denied: list[str]
    """GPU device files that this user may not open."""
    container: bool
    wsl: int
    """Its version, or 0."""
    wsl_driver: bool


class FailedStep(TypedDict):
    """A step of the set-up whose operation failed."""

    step: str
    error: str
    log: str


class HostSurvey(TypedDict):
    """What `doctor` learns on a host."""

    host: Surroundings
    chipsets: list[str]
    """A Mac's GPUs."""
    engines: list[FoundEngine]
    ended: list[EndedServer]
    """Looked for only where no engine is named and none runs."""
    is_proven: bool
    previous_log: str
    """That of the start before the last, if the stack's proven server was started again."""
    failure: FailedStep | None


@call
def survey_host(root: Path, *, ours: bool, program: str | None = None) -> HostSurvey:
    """Survey the host with the stack's engine if `ours`, or else with every llama.cpp on it."""
    found = _find_stacks_engine(root) if ours else engines.find_engines(root, program)
    none_runs = not (ours or program or any(each.get("running") for each in found))
    return {
        "host": {
            "denied": [
                str(path)
                for path in gpus.list_device_files()
                if not os.access(path, os.R_OK | os.W_OK)
            ],
            "container": _is_container(),
            "wsl": _find_wsl_version(),
            "wsl_driver": Path("/dev/dxg").exists(),
        },
        "chipsets": _list_chipsets(),
        "engines": found,
        "ended": engines.find_ended() if none_runs else [],
        "is_proven": ours and Paths(root).proven.exists(),
        "previous_log": evidence.read_previous_start(root) if ours else "",
        "failure": _find_last_failure(root) if ours else None,
    }


def _find_stacks_engine(root: Path) -> list[FoundEngine]:
    chosen = read_chosen(root)
    if not chosen:
        return []
    found = engines.examine_engine(root, chosen)
    settings = find_settings(root)
    if settings and settings["engine"] == chosen:
        if bindings := settings["bindings"]:
            words = ["-ngl", str(bindings["models"][0]["n_gpu_layers"])]
        else:
            words = settings["argv"]
        engines.add_layer_settings(found, words, {})
        is_up = bool(lifecycle.find_engine_pid(root))
        found["log"] = evidence.read_last_start(root, running=is_up)
    found["running"] = bool(lifecycle.find_monitor_pid(root))
    return [found]


def _find_last_failure(root: Path) -> FailedStep | None:
    """Return the operation that failed last, unless a server was started since."""
    since = _changed_at(Paths(root).settings)
    for state in sorted(Paths(root).jobs.glob("*.json"), key=_changed_at, reverse=True):
        if _changed_at(state) > since and (error := read_json(state).get("error")):
            step = state.stem.removeprefix(ROOT_PREFIX)
            return {"step": step, "error": error, "log": tail(state.with_suffix(".log"))}
    return None


def _changed_at(path: Path) -> float:
    return path.stat().st_mtime if path.exists() else 0


def _list_chipsets() -> list[str]:
    if platform.system() != "Darwin":
        return []
    displays = capture(["system_profiler", "SPDisplaysDataType"])[1]
    return [line.partition(":")[2].strip() for line in displays.splitlines() if "Chipset" in line]


def _find_wsl_version() -> int:
    release = platform.release().lower()
    if "microsoft" not in release:
        return 0
    return 2 if "standard" in release else 1


def _is_container() -> bool:
    has_mark = Path("/.dockerenv").exists() or Path("/run/.containerenv").exists()
    return has_mark or "kubepods" in read_text(Path("/proc/1/cgroup"))
