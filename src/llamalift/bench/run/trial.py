"""One cell on its host: set up, proven, and then measured."""

import time
from dataclasses import dataclass, field
from datetime import datetime, timezone
from typing import Any

from llamalift.bench.matrix.cells import write_stack_text
from llamalift.bench.matrix.place import gpu_label
from llamalift.bench.matrix.planning import PlannedCell
from llamalift.bench.matrix.workload import Workload
from llamalift.bench.results import Result
from llamalift.onhost.load.generator import LoadRequest, measure_load
from llamalift.onhost.load.host import ServerIdentity, identify_server
from llamalift.plan.plan import Plan
from llamalift.provision.context import StepContext, StepWatcher
from llamalift.provision.deploy import set_up_trial
from llamalift.provision.prove import VENDORS
from llamalift.remote.agent import Agent
from llamalift.values.machine import Machine
from llamalift.values.progress import Report


@dataclass(frozen=True, kw_only=True)
class TrialHost:
    """A machine on which one cell's server runs after another."""

    agent: Agent
    machine: Machine
    api_key: str = field(repr=False)
    port: int
    """A spare one, since the stack's own server may run on the same host."""
    image: str | None
    boot_seconds: float


def run_trial(
    host: TrialHost, cell: PlannedCell, load: Workload, watcher: StepWatcher, report: Report
) -> Result:
    """Set a cell's server up, put it under the load, and return what was measured.

    `watcher` follows the steps of the set-up, and `report` the load.
    """
    started = time.monotonic()
    server = cell.plan.server.model_copy(update={"port": host.port})
    plan = cell.plan.model_copy(update={"server": server, "container": host.machine.container})
    context = set_up_trial(host.agent, plan, host.api_key, cell.locked, watcher)
    setup_seconds = round(time.monotonic() - started, 1)
    assert context.proof is not None
    identity = host.agent.call(identify_server)
    request = _build_load_request(context, load, cell.place.concurrency)
    figures = host.agent.start(measure_load, name="load", report=report)(request)
    offer = host.machine.offer
    result = Result.model_validate(
        {
            **cell.place.plain(),
            **figures,
            **context.plan.models[0].model_dump(include={"context", "parallel", "kv"}),
            "gpu": _name_gpu(context, host.machine),
            "key": cell.key,
            "measured_at": datetime.now(timezone.utc).isoformat("T", "seconds"),
            "output_tokens": load.output_tokens,
            "boot_seconds": host.boot_seconds,
            "setup_seconds": setup_seconds,
            "verdict": context.proof.verdict,
            "files": _describe_files(context.plan),
            "engine": _describe_engine(context, identity),
            "machine": _describe_machine(context, host, identity),
            "stack_file": write_stack_text(cell.spec, offer),
        }
    )
    return result.priced(offer.price if offer else None)


def _build_load_request(context: StepContext, load: Workload, clients: int) -> LoadRequest:
    return {
        "clients": clients,
        "requests": load.requests,
        "repeats": load.repeats,
        "prompt_tokens": load.prompt_tokens,
        "output_tokens": load.output_tokens,
        "prompts": list(load.prompts[: clients * load.requests_per_client]),
        "vendor": _find_vendor(context),
        "timeout": context.plan.timeouts.load,
    }


def _find_vendor(context: StepContext) -> str | None:
    if context.backend == "vulkan":
        return "nvidia" if context.facts.driver.gpus else "amd"
    return VENDORS.get(context.backend)


def _name_gpu(context: StepContext, machine: Machine) -> str:
    """Return what the cell ran on, where the stack may only have said auto."""
    count = context.plan.machine.gpu_count
    if machine.offer:
        return gpu_label(machine.offer.gpu, count)
    cards = context.facts.driver.gpus or context.facts.amd
    if cards and context.backend not in ("cpu", "rpc"):
        return gpu_label(cards[0].name, count)
    return context.backend


def _describe_files(plan: Plan) -> tuple[dict[str, Any], ...]:
    return tuple(
        {"role": part.role, "source": part.locked.source, "commit": part.locked.commit}
        | file.plain()
        for part in plan.models[0].parts
        for file in part.locked.files
    )


def _describe_engine(context: StepContext, identity: ServerIdentity) -> dict[str, Any]:
    """Return its version, with what the steps would write to a lock: packages, images, hashes."""
    observed = dict(context.observed)
    default_version = observed.pop("default_version", None)
    source = context.plan.source if context.route.compiles else None
    release: dict[str, object]
    if source:
        release = {"version": source.version, "commit": source.commit}
    else:
        release = {"version": context.plan.engine.version or default_version, "commit": None}
    return {**release, "build": identity["build"], "sha256": identity["sha256"], **observed}


def _describe_machine(
    context: StepContext, host: TrialHost, identity: ServerIdentity
) -> dict[str, Any]:
    facts = context.facts
    offer = host.machine.offer
    return {
        "cloud": host.machine.cloud,
        "offer": offer.plain() if offer else None,
        "image": host.image,
        "cpu": identity["cpu"],
        **facts.model_dump(include={"system", "system_version", "arch", "cores", "ram_mib"}),
        "gpus": [gpu.name for gpu in facts.driver.gpus or facts.amd],
        "driver": facts.driver.version,
    }
