"""All that `doctor` wants to know of a host beyond its facts. It changes nothing."""

import os
import platform
from pathlib import Path
from typing import Any

from llamalift.files import read_json
from llamalift.onhost.doctor import engines as inventory
from llamalift.onhost.install import engine
from llamalift.onhost.server import evidence, lifecycle, monitor
from llamalift.onhost.system import gpus
from llamalift.onhost.system.shell import capture, read_text, tail


def read(root: Path, ours: bool, program: str | None = None) -> dict[str, Any]:
    """With `ours`, only the stack's engine; or else every llama.cpp that can be found."""
    release = platform.release().lower()
    displays = capture(["system_profiler", "SPDisplaysDataType"])[1] if _is_mac() else ""
    engines = _ours(root) if ours else inventory.find(root, program)
    none_runs = not (ours or program or any(each.get("running") for each in engines))
    return {
        "host": {
            "denied": [
                str(path) for path in gpus.device_files() if not os.access(path, os.R_OK | os.W_OK)
            ],
            "container": _in_container(),
            "wsl": (2 if "standard" in release else 1) if "microsoft" in release else 0,
            "wsl_driver": Path("/dev/dxg").exists(),
        },
        "chipsets": [
            line.partition(":")[2].strip() for line in displays.splitlines() if "Chipset" in line
        ],
        "engines": engines,
        "ended": inventory.find_ended() if none_runs else [],
        "is_proven": ours and monitor.proven_path(root).exists(),
        "previous_log": evidence.previous_start(root) if ours else "",
        "failure": _last_failure(root) if ours else None,
    }


def _ours(root: Path) -> list[dict[str, Any]]:
    chosen, settings = engine.chosen(root), lifecycle.settings(root)
    if not chosen:
        return []
    found = inventory.examine(root, chosen)
    if settings.get("engine") == chosen:
        bindings = settings["bindings"]
        words = (
            ["-ngl", str(bindings["models"][0]["n_gpu_layers"])] if bindings else settings["argv"]
        )
        found |= {
            **inventory.layer_setting(words, {}),
            "log": evidence.last_start(root, running=bool(lifecycle.engine_pid(root))),
        }
    return [{**found, "running": bool(lifecycle.main_pid(root))}]


def _last_failure(root: Path) -> dict[str, str] | None:
    """The job that failed, unless a server was started since."""
    since = _changed(root / "server" / "settings.json")
    for state in sorted(root.glob("jobs/*.json"), key=_changed, reverse=True):
        if _changed(state) > since and (error := read_json(state).get("error")):
            step = state.stem.removeprefix("apt-")
            return {"step": step, "error": error, "log": tail(state.with_suffix(".log"))}
    return None


def _changed(path: Path) -> float:
    return path.stat().st_mtime if path.exists() else 0


def _is_mac() -> bool:
    return platform.system() == "Darwin"


def _in_container() -> bool:
    marks = Path("/.dockerenv").exists() or Path("/run/.containerenv").exists()
    return marks or "kubepods" in read_text(Path("/proc/1/cgroup"))
