"""`status`."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

from llamalift.cli.billing import warn_of_orphans
from llamalift.cli.meter import Meter, read_meter
from llamalift.cli.render.hints import adapt, command
from llamalift.cli.render.output import Output
from llamalift.errors import BadInput, suggest
from llamalift.infra.driver.backend import own_stacks_in_use, shared_backend
from llamalift.plan.routes.versions import describe_version
from llamalift.project import records
from llamalift.project.lockfile import read_lock
from llamalift.project.project import Abandoned, Project, all_projects
from llamalift.proof.diagnose import Diagnosis
from llamalift.targets.rented.release import has_ended
from llamalift.workflows.doctor import explain_health
from llamalift.workflows.stack import Health, StackState


class _Look(NamedTuple):
    """At one server."""

    state: StackState
    health: Health
    meter: Meter
    diagnosis: Diagnosis | None
    """Why it is not ready, or what it failed of before a restart."""


def show_status(output: Output, project: Project, stack: str) -> None:
    """Show each server of one stack."""
    with output.working():
        looks = _look(project, stack)
    warn_of_orphans(output)
    if looks[0].health.state == "absent" and stack not in project.stacks():
        raise BadInput(f"There is no stack {stack}. {suggest(stack, project.stacks())}")
    _warn_of_damage(output, project)
    for look in looks:
        subject = f"Server {look.state.name} of the stack" if looks[1:] else "Stack"
        output.say(f"{subject} {stack} is {look.health.state}.")
        output.table({name: value for name, value in _rows(*look).items() if value})
    output.result(_plain_stack(looks))


def _rows(
    state: StackState, health: Health, meter: Meter, diagnosis: Diagnosis | None
) -> dict[str, object]:
    project, stack, machine = state.project, state.stack, state.machine
    models = state.served()[0].models if health.proof else ()
    billing = machine and machine.metered and health.state != "gone"
    elsewhere = sorted({m.stack for m in records.load(project) if m.metered and m.stack != stack})
    # With no machine, only a damaged record makes a stack broken.
    step = "down" if health.state == "broken" and machine is None else "up"
    explained = _cause_and_remedy(diagnosis)
    return {
        "Why": health.reason,
        "Restarted" if health.proof else "Cause": explained["cause"],
        "Remedy": explained["remedy"],
        "Machine": machine,
        "Address": machine and billing and machine.offer and machine.address,
        **{name: adapt(text, None) for name, text in meter.rows().items()},
        "Model": "\n".join(f"{model.alias}, {model.context:,} tokens" for model in models),
        "Engine": health.proof
        and f"install {health.proof.install}, backend {health.proof.backend}",
        "Build": _build_words(state, health),
        "Python": health.proof and health.proof.python,
        "Proof": health.proof,
        "Next": health.state not in ("ready", "starting") and command(project, stack, step),
        "Stop": billing and command(project, stack, "down"),
        "Also rented": ", ".join(elsewhere),
    }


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
    unsure = [
        (each, record.stack)
        for each in [*own, *others]
        for record in records.damaged(each)
        if record.stack
    ]
    stacks = list(dict.fromkeys([*named, *up, *unsure]))
    with output.working(), ThreadPoolExecutor(4) as pool:
        by_stack = list(pool.map(lambda pair: _glance(*pair), stacks))
    warn_of_orphans(output)
    for each in (each for each in [*own, *others] if not isinstance(each, Abandoned)):
        _warn_of_damage(output, each)
    rows = [
        [
            _title(state, several=len(looks) > 1, own=state.project in own),
            health.state,
            str(state.machine or ""),
            meter.spend_words() if state.machine else "",
            meter.left_words() or "",
        ]
        for looks in by_stack
        for state, health, meter, _ in looks
    ]
    output.columns(["Stack", "State", "Machine", "Spend", "Time left"], rows)
    hourly = sum(look.meter.price for looks in by_stack for look in looks)
    is_unsure = any(looks[0].state.lost_records() for looks in by_stack)
    output.say(f"Billing now: {'at least ' if is_unsure else ''}${hourly:.2f} an hour.")
    plain = [
        {**_plain_stack(looks), "project": str(looks[0].state.project.last_root)}
        for looks in by_stack
    ]
    output.result({"stacks": plain, "usd_per_hour": round(hourly, 4)})


def _warn_of_damage(output: Output, project: Project) -> None:
    for record in records.damaged(project):
        output.note(f"warning: {record}")


def _title(state: StackState, *, several: bool, own: bool) -> str:
    name = f"{state.stack}/{state.name}" if several else state.stack
    return name if own else f"{name} ({state.project.last_root})"


def _look(project: Project, stack: str) -> list[_Look]:
    return _look_at(StackState.load(project, stack), StackState.health)


def _glance(project: Project, stack: str) -> list[_Look]:
    """Pulumi is asked only where it may know something."""
    state = StackState(project, stack)
    if isinstance(project, Abandoned):
        return _look_at(state, _health_of_orphan)
    if state.machine or shared_backend() or stack in own_stacks_in_use(project):
        return _look(project, stack)
    return _look_at(state, StackState.health)


def _look_at(state: StackState, health_of: Callable[[StackState], Health]) -> list[_Look]:
    healths = [(server, health_of(server)) for server in state.servers() or [state]]
    return [
        _Look(server, health, read_meter(server, health), explain_health(server, health))
        for server, health in healths
    ]


def _cause_and_remedy(diagnosis: Diagnosis | None) -> dict[str, str | None]:
    if diagnosis is None:
        return {"cause": None, "remedy": None}
    return {"cause": diagnosis.cause, "remedy": adapt(diagnosis.remedy or "", None)}


def _health_of_orphan(state: StackState) -> Health:
    if state.machine is None:
        return state.health()
    return Health("gone" if has_ended(state.machine) else "broken", "its project's folder is gone")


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


def _plain_stack(looks: list[_Look]) -> dict[str, Any]:
    """Describe the first server, and under `servers` each one that has a machine."""
    servers = [{"name": look.state.name, **_plain(*look)} for look in looks if look.state.name]
    return {**_plain(*looks[0]), "servers": servers}


def _plain(
    state: StackState, health: Health, meter: Meter, diagnosis: Diagnosis | None
) -> dict[str, Any]:
    models = state.served()[0].models if health.proof else ()
    return {
        "stack": state.stack,
        "state": health.state,
        "reason": health.reason,
        **_cause_and_remedy(None if health.proof else diagnosis),
        "last_failure": _cause_and_remedy(diagnosis) if health.proof and diagnosis else None,
        "machine": state.machine and state.machine.summary(),
        "models": [model.summary() for model in models],
        "build": _build(state, health),
        "proof": health.proof and health.proof.plain(),
        **meter.plain(),
    }
