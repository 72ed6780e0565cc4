"""What `status --watch` shows: a panel on a terminal, and otherwise a line for each reading."""

import shutil
import time
from collections.abc import Callable, Iterator
from typing import TypeVar

from rich.console import Console
from rich.live import Live
from rich.text import Text

from llamalift.cli.render.output import Output
from llamalift.cli.render.tables import align_columns, align_pairs
from llamalift.cli.spinner import can_redraw
from llamalift.debug import suppress
from llamalift.plan.watch import WatchSummary
from llamalift.text import printable
from llamalift.workflows.status.watch import WatchReading

T = TypeVar("T")


def show_readings(output: Output, stack: str, readings: Iterator[WatchReading]) -> None:
    """Show each reading until Ctrl-C. With --json, print the first one and return."""
    first = next(readings)
    if output.as_json:
        output.result(_readings_json(stack, [first]))
        return
    _keep_showing(output, first, readings, lambda reading: _panel(stack, reading), _line)


def show_replica_readings(output: Output, stack: str, rounds: Iterator[list[WatchReading]]) -> None:
    """Do as `show_readings` does, with a line for each replica."""
    first = next(rounds)
    if output.as_json:
        output.result(_readings_json(stack, first))
        return
    _keep_showing(output, first, rounds, lambda each: _replica_panel(stack, each), _replica_lines)


def _keep_showing(
    output: Output,
    first: T,
    later: Iterator[T],
    panel: Callable[[T], Text],
    line: Callable[[T], str],
) -> None:
    terminal = Console(highlight=False)
    with suppress(KeyboardInterrupt):
        if can_redraw(terminal):
            with Live(panel(first), console=terminal, auto_refresh=False) as live:
                for reading in later:
                    live.update(panel(reading), refresh=True)
        else:
            output.say(line(first))
            for reading in later:
                output.say(line(reading))


def _readings_json(stack: str, readings: list[WatchReading]) -> dict[str, object]:
    """Describe the first replica, and under `replicas` each."""
    idle = WatchSummary(state="absent", gpus=[], models=[], warnings=[])
    first, *replicas = (
        {"replica": each.replica, **each.server, "spend": each.spend, "price": each.price}
        for each in [readings[0] if readings else WatchReading(idle, 0, None), *readings]
    )
    del first["replica"]
    return {"stack": stack, **first, "replicas": replicas}


def _replica_lines(readings: list[WatchReading]) -> str:
    lines = [_line(each, f"replica {each.replica} ") for each in readings]
    return "\n".join([*lines, f"{time.strftime('%H:%M:%S')} {_describe_total(readings)}"])


def _replica_panel(stack: str, readings: list[WatchReading]) -> Text:
    now = time.strftime("%H:%M:%S")
    text = Text(f"Stack {stack} at {now}: {_describe_total(readings)}. Ctrl-C ends this.")
    rows = [
        [f"Replica {each.replica}", each.server["state"], " | ".join(_parts(each))]
        for each in readings
    ]
    for line in align_columns(rows, indent="  "):
        text.append(printable(f"\n{line}"))
    for each in readings:
        for warning in each.server["warnings"]:
            text.append(
                printable(f"\nwarning: replica {each.replica}: {warning}"), style="bold red"
            )
    return text


def _describe_total(readings: list[WatchReading]) -> str:
    if not readings:
        return "no replica runs"
    ready = [each for each in readings if each.server["state"] == "ready"]
    models = [model for each in ready for model in each.server["models"] if model["loaded"]]
    parts = [
        f"{len(ready)} of {len(readings)} replicas ready",
        f"{sum(m['busy'] for m in models)} of {sum(m['slots'] or 0 for m in models)} slots busy",
        f"{sum(model['tokens_per_second'] for model in models):,.1f} tokens a second",
    ]
    if price := sum(each.price or 0 for each in readings):
        parts.append(f"${sum(each.spend for each in readings):.2f} at ${price:.2f} an hour")
    return ", ".join(parts)


def _parts(reading: WatchReading) -> list[str]:
    return [f"{name}: {value}" for name, value in _rows(reading).items()]


def _line(reading: WatchReading, whose: str = "") -> str:
    parts = [f"{time.strftime('%H:%M:%S')} {whose}{reading.server['state']}", *_parts(reading)]
    parts += [f"warning: {warning}" for warning in reading.server["warnings"]]
    return " | ".join(parts)


def _panel(stack: str, reading: WatchReading) -> Text:
    now = time.strftime("%H:%M:%S")
    text = Text(f"Stack {stack} is {reading.server['state']} at {now}. Ctrl-C ends this.")
    for line in align_pairs(_rows(reading), line_width=shutil.get_terminal_size().columns):
        text.append(printable(f"\n{line}"))
    for warning in reading.server["warnings"]:
        text.append(printable(f"\nwarning: {warning}"), style="bold red")
    return text


def _rows(reading: WatchReading) -> dict[str, str]:
    rows = {}
    for number, gpu in enumerate(reading.server["gpus"]):
        parts = []
        if gpu["percent"] is not None:
            parts.append(f"{gpu['percent']}% busy")
        if gpu["total_mib"]:
            parts.append(f"{gpu['used_mib'] or 0:,} of {gpu['total_mib']:,} MiB")
        rows[f"GPU {number}"] = ", ".join(parts) or "the driver does not tell"
    for model in reading.server["models"]:
        if model["loaded"]:
            slots = f"{model['busy']} of {model['slots']} slots busy"
            if model["waiting"]:
                slots += f", {model['waiting']} waiting"
            rows[model["alias"]] = f"{slots}, {model['tokens_per_second']:,.1f} tokens a second"
        elif model["slots"]:
            rows[model["alias"]] = "not loaded"
    if reading.price:
        rows["Spend"] = f"${reading.spend:.2f}, at ${reading.price:.2f} an hour"
    return rows
