"""`status`."""

from concurrent.futures import ThreadPoolExecutor
from typing import Any

from llamalift.cli.billing import warn_of_orphans
from llamalift.cli.hints import adapt, command
from llamalift.cli.meter import Meter, read_meter
from llamalift.cli.output import Output
from llamalift.errors import BadInput, suggest
from llamalift.infra.backend import shared_backend
from llamalift.infra.state import Health, StackState
from llamalift.plan.versions import describe_version
from llamalift.project import records
from llamalift.project.lockfile import read_lock
from llamalift.project.project import Abandoned, Project, all_projects
from llamalift.project.release import has_ended


def show_status(output: Output, project: Project, stack: str) -> None:
    with output.working():
        state, health, meter = _look(project, stack)
    machine = state.machine
    warn_of_orphans(output)
    if machine is None and stack not in project.stacks():
        raise BadInput(f"There is no stack {stack}. {suggest(stack, project.stacks())}")
    models = state.served()[0].models if health.proof else ()
    billing = machine and machine.metered and health.state != "gone"
    elsewhere = sorted({m.stack for m in records.load(project) if m.metered and m.stack != stack})
    rows = {
        "Why": health.reason,
        "Machine": machine,
        "Address": machine and billing and machine.offer and machine.address,
        **{name: adapt(text, None) for name, text in meter.rows().items()},
        "Model": "\n".join(f"{model.alias}, {model.context:,} tokens" for model in models),
        "Engine": health.proof
        and f"install {health.proof.install}, backend {health.proof.backend}",
        "Build": _build_words(state, health),
        "Python": health.proof and health.proof.python,
        "Proof": health.proof,
        "Next": health.state not in ("ready", "starting") and command(project, stack, "up"),
        "Stop": billing and command(project, stack, "down"),
        "Also rented": ", ".join(elsewhere),
    }
    output.say(f"Stack {stack} is {health.state}.")
    output.table({name: value for name, value in rows.items() if value})
    output.result(_plain(state, health, meter))


def show_all(output: Output, project: Project | None) -> None:
    """This project's stacks, and those that other projects on this computer have up."""
    own = [project] if project else []
    others = [each for each in all_projects() if not project or each.id != project.known_id()]
    named = [(each, stack) for each in own for stack in each.stacks()]
    up = [
        (each, machine.stack)
        for each in [*own, *others]
        for machine in records.load(each, strict=each in own)
    ]
    stacks = list(dict.fromkeys([*named, *up]))
    with output.working(), ThreadPoolExecutor(4) as pool:
        looks = list(pool.map(lambda pair: _glance(*pair), stacks))
    rows = [
        [
            state.stack if state.project in own else f"{state.stack} ({state.project.root})",
            health.state,
            str(state.machine or ""),
            meter.spend_words() if state.machine else "",
            meter.left_words() or "",
        ]
        for state, health, meter in looks
    ]
    output.columns(["Stack", "State", "Machine", "Spend", "Time left"], rows)
    hourly = sum(meter.price for _, _, meter in looks)
    output.say(f"Billing now: ${hourly:.2f} an hour.")
    plain = [{**_plain(*look), "project": str(look[0].project.root)} for look in looks]
    output.result({"stacks": plain, "usd_per_hour": round(hourly, 4)})


def _look(project: Project, stack: str) -> tuple[StackState, Health, Meter]:
    state = StackState.load(project, stack)
    health = state.health()
    return state, health, read_meter(state, health)


def _glance(project: Project, stack: str) -> tuple[StackState, Health, Meter]:
    """Pulumi is asked only where it may know something."""
    state = StackState(project, stack)
    if isinstance(project, Abandoned) and state.machine:
        gone = has_ended(state.machine)
        health = Health("gone" if gone else "broken", "its project's folder is gone")
    elif state.machine or shared_backend():
        return _look(project, stack)
    else:
        health = Health("absent")
    return state, health, read_meter(state, health)


def _build(state: StackState, health: Health) -> str | None:
    """An older proof names no build, and then the plan or the lock file does."""
    if health.proof is None:
        return None
    if health.proof.build:
        return health.proof.build
    plan = state.served()[0]
    if health.proof.install == "source" and plan.source:
        return plan.source.version
    observed = read_lock(state.project.lock_file(state.stack)).observed
    return plan.engine.version or observed.default_version


def _build_words(state: StackState, health: Health) -> str | None:
    build = _build(state, health)
    return describe_version(state.served()[0], build) if build else None


def _plain(state: StackState, health: Health, meter: Meter) -> dict[str, Any]:
    models = state.served()[0].models if health.proof else ()
    return {
        "stack": state.stack,
        "state": health.state,
        "reason": health.reason,
        "machine": state.machine and state.machine.summary(),
        "models": [model.summary() for model in models],
        "build": _build(state, health),
        "proof": health.proof and health.proof.plain(),
        **meter.plain(),
    }
