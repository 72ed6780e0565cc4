"""What a stack's machine has cost, how long it has left, and afterwards why it stopped."""

import time
from dataclasses import dataclass
from typing import Any

from llamalift.errors import LlamaliftError
from llamalift.planner.warnings import REAP_GAP
from llamalift.project import records
from llamalift.targets.rented.guard import deadline, host_report
from llamalift.values.machine import History, Machine
from llamalift.values.progress import duration
from llamalift.workflows.reap.last_run import last_success
from llamalift.workflows.stack import Health, StackState


@dataclass
class Meter:
    history: History | None = None
    price: float = 0
    """USD an hour, as of now."""
    idle_left: float | None = None
    problem: str | None = None
    reaped_at: float | None = None
    ends_at: float | None = None
    """A running job's time limit."""

    def rows(self) -> dict[str, str]:
        if (history := self.history) is None:
            return {"Time left": words} if (words := self.left_words()) else {}
        if history.ended_at:
            ago = f"{'' if history.exact else 'at least '}{_ago(history.ended_at)}"
            return {
                "Stopped": f"{history.machine.id}, {ago}: {history.reason}",
                "Spend": self.spend_words(),
            }
        limits = history.machine.limits
        rows = {
            "Billing": f"for {duration(time.time() - history.machine.launched_at)}",
            "Spend": self.spend_words(),
            "Time left": self.left_words() or "no limit: it bills until `llamalift down`",
            "Guard": f"enforced by {limits.enforce}. {self.problem or ''}" if limits else "",
        }
        if limits and limits.enforce == "reap":
            late = time.time() - (self.reaped_at or 0) > REAP_GAP
            remedy = "; run `llamalift reap --install`" * late
            rows["Last reap"] = f"{_ago(self.reaped_at) if self.reaped_at else 'never'}{remedy}"
        return rows

    def spend_words(self) -> str:
        exact = not self.history or self.history.exact
        return f"{'about' if exact else 'at most'} ${self._spend():.2f}" if self.history else ""

    def left_words(self) -> str | None:
        left, words = self._left(), []
        if left is not None:
            words.append(duration(left) if left > 0 else "overdue")
        limits = self.history and not self.history.ended_at and self.history.machine.limits
        if self.idle_left is not None:
            words.append(f"{duration(max(0, self.idle_left))} if it stays idle")
        elif limits and limits.idle_minutes:
            words.append(f"at most {duration(limits.idle_minutes * 60)} idle")
        return ", or ".join(words) or None

    def plain(self) -> dict[str, Any]:
        history = self.history
        limits = history.machine.limits if history and not history.ended_at else None
        stopped = None
        if history and history.ended_at:
            stopped = {"id": history.machine.id, "at": history.ended_at, "reason": history.reason}
        watch = {"idle_seconds_left": self.idle_left, "problem": self.problem}
        return {
            "spend_usd": round(self._spend(), 4),
            "seconds_left": self._left(),
            "guard": limits and {**limits.plain(), **watch, "last_reap": self.reaped_at},
            "stopped": stopped,
        }

    def _spend(self) -> float:
        return (
            self.history.machine.spend(self.history.ended_at or time.time()) if self.history else 0
        )

    def _left(self) -> float | None:
        history = self.history
        end = deadline(history.machine, history) if history and not history.ended_at else None
        end = end or self.ends_at
        return end and end - time.time()


def read_meter(state: StackState, health: Health) -> Meter:
    project, machine = state.project, state.machine
    if machine is None:
        ended = [each for each in records.tenures(project, state.stack) if each.ended_at]
        return Meter(max(ended, key=lambda history: history.ended_at or 0, default=None))
    if machine.offer is None:
        return Meter(
            ends_at=machine.job.ends_at if machine.job and health.state != "gone" else None
        )
    history = records.history_of(project, machine).model_copy(update={"machine": machine})
    if health.state == "gone" or health.paused:
        return Meter(history)
    meter = Meter(history, machine.offer.price)
    if machine.limits:
        meter.reaped_at = last_success(project)
        _ask_host(meter, state, machine)
    return meter


def _ask_host(meter: Meter, state: StackState, machine: Machine) -> None:
    if not (machine.armed and machine.host_key):
        meter.problem = "It is not armed yet."
    elif key := state.keys.get("ssh_key"):
        try:
            said = host_report(state.project, machine, key)
        except LlamaliftError:
            meter.problem = "The host cannot be asked."
            return
        meter.problem = said["problem"] if said else "It is not running on the host."
        meter.idle_left = said["left"] if "idle" in said.get("why", "") else None


def _ago(moment: float) -> str:
    return f"{duration(max(0, time.time() - moment))} ago"
