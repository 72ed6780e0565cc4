"""A machine's spend and time left, as `status` and `extend` show them."""

import time
from typing import TYPE_CHECKING

from llamalift.planner.warnings import is_reap_late
from llamalift.values.progress import duration
from llamalift.workflows.status.meter import MeterReading

if TYPE_CHECKING:
    from llamalift.workflows.machine.extend import ExtendResult


def meter_rows(meter: MeterReading) -> dict[str, str]:
    """Return the rows on what a machine costs and when it stops, or on why it has stopped."""
    history = meter.history
    limits = meter.limits
    if history is None:
        return {"Time left": describe_time_left(meter)}
    if history.ended_at:
        when = _describe_end(history.ended_at, exact=history.exact)
        return {
            "Stopped": f"{history.machine.id}, {when}: {history.reason}",
            "Spend": describe_spend(meter),
        }
    rows = {
        "Billing": f"for {duration(time.time() - history.machine.launched_at)}",
        "Spend": describe_spend(meter),
        "Time left": describe_time_left(meter) or "no limit: it bills until `llamalift down`",
    }
    if limits:
        rows["Guard"] = f"enforced by {limits.enforce}"
        if meter.guard_problem:
            rows["Guard"] += f". {meter.guard_problem}"
    if limits and limits.enforce == "reap":
        rows["Last reap"] = _ago(meter.reaped_at) if meter.reaped_at else "never"
        if is_reap_late(meter.reaped_at):
            rows["Last reap"] += "; run `llamalift reap --install`"
    return rows


def describe_spend(meter: MeterReading) -> str:
    """Say what a rented machine has cost. For any other, return an empty text."""
    if meter.history is None:
        return ""
    return f"{'about' if meter.history.exact else 'at most'} ${meter.spend:.2f}"


def describe_time_left(meter: MeterReading) -> str:
    """Say how long a machine has left. If nothing limits it, return an empty text."""
    ends = []
    if meter.seconds_left is not None:
        ends.append(duration(meter.seconds_left) if meter.seconds_left > 0 else "overdue")
    if meter.idle_seconds_left is not None:
        ends.append(f"{duration(max(0, meter.idle_seconds_left))} if it stays idle")
    elif meter.limits and meter.limits.idle_minutes:
        ends.append(f"at most {duration(meter.limits.idle_minutes * 60)} idle")
    return ", or ".join(ends)


def describe_extension(result: "ExtendResult") -> str:
    """Say how long a stack's machines have after `extend`."""
    subject = f"The machine of {result.stack}"
    left = duration(result.seconds_left)
    if len(result.replicas) > 1:
        subject = f"Each of the {len(result.replicas)} replicas of {result.stack}"
        left += " or more"
    if result.deadline:
        return f"{subject} can now run for another {left}."
    return f"{subject} will not count as idle for the next {left}."


def meter_json(meter: MeterReading) -> dict[str, object]:
    """Return what `meter_rows` shows, for --json."""
    history = meter.history
    guard = None
    if meter.limits:
        guard = {
            **meter.limits.plain(),
            "idle_seconds_left": meter.idle_seconds_left,
            "problem": meter.guard_problem,
            "last_reap": meter.reaped_at,
        }
    stopped = None
    if history and history.ended_at:
        stopped = {"id": history.machine.id, "at": history.ended_at, "reason": history.reason}
    return {
        "spend_usd": round(meter.spend, 4),
        "seconds_left": meter.seconds_left,
        "guard": guard,
        "stopped": stopped,
    }


def _describe_end(ended_at: float, *, exact: bool) -> str:
    """Say when a machine ended. Unless `exact`, `ended_at` is the latest that it can have been."""
    if exact:
        return _ago(ended_at)
    # Of a machine that has only just been found gone, that bound says nothing.
    if time.time() - ended_at < 60:
        return "at an unknown time"
    return f"at least {_ago(ended_at)}"


def _ago(moment: float) -> str:
    return f"{duration(max(0, time.time() - moment))} ago"
