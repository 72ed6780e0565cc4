"""What `status` prints, for one stack and for all of them."""

from llamalift.cli.render.hints import adapt, command
from llamalift.cli.render.output import Output
from llamalift.cli.render.stack.meter import (
    describe_spend,
    describe_time_left,
    meter_json,
    meter_rows,
)
from llamalift.cli.render.stack.volumes import describe_volumes, volumes_json
from llamalift.plan.routes.versions import describe_version
from llamalift.project.project import Project
from llamalift.proof.diagnose import Diagnosis
from llamalift.workflows.status.workflow import ServerStatus, StackStatus


def show_status(output: Output, stack: StackStatus) -> None:
    """Print a table for each server of one stack."""
    for server in stack.servers:
        subject = f"Server {server.name} of the stack" if len(stack.servers) > 1 else "Stack"
        output.say(f"{subject} {stack.name} is {server.health.state}.")
        rows = {
            **_reason_rows(server),
            **_machine_rows(server),
            **_volume_rows(stack, server),
            **_serving_rows(server),
            **_advice_rows(stack, server),
        }
        output.table({name: value for name, value in rows.items() if value})
    _warn_of_unseen_volumes(output, stack)
    output.result(_stack_json(stack))


def show_all(output: Output, stacks: list[StackStatus], here: Project | None) -> None:
    """Print a line for each server of each stack, and what they cost together."""
    rows = [
        [
            _title(stack, server, here),
            server.health.state,
            str(server.machine or ""),
            describe_spend(server.meter),
            describe_time_left(server.meter),
        ]
        for stack in stacks
        for server in stack.servers
    ]
    output.columns(["Stack", "State", "Machine", "Spend", "Time left"], rows)
    hourly = sum(server.meter.price for stack in stacks for server in stack.servers)
    at_least = "at least " if any(stack.has_lost_records for stack in stacks) else ""
    for stack in stacks:
        for server in stack.servers:
            if server.machine and server.meter.remnant:
                output.say(f"{server.machine.id}, of {stack.name}, is {server.meter.remnant}.")
        _warn_of_unseen_volumes(output, stack)
        for volume in stack.volumes.own:
            output.say(f"The stack {stack.name} has the volume {volume}.")
    volumes = [volume for stack in stacks for volume in stack.volumes.own]
    monthly = sum(volume.price or 0 for volume in volumes)
    for_volumes = f", and ${monthly:.2f} a month for volumes" if volumes else ""
    output.say(f"Billing now: {at_least}${hourly:.2f} an hour{for_volumes}.")
    as_json = [{**_stack_json(each), "project": str(each.project.last_root)} for each in stacks]
    prices = {"usd_per_hour": round(hourly, 4), "usd_per_month": round(monthly, 2)}
    output.result({"stacks": as_json, **prices})


def _title(stack: StackStatus, server: ServerStatus, here: Project | None) -> str:
    name = f"{stack.name}/{server.name}" if len(stack.servers) > 1 else stack.name
    return name if stack.project is here else f"{name} ({stack.project.last_root})"


def _reason_rows(server: ServerStatus) -> dict[str, object]:
    explained = _diagnosis_json(server.diagnosis)
    return {
        "Why": server.health.reason,
        "Restarted" if server.health.proof else "Cause": explained["cause"],
        "Remedy": explained["remedy"],
    }


def _machine_rows(server: ServerStatus) -> dict[str, object]:
    rows: dict[str, object] = {"Machine": server.machine}
    # Only a rented machine's description leaves its address out.
    if server.machine and server.is_billing and server.meter.history:
        rows["Address"] = server.machine.address
    if remnant := server.meter.remnant:
        rows["Remnant"] = remnant
    return rows | {name: adapt(text, None) for name, text in meter_rows(server.meter).items()}


def _volume_rows(stack: StackStatus, server: ServerStatus) -> dict[str, object]:
    """Show all the stack's volumes with its first server."""
    if server is not stack.servers[0]:
        return {}
    machines = [each.machine for each in stack.servers if each.is_billing]
    return {"Volume": describe_volumes(stack.volumes.own, machines)}


def _warn_of_unseen_volumes(output: Output, stack: StackStatus) -> None:
    if problem := stack.volumes.problem:
        output.advise(f"warning: cannot ask for the volumes of the stack {stack.name}. {problem}")


def _serving_rows(server: ServerStatus) -> dict[str, object]:
    plan = server.plan
    proof = server.health.proof
    if not (plan and proof):
        return {}
    return {
        "Model": "\n".join(f"{model.alias}, {model.context:,} tokens" for model in plan.models),
        "Engine": f"install {proof.install}, backend {proof.backend}",
        "Build": describe_version(plan, server.build) if server.build else None,
        "Python": proof.python,
        "Proof": proof,
    }


def _advice_rows(stack: StackStatus, server: ServerStatus) -> dict[str, object]:
    rows: dict[str, object] = {"Next": _next_command(stack, server)}
    if server.is_billing:
        rows["Stop"] = command(stack.project, stack.name, "down")
    if server.meter.remnant:
        rows["Delete"] = command(stack.project, stack.name, "down")
    if stack.volumes.own and server is stack.servers[0]:
        rows["Delete volume"] = command(stack.project, stack.name, "down --purge")
    rows["Also rented"] = ", ".join(stack.also_rented)
    return rows


def _next_command(stack: StackStatus, server: ServerStatus) -> str:
    advised = server.next_command
    if advised.takes_stack:
        return command(stack.project, stack.name, advised.words)
    return adapt(f"`llamalift {advised.words}", None).removeprefix("`")


def _stack_json(stack: StackStatus) -> dict[str, object]:
    """Describe the first server, and under `servers` each one that has a machine."""
    servers = [
        {"name": server.name, **_server_json(stack, server)}
        for server in stack.servers
        if server.machine
    ]
    volumes = volumes_json(stack.volumes.own)
    return {**_server_json(stack, stack.servers[0]), "servers": servers, "volumes": volumes}


def _server_json(stack: StackStatus, server: ServerStatus) -> dict[str, object]:
    proof = server.health.proof
    diagnosis = server.diagnosis
    return {
        "stack": stack.name,
        "state": server.health.state,
        "reason": server.health.reason,
        **_diagnosis_json(None if proof else diagnosis),
        "last_failure": _diagnosis_json(diagnosis) if proof and diagnosis else None,
        "machine": server.machine.summary() if server.machine else None,
        "models": [model.summary() for model in server.plan.models] if server.plan else [],
        "build": server.build,
        "proof": proof.plain() if proof else None,
        **meter_json(server.meter),
        "remnant": {"usd_per_hour": round(server.meter.price, 6)} if server.meter.remnant else None,
        "next": _next_command(stack, server),
    }


def _diagnosis_json(diagnosis: Diagnosis | None) -> dict[str, str | None]:
    if diagnosis is None:
        return {"cause": None, "remedy": None}
    return {"cause": diagnosis.cause, "remedy": adapt(diagnosis.remedy or "", None)}
