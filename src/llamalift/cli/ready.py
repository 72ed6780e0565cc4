"""What `up` prints once a stack is ready."""

from llamalift.cli.render.hints import command
from llamalift.cli.render.output import Output
from llamalift.plan.offers import expected_room
from llamalift.plan.plan import Plan
from llamalift.plan.sizing.context import explain_context, sharers
from llamalift.values.machine import Machine
from llamalift.values.timeline import Span, draw
from llamalift.workflows.stack import StackState


def _timeline(state: StackState, machine: Machine, started: float) -> list[Span]:
    """Empty unless the steps ran this time."""
    steps = [Span(**each) for each in (state.server or {})["outputs"].get("timeline", ())]
    if not steps or steps[0].start < started:
        return []
    launched = machine.launched_at if machine.launched_at > started else steps[0].start
    before = {"pulumi": (started, launched), "machine": (launched, steps[0].start)}
    spans = [Span(step=n, start=a, end=b, critical=True) for n, (a, b) in before.items() if b > a]
    return [*spans, *steps]


def _shared_contexts(plan: Plan, machine: Machine) -> dict[str, str]:
    """Return a row for each model whose requests can fail each other."""
    rows, room = {}, expected_room(plan, machine.offer)
    for model in plan.models:
        if sharers(model) > 1:
            name = f"Context of {model.alias}" if len(plan.models) > 1 else "Context"
            rows[name] = "\n".join(explain_context(model, plan.models, room))
    return rows


def summarise(
    output: Output, state: StackState, changed: bool, started: float, connect: bool = False
) -> None:
    (plan, proof), machine = state.served(), state.machine
    assert machine is not None
    timeline = _timeline(state, machine, started)
    url, project, stack = plan.base_url, state.project, state.stack
    reach: dict[str, object] = {"Python": proof.python} if proof.python else {}
    if url and not connect:
        where = "on the job's node" if machine.job else "once connected"
        reach["Base URL"] = url if machine.cloud == "local" else f"{url}, {where}"
        reach["Connect"] = command(project, stack, "connect")
    elif not url:
        reach |= {f"File of {model.alias}": model.path for model in proof.models}
        reach["Shell"] = command(project, stack, "ssh")
    machines = {server.name: server.machine for server in state.servers() if server.machine}
    output.say(f"\nStack {state.stack} is ready{'' if changed else '; nothing had to change'}.")
    output.table(
        {
            "Asked": proof.prompt,
            "Answer": " ".join(proof.answer.split()),
            "Model": "\n".join(f"{m.alias}, {m.context:,} tokens" for m in plan.models),
            **_shared_contexts(plan, machine),
            "Machine": machine,
            **{f"Machine of {name}": each for name, each in machines.items() if each != machine},
            **reach,
            "Stop": command(project, stack, "down"),
        }
    )
    if timeline:
        output.say(f"\n{draw(timeline)}")
    connection = {}
    if connect and url:
        from llamalift.cli.connect import after_up

        connection = after_up(output, project, stack)
    elif connect:
        output.note("With serve: false there is no server to connect to.")
    output.result(
        {
            "stack": state.stack,
            "state": "ready",
            "changed": changed,
            "base_url": url,
            "models": [model.summary() for model in plan.models],
            "machine": machine.summary(),
            "servers": [{"name": n, "machine": each.summary()} for n, each in machines.items()],
            "proof": proof.plain(),
            "timeline": [span.plain() for span in timeline],
            **connection,
        }
    )
