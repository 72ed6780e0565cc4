"""`plan` and `lock`."""

from dataclasses import asdict

from llamalift.cli.output import Output
from llamalift.clouds import open_cloud
from llamalift.plan.bindings import ONE_AT_A_TIME
from llamalift.plan.memory import memory
from llamalift.plan.offers import rank
from llamalift.plan.routes import possible_routes
from llamalift.project.lockfile import write_lock
from llamalift.project.planning import make_plan, plan_stack, resolved
from llamalift.project.preflight import own_address
from llamalift.project.project import Project
from llamalift.spec.load import load_spec
from llamalift.values.lock import Lock, Resolved
from llamalift.values.progress import size

_RUNNERS_UP = 3


def show_plan(output: Output, project: Project, stack: str) -> None:
    with output.working():
        plan = plan_stack(project, stack, commit=False, report=output.report("models"))
        wanted = plan.machine
        offers = rank(plan, open_cloud(wanted.cloud).offers()) if wanted.rented else []
    route = possible_routes(plan.engine)[0]
    version = f", llama.cpp {plan.source.version}" if plan.source else ""
    rows: dict[str, object] = {
        "Machine": offers[0] if offers else own_address(plan) or "this computer",
        **{f"Choice {n}": offer for n, offer in enumerate(offers[1 : 1 + _RUNNERS_UP], 2)},
        "Engine": f"install {route}, backend {plan.engine.backend}{version}",
    }
    for model in plan.models:
        need = memory(model)
        rows["Model"] = f"{model.alias}, {size(model.size)} from {model.locked.source}"
        rows["Memory"] = (
            f"{need.total_mib:,} MiB at {model.context:,} tokens: {need.weights_mib:,} of "
            f"weights, {need.kv_mib:,} of KV cache, {need.compute_mib:,} to compute"
        )
    if plan.engine.bindings and plan.engine.serve:
        output.note(f"warning: {ONE_AT_A_TIME}")
    output.say(f"Stack {stack}")
    output.table(rows)
    output.result(
        {
            "stack": stack,
            "install": route,
            "models": [{**model.summary(), **asdict(memory(model))} for model in plan.models],
            "offers": [offer.plain() for offer in offers],
        }
    )


def renew_lock(output: Output, project: Project, stack: str) -> None:
    spec = load_spec(project.stack_file(stack))
    with output.working():
        plan = make_plan(project, spec, Resolved(), True, output.report("models"))
    lock = Lock(resolved=resolved(plan))
    write_lock(project.lock_file(stack), lock)
    output.say(f"Wrote {project.lock_file(stack)}.")
    output.result(lock.plain())
