"""What `up` prints once a stack is ready."""

from llamalift.cli.render.hints import command
from llamalift.cli.render.output import Output
from llamalift.cli.render.serving.connect import show_after_up
from llamalift.cli.render.stack.volumes import describe_volumes, volumes_json
from llamalift.plan.offers import expected_capacity
from llamalift.plan.sizing.context import explain_context, sharers
from llamalift.values.clouds import kind_of
from llamalift.values.timeline import draw
from llamalift.workflows.stack import Server, Stack
from llamalift.workflows.up.result import UpResult


def show_up(output: Output, stack: Stack, result: UpResult, *, connect: bool) -> None:
    """Print a stack that is ready, as text and as JSON. Raise the tunnel's failure, if any."""
    _show_ready(output, stack, result, will_connect=connect)
    summary = _ready_json(stack, result)
    if result.connect_failure:
        raise result.connect_failure
    if result.connection:
        summary |= show_after_up(output, result.connection)
    elif connect:
        output.note("With serve: false there is no server to connect to.")
    output.result(summary)


def _show_ready(output: Output, stack: Stack, result: UpResult, *, will_connect: bool) -> None:
    """Print the proof, the models, the machines, what to type next, and where the time went."""
    rows: dict[str, object] = {
        "Asked": result.proof.prompt,
        "Answer": " ".join(result.proof.answer.split()),
        "Model": "\n".join(f"{each.alias}, {each.context:,} tokens" for each in result.plan.models),
        **_adapter_rows(result),
        **_shared_context_rows(result),
        **_machine_rows(result),
    }
    if result.volumes:
        rows["Volume"] = describe_volumes(result.volumes, result.machines.values())
    if result.proof.python:
        rows["Python"] = result.proof.python
    if not result.plan.base_url:
        rows |= {f"File of {model.alias}": model.path for model in result.proof.models}
        rows["Shell"] = command(stack.project, stack.name, "ssh")
    elif not will_connect:
        rows["Base URL"] = _describe_base_url(result)
        rows["Connect"] = command(stack.project, stack.name, "connect")
        if len(result.replicas) > 1:
            rows["One address"] = command(stack.project, stack.name, "front")
    if result.connection:
        # The connection's own table follows, and has these rows.
        del rows["Model"]
        if result.connection.server:
            rows.pop("Machine", None)
    rows["Stop"] = command(stack.project, stack.name, "down")
    unchanged = "" if result.changed else "; nothing had to change"
    output.say(f"\nStack {stack.name} is ready{unchanged}.")
    output.table(rows)
    if result.timeline:
        output.say(f"\n{draw(result.timeline)}")


def _ready_json(stack: Stack, result: UpResult) -> dict[str, object]:
    return {
        "stack": stack.name,
        "state": "ready",
        "changed": result.changed,
        "changes": [
            {**change.plain(), "server": name}
            for name, changes in result.changes.items()
            for change in changes
        ],
        "base_url": result.plan.base_url,
        "models": [model.summary() for model in result.plan.models],
        "machine": result.machine.summary(),
        "servers": [
            {"name": name, "machine": machine.summary()}
            for name, machine in result.machines.items()
        ],
        "replicas": [
            {
                "replica": each.machine.replica,
                "state": "ready",
                "machine": each.machine.summary(),
                "proof": each.require_deployment().proof.plain(),
                "base_url": each.require_deployment().plan.base_url,
            }
            for each in result.replicas
        ],
        "usd_per_hour": round(sum(each.price for each in result.machines.values()), 6),
        "volumes": volumes_json(result.volumes),
        "proof": result.proof.plain(),
        "timeline": [span.plain() for span in result.timeline],
    }


def _machine_rows(result: UpResult) -> dict[str, object]:
    """Return a row for each replica and each other server, and with replicas one for the total."""
    rows: dict[str, object] = {"Machine": result.machine}
    if len(result.replicas) > 1:
        rows = {
            f"Replica {each.machine.replica}": _describe_replica(each) for each in result.replicas
        }
    for name, machine in result.machines.items():
        if machine.server_name != result.machine.server_name:
            rows[f"Machine of {name}"] = machine
    total = sum(machine.price for machine in result.machines.values())
    if total and len(result.replicas) > 1:
        rows["Total"] = f"${total:.2f} an hour"
    return rows


def _describe_replica(server: Server) -> str:
    base_url = server.require_deployment().plan.base_url
    if base_url and kind_of(server.machine.cloud).is_this_computer:
        return f"{server.machine}, at {base_url}"
    return str(server.machine)


def _adapter_rows(result: UpResult) -> dict[str, str]:
    """Return a row for each model with adapters. With no server, the user's code needs the path."""
    models = result.proof.models
    rows = {}
    for model in models:
        lines = [
            f"{each.source if result.plan.base_url else each.path}, at scale {each.scale:g}"
            for each in model.lora
        ]
        if lines:
            rows[f"Adapter of {model.alias}" if len(models) > 1 else "Adapter"] = "\n".join(lines)
    return rows


def _shared_context_rows(result: UpResult) -> dict[str, str]:
    """Return a row for each model whose requests can fail each other."""
    models = result.plan.models
    capacity = expected_capacity(result.plan, result.machine.offer, result.proof.backend)
    rows = {}
    for model in models:
        if sharers(model) > 1:
            name = f"Context of {model.alias}" if len(models) > 1 else "Context"
            rows[name] = "\n".join(explain_context(model, models, capacity))
    return rows


def _describe_base_url(result: UpResult) -> str:
    kind = kind_of(result.machine.cloud)
    if kind.is_this_computer:
        return str(result.plan.base_url)
    where = "on the job's node" if kind.is_on_cluster else "once connected"
    return f"{result.plan.base_url}, {where}"
