"""One cell on its host: set up, proven, and then measured."""

from dataclasses import replace
from datetime import datetime, timezone
from typing import Any

from llamalift.bench.matrix.cells import stack_text
from llamalift.bench.matrix.planning import Planned
from llamalift.bench.matrix.workload import Workload
from llamalift.bench.results import Result
from llamalift.models.sources import hub
from llamalift.plan.plan import Plan
from llamalift.provision.context import StepContext
from llamalift.provision.fallback import run_routes
from llamalift.provision.prove import VENDORS, prove
from llamalift.provision.scheduler import Watcher
from llamalift.provision.steps import STEPS
from llamalift.provision.steps.server import undone_on_failure
from llamalift.remote.agent import Agent
from llamalift.values.machine import Machine
from llamalift.values.progress import Report


def set_up(agent: Agent, cell: Planned, port: int, api_key: str, watcher: Watcher) -> StepContext:
    server = cell.plan.server.model_copy(update={"port": port})
    plan = cell.plan.model_copy(update={"server": server})
    token = hub.token() if any(part.needs_token for part in plan.models[0].parts) else None
    setup = StepContext(plan, agent, api_key, token, cell.locked)
    steps = [replace(step, run=_proof) if step.name == "proof" else step for step in STEPS]
    run_routes(setup, steps, watcher)
    return setup


def _proof(setup: StepContext, report: Report) -> str:
    """As in `up`, but it is not made the last good server, which would delete the others' files."""
    with undone_on_failure(setup, report):
        setup.proof = prove(setup.agent, setup.plan, setup.api_key)
    return str(setup.proof)


def measure(
    setup: StepContext,
    cell: Planned,
    load: Workload,
    machine: Machine,
    report: Report,
    **known: Any,
) -> Result:
    """`known` has `boot_seconds`, `setup_seconds` and the machine's `image`."""
    assert setup.proof is not None
    agent, plan, clients = setup.agent, setup.plan, cell.place.concurrency
    seen = agent.call("identify")
    figures = agent.job(
        "load",
        "load",
        report,
        **{**vars(load), "prompts": load.prompts[: clients * load.turns]},
        clients=clients,
        vendor=_vendor(setup),
        timeout=plan.timeouts.load,
    )
    facts, offer, model = setup.facts, machine.offer, plan.models[0]
    host = {
        "cloud": machine.cloud,
        "offer": offer and offer.plain(),
        "image": known.pop("image"),
        "cpu": seen.pop("cpu"),
        **facts.model_dump(include={"system", "system_version", "arch", "cores", "ram_mib"}),
        "gpus": [gpu.name for gpu in facts.driver.gpus or facts.amd],
        "driver": facts.driver.version,
    }
    return Result(
        **{**cell.place.plain(), "gpu": _gpu(setup, machine)},
        **figures,
        **known,
        **model.model_dump(include={"context", "parallel", "kv"}),
        key=cell.key,
        measured_at=datetime.now(timezone.utc).isoformat("T", "seconds"),
        output_tokens=load.output_tokens,
        verdict=setup.proof.verdict,
        files=_files(plan),
        engine=_engine(setup, seen),
        machine=host,
        stack_file=stack_text(cell.spec, offer),
    ).priced(offer.price if offer else None)


def _vendor(setup: StepContext) -> str | None:
    if setup.backend == "vulkan":
        return "nvidia" if setup.facts.driver.gpus else "amd"
    return VENDORS.get(setup.backend)


def _gpu(setup: StepContext, machine: Machine) -> str:
    """What it ran on, where the stack may only have said auto."""
    cards, count = setup.facts.driver.gpus or setup.facts.amd, setup.plan.machine.gpu_count
    if not (machine.offer or (cards and setup.backend not in ("cpu", "rpc"))):
        return setup.backend
    name = machine.offer.gpu if machine.offer else cards[0].name
    return name if count == 1 else f"{count} x {name}"


def _files(plan: Plan) -> tuple[dict[str, Any], ...]:
    return tuple(
        {"role": part.role, "source": part.locked.source, "commit": part.locked.commit}
        | file.plain()
        for part in plan.models[0].parts
        for file in part.locked.files
    )


def _engine(setup: StepContext, seen: dict[str, Any]) -> dict[str, Any]:
    """With what the steps would write to a lock: packages, images and their hashes."""
    observed, compiled = dict(setup.observed), setup.route == "source" and setup.plan.source
    default = observed.pop("default_version", None)
    version = compiled.version if compiled else setup.plan.engine.version or default
    return {"version": version, "commit": compiled.commit if compiled else None, **seen, **observed}
