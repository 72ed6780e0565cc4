"""What `history` prints: tables, JSON or CSV."""

import csv
import sys
from datetime import datetime, timezone
from typing import Any

from llamalift.cli.render.output import Output
from llamalift.project.project import Project
from llamalift.text import defuse_formula, printable
from llamalift.workflows.status.history import Consumption, Rental, add_up, by_month, by_stack

_CSV_COLUMNS = (
    *("month", "project", "stack", "server", "cloud", "id", "region", "gpu", "gpus", "state"),
    *("launched_at", "ended_at", "exact", "usd_per_hour", "hours", "spend_usd", "reason"),
)
_STATES = {"running": "still running", "off": "switched off", "unconfirmed": "may be running"}


def show_history(output: Output, rentals: list[Rental], here: Project | None) -> None:
    """Print each machine, and then the sums by stack and by month. `here` goes unnamed."""
    stacks = by_stack(rentals)
    months = by_month(rentals)
    total = add_up([each.usage for each in rentals])
    if rentals:
        # The machine is last, so that a narrow terminal splits off only that long column.
        titles = ["Launched (UTC)", "Stack", "Hours", "Cost", "End", "Machine"]
        rows = [_machine_row(each, here) for each in rentals]
        numbers = [each.history.machine.replica for each in rentals]
        if max(numbers) > 1:
            titles.insert(2, "Replica")
            rows = [[*row[:2], str(n), *row[2:]] for row, n in zip(rows, numbers, strict=True)]
        output.columns(titles, rows)
        named = {_title(*stack, here): usages for stack, usages in stacks.items()}
        _show_sums(output, "Stack", named)
        _show_sums(output, "Month", months)
        output.say(f"\nIn all: {total.hours:,.2f} hours, about ${total.usd:,.2f}.")
    elif here:
        output.say("This project has rented no machine. With --all, your other projects count too.")
    else:
        output.say("No project on this computer has rented a machine.")
    output.result(
        {
            "machines": [
                {**_machine_json(each), "months": _months_json([each])} for each in rentals
            ],
            "stacks": [
                {"project": str(project.last_root), "stack": stack, **_sum_json(usages)}
                for (project, stack), usages in stacks.items()
            ],
            "months": _months_json(rentals),
            **_usage_json(total),
        }
    )


def write_csv(rentals: list[Rental]) -> None:
    """Print a row for each month of each machine, so that any sum over the rows is right."""
    writer = csv.DictWriter(sys.stdout, _CSV_COLUMNS, extrasaction="ignore", lineterminator="\n")
    writer.writeheader()
    for rental in rentals:
        machine = _machine_json(rental)
        for moment in ("launched_at", "ended_at"):
            machine[moment] = _format_time(machine[moment], "%Y-%m-%dT%H:%M:%SZ")
        for month, usage in rental.months.items():
            row = {**machine, "month": month, **_usage_json(usage)}
            writer.writerow({name: _csv_cell(value) for name, value in row.items()})


def _machine_row(rental: Rental, here: Project | None) -> list[str]:
    history = rental.history
    machine = history.machine
    cost = ""
    if machine.offer:
        cost = f"${rental.usage.usd:,.2f}" if history.exact else f"at most ${rental.usage.usd:,.2f}"
    return [
        _format_time(machine.launched_at, "%Y-%m-%d %H:%M"),
        _title(rental.project, machine.stack, here),
        f"{rental.usage.hours:,.2f}",
        cost,
        _STATES.get(rental.state) or " ".join((history.reason or "it has ended").split()),
        str(machine) if machine.offer or machine.job else f"{machine.id} on {machine.cloud}",
    ]


def _show_sums(output: Output, title: str, groups: dict[str, list[Consumption]]) -> None:
    rows = []
    for name, usages in groups.items():
        total = add_up(usages)
        rows.append([name, str(len(usages)), f"{total.hours:,.2f}", f"${total.usd:,.2f}"])
    output.say()
    output.columns([title, "Machines", "Hours", "Cost"], rows)


def _title(project: Project, stack: str, here: Project | None) -> str:
    return stack if here and project.root == here.root else f"{stack} ({project.last_root})"


def _machine_json(rental: Rental) -> dict[str, Any]:
    history = rental.history
    machine = history.machine
    offer = machine.offer
    return {
        "project": str(rental.project.last_root),
        "stack": machine.stack,
        "server": machine.name,
        "replica": machine.replica,
        "cloud": machine.cloud,
        "id": machine.id,
        "region": machine.region,
        "gpu": offer.gpu_name if offer else None,
        "gpus": offer.gpus if offer else None,
        "state": rental.state,
        "launched_at": machine.launched_at or None,
        "ended_at": history.ran_until,
        "exact": history.exact,
        "usd_per_hour": offer.price if offer else None,
        **_usage_json(rental.usage),
        "reason": history.reason if rental.state == "ended" else None,
    }


def _months_json(rentals: list[Rental]) -> list[dict[str, object]]:
    return [{"month": month, **_sum_json(usages)} for month, usages in by_month(rentals).items()]


def _sum_json(usages: list[Consumption]) -> dict[str, float]:
    return {"machines": len(usages), **_usage_json(add_up(usages))}


def _usage_json(usage: Consumption) -> dict[str, float]:
    return {"hours": round(usage.hours, 6), "spend_usd": round(usage.usd, 6)}


def _csv_cell(value: object) -> object:
    return defuse_formula(printable(value)) if isinstance(value, str) else value


def _format_time(moment: float | None, pattern: str) -> str:
    return datetime.fromtimestamp(moment, timezone.utc).strftime(pattern) if moment else ""
