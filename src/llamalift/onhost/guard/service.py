"""The guard: a service that warns of the machine's end, and where it may, brings it about."""

import json
import math
import os
import pwd
import signal
import subprocess
import time
from pathlib import Path

from llamalift.debug import suppress
from llamalift.files import read_json, write_whole
from llamalift.onhost.guard.activity import Activity, list_terminals
from llamalift.onhost.guard.self_stop import ask_to_stop, find_key_problem
from llamalift.onhost.guard.settings import GuardSettings, GuardState
from llamalift.onhost.system.paths import GUARD, GuardPaths, Paths
from llamalift.onhost.system.shell import environment, read_text

WARNING_SECONDS = 15 * 60
_REPEAT_SECONDS = 5 * 60
_BEFORE_STOP_SECONDS = 300
# After a boot, time for `up` to move the deadline of a machine that was paused.
_GRACE_SECONDS = 300
_KEY_CHECK_SECONDS = 3600


class Guard:
    """Looks again and again at when the machine is due to end."""

    def __init__(self, settings: GuardSettings, paths: GuardPaths = GUARD) -> None:
        self.settings = settings
        self._paths = paths
        self._stack = Paths(Path(settings["root"]))
        self._activity = Activity(self._stack.root)
        now = time.time()
        # With no state, the host has just booted.
        before = read_json(paths.state)
        shortest = min(settings["idle"] or math.inf, settings["span"] or math.inf)
        self._poll_seconds = max(0.5, min(10, shortest / 10))
        self._last_use: float = max(before.get("last_use", now), settings["armed_at"])
        not_before = before.get("not_before", 0)
        may_pause = settings["requests"] is None and now - settings["armed_at"] > 10
        if may_pause and not before:
            not_before = now + min(_GRACE_SECONDS, shortest)
            self._renew_after_pause(now)
        self._not_before: float = max(not_before, settings.get("not_before", 0))
        self._problem: str | None = None
        self._key_checked_at = now
        self._warned_at = 0.0
        self._attempts = 0

    def look(self) -> None:
        """Publish the state and warn; then try to stop the machine if it is due, or else pause."""
        now = time.time()
        due, why = self._find_due()
        warning = self._word_warning(due, now)
        self._publish(due, why, warning)
        if warning and now - self._warned_at >= _REPEAT_SECONDS:
            self._warned_at = now
            _tell_terminals(warning)
        elif not warning:
            self._warned_at = 0
        if due is not None and now >= max(due, self._not_before) and self.settings["acts"]:
            self._stop(why)
            return
        self._attempts = 0
        if self.settings["requests"] and now - self._key_checked_at >= _KEY_CHECK_SECONDS:
            self._key_checked_at = now
            self._problem = find_key_problem(self.settings["requests"], tries=3)
        time.sleep(self._poll_seconds)
        self._last_use = max(self._last_use, self._activity.find_last_use())

    def _renew_after_pause(self, now: float) -> None:
        """Give the machine its hours anew if it boots long after its deadline: it was paused."""
        end = self.settings["deadline"]
        span = self.settings["span"]
        if end is not None and span is not None and now - end > _GRACE_SECONDS:
            self.settings["deadline"] = now + span
            with suppress(OSError):
                write_whole(self._paths.settings, json.dumps(self.settings), 0o600)

    def _find_due(self) -> tuple[float | None, str]:
        """Return when the machine is to end, and why."""
        if (request := self._stack.stop_request).exists():
            return 0, " ".join(read_text(request).split())[:200] or "a stop was asked for"
        ends = []
        if self.settings["deadline"] is not None:
            ends.append((self.settings["deadline"], "it reached max_hours"))
        if idle := self.settings["idle"]:
            end = max(self._last_use + idle, self.settings["held_until"])
            ends.append((end, f"it was idle for {idle / 60:g} min"))
        return min(ends, default=(None, ""))

    def _word_warning(self, due: float | None, now: float) -> str | None:
        if not due or due - now > WARNING_SECONDS:
            return None
        if due == self.settings["deadline"]:
            reason = "at max_hours"
            remedy = "To keep it, run"
        # With a short limit, someone who is working would otherwise be warned all the time.
        elif now - self._last_use < min(60, (self.settings["idle"] or 0) / 2):
            return None
        else:
            reason = "for being idle"
            remedy = "Use it, or run"
        minutes = max(0, math.ceil((due - now) / 60))
        return (
            f"This machine is stopped and its disk erased in {minutes} min, {reason}. {remedy} "
            f"`llamalift extend 1h -s {self.settings['stack']}` on your computer."
        )

    def _publish(self, due: float | None, why: str, warning: str | None) -> None:
        state: GuardState = {
            "at": time.time(),
            "armed_at": self.settings["armed_at"],
            "last_use": self._last_use,
            "not_before": self._not_before,
            "deadline": self.settings["deadline"],
            "due": due,
            "why": why,
            "warning": warning,
            "problem": self._problem,
        }
        with suppress(OSError):
            write_whole(self._paths.warning, f"llamalift: {warning}\n" if warning else "")
            write_whole(self._paths.state, json.dumps(state))

    def _stop(self, why: str) -> None:
        if not self._attempts:
            _tell_terminals(f"This machine is being stopped, since {why}.")
            _run_before_stop(self._stack)
        outcome = ask_to_stop(self.settings["requests"], why, self._attempts)
        with suppress(OSError):
            print(f"stopping, since {why}: {outcome}", flush=True)
        if self._attempts > 2:
            self._problem = f"The host is trying to stop itself: {outcome}."
        time.sleep(min(2 ** min(self._attempts, 6), 60))
        self._attempts += 1
        # While the cloud refuses, someone may have come back to it.
        self._last_use = max(self._last_use, self._activity.find_last_use())


def main() -> None:
    """Guard the machine until this process is ended."""
    guard = Guard(json.loads(GUARD.settings.read_bytes()))
    while True:
        guard.look()


def _tell_terminals(text: str) -> None:
    for path in list_terminals():
        # A terminal whose reader has gone must not hold the guard up.
        with suppress(OSError):
            terminal = os.open(path, os.O_WRONLY | os.O_NOCTTY | os.O_NONBLOCK)
            try:
                os.write(terminal, f"\r\n\allamalift: {text}\r\n".encode())
            finally:
                os.close(terminal)


def _run_before_stop(stack: Paths) -> None:
    limit = time.monotonic() + _BEFORE_STOP_SECONDS
    for program in sorted(stack.before_stop.glob("*")):
        with suppress(OSError, KeyError):
            owner = pwd.getpwuid(stack.root.stat().st_uid)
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
