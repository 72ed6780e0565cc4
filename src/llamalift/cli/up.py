"""`up`."""

import os
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext

from llamalift.cli.billing import notices, warn_of_orphans
from llamalift.cli.hints import command
from llamalift.cli.output import Output
from llamalift.clouds import open_cloud
from llamalift.errors import LlamaliftError
from llamalift.infra.state import StackState
from llamalift.infra.workspace import Export, Workspace
from llamalift.plan.plan import Plan
from llamalift.project import records
from llamalift.project.planning import plan_spec
from llamalift.project.preflight import (
    PRICE_VARIABLE,
    REPLACE_VARIABLE,
    before_renting,
    preflight,
    require_consent,
    why_replace,
)
from llamalift.project.project import Project
from llamalift.project.release import status_of
from llamalift.spec.load import at_lines, load_spec
from llamalift.values.machine import Machine
from llamalift.values.timeline import Span, draw


def bring_up(
    output: Output, project: Project, stack: str, yes: bool, replace: bool, export: Export | None
) -> None:
    if replace:
        os.environ[REPLACE_VARIABLE] = "1"
    try:
        with at_lines(project.stack_file(stack)):
            _bring_up(output, project, stack, yes, export)
    except LlamaliftError as error:
        # Whatever failed, a machine that bills is mentioned.
        if "billing" not in str(error):
            error.args = ("\n".join([str(error), *notices(project, stack)]),)
        raise


def _bring_up(
    output: Output, project: Project, stack: str, yes: bool, export: Export | None
) -> None:
    started, spec = time.time(), load_spec(project.stack_file(stack))
    warn_of_orphans(output)
    fresh = spec.machine.rented and not records.load(project, stack)
    with ThreadPoolExecutor(1) as beside:
        with before_renting() if fresh else nullcontext():
            with output.working():
                workspace = Workspace(project, spec.mirrors.conda, output.report("pulumi"))
                loading = beside.submit(StackState.load, project, stack, workspace, export)
                plan = plan_spec(
                    project, spec, project.lock_file(stack), True, output.report("models")
                )
                if spec.machine.rented:
                    open_cloud(spec.machine.cloud)  # loads its libraries while we wait
                if not (state := loading.result()).exists:
                    workspace.create_stacks([stack])
            kept = _agree(output, plan, state.machine, yes)
        with output.working():
            output.status("pulumi: comparing the stack with its machine")
            # A refresh would ask the cloud what we just have. The host is asked side by side.
            checking = beside.submit(state.still_proven) if kept and state.serves(plan) else None
            outcome = workspace.up(
                stack,
                output.message,
                refresh=not checking and bool(state.machines or state.foreign or state.unreadable),
            )
            if checking and not checking.result():
                outcome = workspace.up(stack, output.message)
    _summarise(output, state.after(outcome, workspace), outcome.changed, started)


def _agree(output: Output, plan: Plan, machine: Machine | None, yes: bool) -> bool:
    """Show what would be rented or erased, and hold Pulumi to what the user agrees to.

    Returns whether the machine stays.
    """
    os.environ[PRICE_VARIABLE] = ""
    if machine and machine.offer and not (machine.id and status_of(machine).alive):
        machine = None
    if machine:
        if not (reason := why_replace(machine, plan)):
            # Should it end in the next seconds, its successor may cost no more.
            os.environ[PRICE_VARIABLE] = str(machine.offer.price) if machine.offer else ""
            return True
        require_consent(machine, reason)
    offers = preflight(plan)
    actions = [f"stop {machine}, which erases its disk"] if machine and machine.offer else []
    if offers:
        best = offers[0]
        sizes = [(best.cpus, "vCPUs"), (best.ram_gb, "GB of RAM"), (best.disk_gb, "GB of disk")]
        output.note(f"Offer: {best} ({', '.join(f'{n:g} {unit}' for n, unit in sizes if n)})")
        actions.append(f"rent it for ${best.price:.2f} an hour")
        os.environ[PRICE_VARIABLE] = str(best.price)
    if actions:
        question = ", and ".join(actions)
        output.confirm(f"{question[0].upper()}{question[1:]}?", yes)
    return False


def _timeline(state: StackState, machine: Machine, started: float) -> list[Span]:
    """Empty unless the steps ran this time."""
    steps = [Span(**each) for each in (state.server or {})["outputs"].get("timeline", ())]
    if not steps or steps[0].start < started:
        return []
    launched = machine.launched_at if machine.launched_at > started else steps[0].start
    before = {"pulumi": (started, launched), "machine": (launched, steps[0].start)}
    spans = [Span(step=n, start=a, end=b, critical=True) for n, (a, b) in before.items() if b > a]
    return [*spans, *steps]


def _summarise(output: Output, state: StackState, changed: bool, started: float) -> None:
    (plan, proof), machine = state.served(), state.machine
    assert machine is not None
    timeline = _timeline(state, machine, started)
    url, project, stack = plan.base_url, state.project, state.stack
    reach: dict[str, object] = {"Python": proof.python} if proof.python else {}
    if url:
        reach["Base URL"] = url if machine.cloud == "local" else f"{url}, once connected"
        reach["Connect"] = command(project, stack, "connect")
    else:
        reach |= {f"File of {model.alias}": model.path for model in proof.models}
        reach["Shell"] = command(project, stack, "ssh")
    output.say(f"\nStack {state.stack} is ready{'' if changed else '; nothing had to change'}.")
    output.table(
        {
            "Asked": proof.prompt,
            "Answer": " ".join(proof.answer.split()),
            "Model": "\n".join(f"{m.alias}, {m.context:,} tokens" for m in plan.models),
            "Machine": machine,
            **reach,
            "Stop": command(project, stack, "down"),
        }
    )
    if timeline:
        output.say(f"\n{draw(timeline)}")
    output.result(
        {
            "stack": state.stack,
            "state": "ready",
            "changed": changed,
            "base_url": url,
            "models": [model.summary() for model in plan.models],
            "machine": machine.summary(),
            "proof": proof.plain(),
            "timeline": [span.plain() for span in timeline],
        }
    )
