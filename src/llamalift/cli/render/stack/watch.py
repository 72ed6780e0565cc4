"""What `status --watch` shows: a panel on a terminal, and otherwise a line for each reading."""

import shutil
import time
from collections.abc import Iterator

from rich.console import Console
from rich.live import Live
from rich.text import Text

from llamalift.cli.render.output import Output, can_redraw
from llamalift.cli.render.tables import align_pairs
from llamalift.debug import suppress
from llamalift.text import printable
from llamalift.workflows.status.watch import WatchReading


def show_readings(output: Output, stack: str, readings: Iterator[WatchReading]) -> None:
    """Show each reading until Ctrl-C. With --json, print the first one and return."""
    first = next(readings)
    if output.as_json:
        output.result({"stack": stack, **first.server, "spend": first.spend, "price": first.price})
        return
    terminal = Console(highlight=False)
    with suppress(KeyboardInterrupt):
        if can_redraw(terminal):
            with Live(_panel(stack, first), console=terminal, auto_refresh=False) as live:
                for reading in readings:
                    live.update(_panel(stack, reading), refresh=True)
        else:
            output.say(_line(first))
            for reading in readings:
                output.say(_line(reading))


def _line(reading: WatchReading) -> str:
    parts = [f"{time.strftime('%H:%M:%S')} {reading.server['state']}"]
    parts += [f"{name}: {value}" for name, value in _rows(reading).items()]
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
