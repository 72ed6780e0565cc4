"""`status`."""

import time

from llamalift.cli.billing import warn_of_orphans
from llamalift.cli.hints import command
from llamalift.cli.output import Output
from llamalift.errors import BadInput, suggest
from llamalift.infra.state import StackState
from llamalift.project import records
from llamalift.project.project import Project
from llamalift.values.progress import duration


def show_status(output: Output, project: Project, stack: str) -> None:
    with output.working():
        state = StackState.load(project, stack)
        machine, health = state.machine, state.health()
    warn_of_orphans(output)
    if machine is None and stack not in project.stacks():
        raise BadInput(f"There is no stack {stack}. {suggest(stack, project.stacks())}")
    models = state.served()[0].models if health.proof else ()
    billing = machine and machine.offer and health.state != "gone"
    elsewhere = sorted({m.stack for m in records.load(project) if m.offer and m.stack != stack})
    rows = {
        "Why": health.reason,
        "Machine": machine,
        "Address": machine and machine.offer and machine.address,
        "Billing": machine and billing and f"for {duration(time.time() - machine.launched_at)}",
        "Model": "\n".join(f"{model.alias}, {model.context:,} tokens" for model in models),
        "Engine": health.proof
        and f"install {health.proof.install}, backend {health.proof.backend}",
        "Python": health.proof and health.proof.python,
        "Proof": health.proof,
        "Next": health.state not in ("ready", "starting") and command(project, stack, "up"),
        "Stop": billing and command(project, stack, "down"),
        "Also rented": ", ".join(elsewhere),
    }
    output.say(f"Stack {stack} is {health.state}.")
    output.table({name: value for name, value in rows.items() if value})
    output.result(
        {
            "stack": stack,
            "state": health.state,
            "reason": health.reason,
            "machine": machine and machine.summary(),
            "models": [model.summary() for model in models],
            "proof": health.proof and health.proof.plain(),
        }
    )
