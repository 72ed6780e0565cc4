"""`status --watch`."""

import time
from collections.abc import Iterator
from typing import Any

from rich.console import Console
from rich.live import Live
from rich.text import Text

from llamalift.cli.keys import serving_key
from llamalift.cli.render.output import Output, printable
from llamalift.debug import suppress
from llamalift.errors import LlamaliftError
from llamalift.plan.watch import digest
from llamalift.project import records
from llamalift.project.project import Project
from llamalift.provision.prove import VENDORS
from llamalift.targets.access import agent_on
from llamalift.targets.rented.release import has_ended
from llamalift.values.machine import Machine
from llamalift.workflows.stack import StackState

_INTERVAL = 2
Reading = dict[str, Any]


def keep_watching(output: Output, project: Project, stack: str) -> None:
    """Until Ctrl-C. With --json, one reading."""
    readings, console = _readings(project, stack), Console(highlight=False)
    first = next(readings)
    if output.as_json:
        output.result({"stack": stack, **first})
        return
    with suppress(KeyboardInterrupt):
        if console.is_terminal:
            with Live(_panel(stack, first), console=console, auto_refresh=False) as live:
                for reading in readings:
                    live.update(_panel(stack, reading), refresh=True)
        else:
            output.say(_line(first))
            for reading in readings:
                output.say(_line(reading))


def _readings(project: Project, stack: str) -> Iterator[Reading]:
    while True:
        # Read again after each break, since `up` may have changed the server or the machine.
        state = StackState.load(project, stack)
        machine = state.require_machine()
        try:
            for reading in _from_host(state, machine):
                yield {**reading, **_spend(machine)}
        except LlamaliftError as error:
            if has_ended(machine):
                raise LlamaliftError(f"The machine {machine} has ended.") from None
            silent = {"state": "broken", "gpus": [], "models": [], "warnings": [str(error)]}
            yield {**silent, **_spend(machine)}
            time.sleep(_INTERVAL)


def _from_host(state: StackState, machine: Machine) -> Iterator[Reading]:
    proof, key = state.served()[1], serving_key(state)
    with agent_on(state.project, machine, state.keys.get("ssh_key")) as agent:
        if not agent.install(create=False):
            raise LlamaliftError("our folder on the host is gone")
        # On other backends the driver's figures are not those of the server's device.
        ask = {"key": key, "vendor": VENDORS.get(proof.backend)}
        before, then, pause = agent.call("sample", **ask), time.monotonic(), _INTERVAL / 2
        while True:
            time.sleep(pause)
            now, at = agent.call("sample", **ask), time.monotonic()
            yield digest(proof, before, now, at - then)
            if now["stamp"] != proof.stamp or not records.find(
                state.project, state.stack, machine.name
            ):
                return
            before, then, pause = now, at, _INTERVAL


def _spend(machine: Machine) -> Reading:
    price = machine.offer and machine.offer.price
    return {"spend": round(machine.spend(time.time()), 4), "price": price}


def _rows(reading: Reading) -> dict[str, str]:
    rows = {}
    for n, gpu in enumerate(reading["gpus"]):
        parts = [
            gpu["percent"] is not None and f"{gpu['percent']}% busy",
            gpu["total_mib"] and f"{gpu['used_mib'] or 0:,} of {gpu['total_mib']:,} MiB",
        ]
        rows[f"GPU {n}"] = ", ".join(part for part in parts if part) or "the driver does not tell"
    for model in reading["models"]:
        if model["loaded"]:
            waiting = f", {model['waiting']} waiting" * bool(model["waiting"])
            slots = f"{model['busy']} of {model['slots']} slots busy{waiting}"
            rows[model["alias"]] = f"{slots}, {model['tokens_per_second']:,.1f} tokens a second"
        elif model["slots"]:
            rows[model["alias"]] = "not loaded"
    if reading["price"]:
        rows["Spend"] = f"${reading['spend']:.2f}, at ${reading['price']:.2f} an hour"
    return rows


def _line(reading: Reading) -> str:
    parts = [f"{time.strftime('%H:%M:%S')} {reading['state']}"]
    parts += [f"{name}: {value}" for name, value in _rows(reading).items()]
    return " | ".join([*parts, *(f"warning: {each}" for each in reading["warnings"])])


def _panel(stack: str, reading: Reading) -> Text:
    rows = _rows(reading)
    width = max(map(len, rows), default=0)
    text = Text(
        f"Stack {stack} is {reading['state']} at {time.strftime('%H:%M:%S')}. Ctrl-C ends this."
    )
    for name, value in rows.items():
        text.append(printable(f"\n  {name:<{width}}  {value}"))
    for warning in reading["warnings"]:
        text.append(printable(f"\nwarning: {warning}"), style="bold red")
    return text
