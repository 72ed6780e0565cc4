"""The agent's calls for the guard."""

import fcntl
import json
import os
import shutil
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

from llamalift.debug import suppress
from llamalift.files import read_json, write_whole
from llamalift.onhost.guard import files
from llamalift.onhost.runtime.wire import HostError
from llamalift.onhost.system import systemd
from llamalift.onhost.system.shell import capture, read_text

# The long calls of a set-up or a copy that are not jobs. Calls that only look are no activity.
SETTING_UP = (  # TRANSITION
    "cloud_init",
    "receive",
    "give",
    "keep_now",
    "serve",
    "await",
    "load_log",
    "exercise",
    "withdraw",
    "put_back",
    "try_model",
)
# The settings fill one block, so that on a full disk they can be rewritten where they lie.
_BLOCK = 4096
_SILENCE_SECONDS = 600
REVIVAL_SECONDS = 300
"""A guard that has been started again after a fault stops nothing for this long."""

_START = (
    "import sys; sys.path.insert(0, sys.argv[1]); "
    "from llamalift.onhost.guard.service import run; run()"
)
_UNIT = f"""\
[Unit]
Description=Stops this machine when llamalift's guard says so
StartLimitIntervalSec=0
[Service]
ExecStart={{python}} -I -B -c "{_START}" {{code}}
Restart=always
RestartSec=2
TimeoutStopSec=15
OOMScoreAdjust=-1000
[Install]
WantedBy=multi-user.target
"""
_AT_LOGIN = f"case $- in *i*) cat {files.WARNING} 2>/dev/null ;; esac\n"


def count_as_use(root: Path) -> None:
    """Count as busy until this process ends."""
    if files.UNIT.exists():
        with suppress(OSError):
            mark = os.open(root / "setting-up", os.O_CREAT | os.O_WRONLY, 0o644)
            os.utime(mark)
            fcntl.flock(mark, fcntl.LOCK_EX | fcntl.LOCK_NB)


def arm(root: Path, settings: dict[str, Any] | None) -> None:
    """As root. Returns once the guard is seen to follow these settings; with None, remove it."""
    from llamalift.onhost.guard.self_stop import key_problem

    if settings is None:
        systemd.remove(files.UNIT)
        files.LOGIN_SCRIPT.unlink(missing_ok=True)
        for folder in (files.HOME, files.RUN):
            shutil.rmtree(folder, ignore_errors=True)
    else:
        now = time.time()
        if settings["requests"] and (problem := key_problem(settings["requests"], tries=6)):
            raise HostError(f"{problem} Check the key, or set guard.enforce to reap.")
        end = None if settings["left"] is None else now + settings["left"]
        times = {"armed_at": now, "deadline": end, "held_until": now + settings["hold"]}
        if files.SETTINGS.exists() and find_fault(root):
            # The deadline may have passed meanwhile, and the disk must not go without a word.
            times["not_before"] = now + REVIVAL_SECONDS
        with suppress(OSError):
            (root / "stop-request").unlink()
        _save({"format": 1, "root": str(root), **settings, **times})
        _start()
        _await_word(now)
    if files.UNIT.with_name(files.BACKSTOP_TIMER).exists():
        capture(["systemctl", "disable", "--now", files.BACKSTOP_TIMER])


def find_fault(root: Path) -> str | None:
    """Return what keeps the guard from its work, such as "is not running"."""
    if fault := systemd.find_fault(files.UNIT):
        return fault
    if time.time() - read_json(files.STATE).get("at", 0) > _SILENCE_SECONDS:
        return "hangs"
    return None if systemd.is_enabled(files.UNIT) else "is disabled"


def state(root: Path) -> dict[str, Any]:
    found = read_json(files.STATE)
    if not found:
        return {}
    problem = found["problem"]
    if fault := find_fault(root):
        problem = f"The guard {fault} on the host. `llamalift up` starts it again."
    ends = {"left": found["due"], "deadline_left": found["deadline"]}
    left = {name: None if end is None else end - time.time() for name, end in ends.items()}
    return {**left, "why": found["why"], "warning": found["warning"], "problem": problem}


def _save(settings: dict[str, Any]) -> None:
    content = json.dumps(settings).ljust(_BLOCK).encode()
    try:
        files.HOME.mkdir(0o700, exist_ok=True)
        write_whole(files.SETTINGS, content, 0o600)
    except OSError:
        with files.SETTINGS.open("r+b") as file:
            file.write(content)


def _start() -> None:
    agent = Path(__file__).parents[3]
    code = files.HOME / agent.name
    unit = _UNIT.format(python=sys.executable, code=code)
    if read_text(files.UNIT) != unit or not code.exists():
        shutil.copytree(agent, code, dirs_exist_ok=True)
        write_whole(files.LOGIN_SCRIPT, _AT_LOGIN)
        write_whole(files.UNIT, unit)
    systemd.restart(files.UNIT, unit)
    # A reboot that comes next must find all of it on the disk.
    for path in (files.UNIT.parent / "multi-user.target.wants", *code.rglob("*.py")):
        descriptor = os.open(path, os.O_RDONLY)
        os.fsync(descriptor)
        os.close(descriptor)


def _await_word(armed_at: float) -> None:
    limit = time.monotonic() + 120
    while read_json(files.STATE).get("armed_at") != armed_at:
        if time.monotonic() > limit:
            log = capture(["journalctl", "--no-pager", "-n", "20", "-u", files.UNIT.name])[1]
            raise HostError("The guard does not start on the host.", log)
        time.sleep(0.02)


CALLS: dict[str, Callable[..., Any]] = {
    "arm_guard": arm,
    "guard_state": state,
    "guard_fault": find_fault,
}
