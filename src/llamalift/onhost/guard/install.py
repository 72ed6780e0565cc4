"""Arming the guard, and hearing from it."""

import json
import os
import shlex
import shutil
import sys
import time
from pathlib import Path
from typing import cast

from llamalift.debug import suppress
from llamalift.files import read_json, write_whole
from llamalift.onhost.guard.self_stop import find_key_problem
from llamalift.onhost.guard.settings import GuardAnswer, GuardOrders, GuardSettings, GuardState
from llamalift.onhost.runtime import bootstrap
from llamalift.onhost.runtime.calls import call, encode_request
from llamalift.onhost.runtime.wire import HostError
from llamalift.onhost.system.paths import CONTAINER, GUARD, UNITS, Paths
from llamalift.onhost.system.shell import capture, read_text
from llamalift.onhost.system.supervisor import systemd
from llamalift.onhost.system.supervisor.choice import choose_root_supervisor, remove_service
from llamalift.onhost.system.supervisor.service import Service, UnitExtras

# The settings fill one block, so that on a full disk they can be rewritten where they lie.
_BLOCK = 4096
_SILENCE_SECONDS = 600
_START_SECONDS = 120
REVIVAL_SECONDS = 300
"""A guard that has been started again after a fault stops nothing for this long."""

_AT_LOGIN = f"case $- in *i*) cat {GUARD.warning} 2>/dev/null ;; esac\n"


def render_backstop(seconds: int) -> str:
    """Return a first-boot script that powers the machine off unless the guard is armed in time."""
    return f"""\
#!/bin/sh
[ -e {GUARD.settings} ] && exit
cd {UNITS}
printf '%s\\n' '[Unit]' 'ConditionPathExists=!{GUARD.settings}' '[Service]' \\
    'ExecStart=systemctl poweroff' >{GUARD.backstop_service.name}
printf '%s\\n' '[Timer]' 'OnActiveSec={seconds}' 'AccuracySec=1' '[Install]' \\
    'WantedBy=timers.target' >{GUARD.backstop_timer.name}
systemctl enable --now {GUARD.backstop_timer.name}
"""


@call(as_root=True)
def arm_guard(root: Path, orders: GuardOrders | None, *, must_survive_reboot: bool = True) -> None:
    """Have the guard follow these orders, and wait until it is seen to. With None, remove it.

    Only systemd, or a rented container's start command, brings the guard back after a reboot. Any
    other host is refused unless `must_survive_reboot` is off, which is right only if the machine
    then cannot bill unseen.
    """
    if orders is None:
        _remove()
    else:
        _require_able(orders, must_survive_reboot=must_survive_reboot)
        settings = _settle(root, orders)
        with suppress(OSError):
            Paths(root).stop_request.unlink()
        _save(settings)
        _start()
        _await_state(settings["armed_at"])
    if GUARD.backstop_timer.exists():
        capture(["systemctl", "disable", "--now", GUARD.backstop_timer.name])
    if CONTAINER.home.exists():
        _take_over_from_start_command(root, is_armed=orders is not None)


@call(as_root=True)
def resume_guard(root: Path) -> None:
    """Start the guard with the settings that it had before its container was restarted."""
    _start()
    _await_state(read_json(GUARD.settings)["armed_at"])


@call
def find_fault(root: Path) -> str | None:
    """Return what keeps the guard from its work, such as "is not running"."""
    supervisor = choose_root_supervisor(GUARD.service)
    if fault := supervisor.find_fault():
        return fault
    if time.time() - read_json(GUARD.state).get("at", 0) > _SILENCE_SECONDS:
        return "hangs"
    if systemd.has_systemd() and not supervisor.starts_at_boot():
        return "is disabled"
    return None


@call
def report_state(root: Path) -> GuardAnswer | None:
    """Return what the guard last said, or None if it has said nothing since the boot."""
    if not (found := read_json(GUARD.state)):
        return None
    state = cast("GuardState", found)
    problem = state["problem"]
    if fault := find_fault(root):
        problem = f"The guard {fault} on the host. `llamalift up` starts it again."
    return {
        "left": _seconds_until(state["due"]),
        "deadline_left": _seconds_until(state["deadline"]),
        "why": state["why"],
        "warning": state["warning"],
        "problem": problem,
    }


def _seconds_until(end: float | None) -> float | None:
    return None if end is None else end - time.time()


def _take_over_from_start_command(root: Path, *, is_armed: bool) -> None:
    """Write the script that a container runs at each start, in place of its launch's deadline."""
    script = ""
    if is_armed:
        request = shlex.quote(encode_request(resume_guard, root).strip())
        agent = shlex.join([sys.executable, "-I", "-B", str(_copy_agent())])
        # The agent's exit code does not tell whether the call worked.
        script = f"printf '%s\\n' {request} | {agent} | grep -q '\"result\"'\n"
    path = CONTAINER.guard_script
    if not path.exists() or read_text(path) != script:
        write_whole(path, script, 0o600)


def _remove() -> None:
    remove_service(GUARD.service)
    # In a container `GUARD.run` is a link, which stays.
    for path in (GUARD.login_script, GUARD.state, GUARD.warning):
        path.unlink(missing_ok=True)
    for folder in (GUARD.home, GUARD.run):
        shutil.rmtree(folder, ignore_errors=True)


def _require_able(orders: GuardOrders, *, must_survive_reboot: bool) -> None:
    powers_off = orders["acts"] and orders["requests"] is None
    needs_systemd = powers_off or (must_survive_reboot and not CONTAINER.home.exists())
    if needs_systemd and not systemd.has_systemd():
        need = "power the machine off" if powers_off else "come back after a reboot"
        raise HostError(
            f"The host does not run systemd, which the guard needs to {need}.",
            remedy="Choose an image that runs it.",
        )


def _settle(root: Path, orders: GuardOrders) -> GuardSettings:
    """Return the settings for orders that are given now, once their key is seen to work."""
    now = time.time()
    if orders["requests"] and (problem := find_key_problem(orders["requests"], tries=6)):
        raise HostError(problem, remedy="Check the key, or set guard.enforce to reap.")
    # A deadline may have passed while the guard was out, and the disk must not go without a word.
    is_revived = GUARD.settings.exists() and find_fault(root)
    return {
        "format": 1,
        "root": str(root),
        **orders,
        "armed_at": now,
        "deadline": None if orders["left"] is None else now + orders["left"],
        "held_until": now + orders["hold"],
        "not_before": now + REVIVAL_SECONDS if is_revived else 0,
    }


def _save(settings: GuardSettings) -> None:
    content = json.dumps(settings).ljust(_BLOCK).encode()
    with suppress(OSError):
        GUARD.home.mkdir(0o700, exist_ok=True)
        write_whole(GUARD.settings, content, 0o600)
        return
    with GUARD.settings.open("r+b") as file:
        file.write(content)


def _start() -> None:
    """Start the guard anew. If it is installed already, nothing is written to a full disk."""
    code = _copy_agent()
    if read_text(GUARD.login_script) != _AT_LOGIN:
        with suppress(OSError):  # terminals are warned without it too
            write_whole(GUARD.login_script, _AT_LOGIN)
    script = bootstrap.render_start("llamalift.onhost.guard.service")
    service = Service(
        "Stops this machine when llamalift's guard says so",
        [sys.executable, "-I", "-B", "-c", script, str(code)],
        restart_seconds=2,
        stop_seconds=15,
        unit=UnitExtras(last=["OOMScoreAdjust=-1000"]),
    )
    supervisor = choose_root_supervisor(GUARD.service)
    if not systemd.has_systemd():
        supervisor.restart(service)
        return
    # A reboot that comes next must find all of it on the disk, which `write_whole` sees to.
    if read_text(GUARD.service.unit) != (text := systemd.render_unit(service)):
        write_whole(GUARD.service.unit, text)
    supervisor.restart(service)
    for path in (systemd.ENABLED_UNITS, GUARD.home, *code.rglob("*.py")):
        descriptor = os.open(path, os.O_RDONLY)
        os.fsync(descriptor)
        os.close(descriptor)


def _copy_agent() -> Path:
    """Return root's own copy of the agent, which outlasts the stack's folder."""
    agent = bootstrap.find_agent_folder()
    code = GUARD.home / agent.name
    if not code.exists():
        part = code.with_suffix(".part")
        shutil.copytree(agent, part, dirs_exist_ok=True)
        part.rename(code)
    return code


def _await_state(armed_at: float) -> None:
    limit = time.monotonic() + _START_SECONDS
    while read_json(GUARD.state).get("armed_at") != armed_at:
        if time.monotonic() > limit:
            log = choose_root_supervisor(GUARD.service).read_output()
            raise HostError("The guard does not start on the host.", log)
        time.sleep(0.02)
