"""The guard: a service that warns of the machine's end, and where it may, brings it about."""

import json
import math
import os
import pwd
import signal
import subprocess
import time
from pathlib import Path
from typing import Any

from llamalift.debug import suppress
from llamalift.files import read_json, write_whole
from llamalift.onhost.guard import files
from llamalift.onhost.guard.activity import Senses, terminals
from llamalift.onhost.guard.self_stop import ask_to_stop, key_problem
from llamalift.onhost.system.shell import environment, read_text

WARNING_SECONDS = 15 * 60
_REPEAT_SECONDS = 5 * 60
_BEFORE_STOP_SECONDS = 300
# After a boot, time for `up` to move the deadline of a machine that was paused.
_GRACE_SECONDS = 300
_KEY_CHECK_SECONDS = 3600


class Guard:
    def __init__(self, settings: dict[str, Any]) -> None:
        self.settings, self.root = settings, Path(settings["root"])
        self.senses = Senses(self.root)
        now, before = time.time(), read_json(files.STATE)
        shortest = min(settings[name] or math.inf for name in ("idle", "span"))
        self.tick = max(0.5, min(10, shortest / 10))
        # With no state, the host has just booted.
        self.last_use = max(before.get("last_use", now), settings["armed_at"])
        may_pause = settings["requests"] is None and now - settings["armed_at"] > 10
        booted = now + min(_GRACE_SECONDS, shortest) if may_pause else 0
        end = settings["deadline"]
        # Only a machine that was paused boots long after its deadline. It gets its hours anew.
        if may_pause and not before and end is not None and now - end > _GRACE_SECONDS:
            settings["deadline"] = now + settings["span"]
            with suppress(OSError):
                write_whole(files.SETTINGS, json.dumps(settings), 0o600)
        not_before = before.get("not_before", 0) if before else booted
        self.not_before = max(not_before, settings.get("not_before", 0))
        self.problem: str | None = None
        self.key_checked, self.warned, self.attempts = now, 0.0, 0

    def look(self) -> None:
        now, (due, why) = time.time(), self._due()
        warning = self._warning(due, now)
        self._publish(due, why, warning)
        if warning and now - self.warned >= _REPEAT_SECONDS:
            self.warned = now
            _tell_terminals(warning)
        elif not warning:
            self.warned = 0
        if due is not None and now >= max(due, self.not_before) and self.settings["acts"]:
            self._stop(why)
            return
        self.attempts = 0
        if self.settings["requests"] and now - self.key_checked >= _KEY_CHECK_SECONDS:
            self.key_checked = now
            self.problem = key_problem(self.settings["requests"], tries=3)
        time.sleep(self.tick)
        self.last_use = max(self.last_use, self.senses.last_use())

    def _due(self) -> tuple[float | None, str]:
        settings, ends = self.settings, []
        if (request := self.root / "stop-request").exists():
            return 0, " ".join(read_text(request).split())[:200] or "a stop was asked for"
        if settings["deadline"] is not None:
            ends.append((settings["deadline"], "it reached max_hours"))
        if idle := settings["idle"]:
            end = max(self.last_use + idle, settings["held_until"])
            ends.append((end, f"it was idle for {idle / 60:g} min"))
        return min(ends, default=(None, ""))

    def _warning(self, due: float | None, now: float) -> str | None:
        if not due or due - now > WARNING_SECONDS:
            return None
        if by_deadline := due == self.settings["deadline"]:
            remedy = "To keep it, run"
        # With a short limit, someone who is working would otherwise be warned all the time.
        elif now - self.last_use < min(60, self.settings["idle"] / 2):
            return None
        else:
            remedy = "Use it, or run"
        return (
            f"This machine is stopped and its disk erased in {max(0, math.ceil((due - now) / 60))} "
            f"min, {'at max_hours' if by_deadline else 'for being idle'}. {remedy} "
            f"`llamalift extend 1h -s {self.settings['stack']}` on your computer."
        )

    def _publish(self, due: float | None, why: str, warning: str | None) -> None:
        state = {
            "at": time.time(),
            "armed_at": self.settings["armed_at"],
            "last_use": self.last_use,
            "not_before": self.not_before,
            "deadline": self.settings["deadline"],
            "due": due,
            "why": why,
            "warning": warning,
            "problem": self.problem,
        }
        with suppress(OSError):
            write_whole(files.WARNING, f"llamalift: {warning}\n" if warning else "")
            write_whole(files.STATE, json.dumps(state))

    def _stop(self, why: str) -> None:
        if not self.attempts:
            _tell_terminals(f"This machine is being stopped, since {why}.")
            _run_before_stop(self.root)
        outcome = ask_to_stop(self.settings["requests"], why, self.attempts)
        with suppress(OSError):
            print(f"stopping, since {why}: {outcome}", flush=True)
        if self.attempts > 2:
            self.problem = f"The host is trying to stop itself: {outcome}."
        time.sleep(min(2 ** min(self.attempts, 6), 60))
        self.attempts += 1
        # While the cloud refuses, someone may have come back to it.
        self.last_use = max(self.last_use, self.senses.last_use())


def run() -> None:
    guard = Guard(json.loads(files.SETTINGS.read_bytes()))
    while True:
        guard.look()


def _tell_terminals(text: str) -> None:
    for path in terminals():
        # A terminal whose reader has gone must not hold us up.
        with suppress(OSError):
            terminal = os.open(path, os.O_WRONLY | os.O_NOCTTY | os.O_NONBLOCK)
            try:
                os.write(terminal, f"\r\n\allamalift: {text}\r\n".encode())
            finally:
                os.close(terminal)


def _run_before_stop(root: Path) -> None:
    limit = time.monotonic() + _BEFORE_STOP_SECONDS
    for program in sorted(root.glob("before-stop/*")):
        with suppress(OSError, KeyError):
            owner = pwd.getpwuid(root.stat().st_uid)
            process = subprocess.Popen(
                [program],
                cwd=owner.pw_dir,
                env=environment({"HOME": owner.pw_dir}),
                user=owner.pw_uid,
                group=owner.pw_gid,
                extra_groups=os.getgrouplist(owner.pw_name, owner.pw_gid),
                start_new_session=True,
            )
            try:
                process.wait(max(0, limit - time.monotonic()))
            except subprocess.TimeoutExpired:
                os.killpg(process.pid, signal.SIGKILL)
