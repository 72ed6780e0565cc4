"""What a stack asks Slurm for."""

import math
from collections.abc import Sequence

from llamalift.plan.model import ModelPlan
from llamalift.plan.routes.choice import always_compiles, why_not_in_job
from llamalift.plan.routes.source import MIB_PER_COMPILER
from llamalift.plan.sizing.capacity import need
from llamalift.spec.fields import BadKey
from llamalift.spec.stack import Spec
from llamalift.values.facts import Capacity
from llamalift.values.job import Allocation, JobPlan

SERVER_OPEN_TO_CLUSTER = (
    "With ssh_to_nodes: false the server listens on its node's cluster address. Everyone on the "
    "cluster can reach it there, only its key keeps them out, and that key and your prompts cross "
    "the cluster's network unencrypted."
)
_PROMPT_CACHE_MIB = 8192
_LEAST_SPARE_MIB = 512


def require_suits_slurm(spec: Spec) -> None:
    """Refuse the first key of the stack that cannot work in a Slurm job."""
    engine = spec.engine
    routes = "Use install: existing, prebuilt, conda or source."
    obstacle = why_not_in_job(engine)
    unsuited = {
        "engine.install": (obstacle, f"{obstacle}. {routes}"),
        "engine.server": (engine.bindings, f"on Slurm it is llama-server. {routes}"),
        "engine.toolkit": (engine.toolkit == "full", "in a job CUDA is a module. Remove the key."),
        "server.gateway": (spec.server.gateway, "it needs root, which a job lacks. Remove it."),
        "keep": (spec.keep, "a cluster's files outlive the job, so nothing is lost. Remove it."),
        "packages": (spec.packages, "a compute node may be offline. Load them as a module."),
        "hooks": (spec.hooks, "they cannot enter a job. Use `llamalift push` and `llamalift run`."),
    }
    for key, (used, reason) in unsuited.items():
        if used:
            raise BadKey(key, f"not with cloud: slurm: {reason}")


def allocation_of(spec: Spec) -> Allocation:
    """Return what the stack's Slurm job is submitted with."""
    machine = spec.machine
    engine = spec.engine
    assert machine.slurm
    # The GPUs behind RPC are not the job's, so it gets its own only when the stack says so.
    unasked = engine.backend == "cpu" or (engine.rpc and "gpus" not in machine.model_fields_set)
    gpus = 0 if unasked else machine.gpu_count
    gpu = machine.gpu if gpus and machine.gpu != "auto" else None
    return Allocation(**machine.slurm.model_dump(), gpus=gpus, gpu=gpu)


def plan_job(spec: Spec, models: Sequence[ModelPlan]) -> JobPlan | None:
    """Return the Slurm job for these models, with its memory. None if the stack asks for none."""
    machine = spec.machine
    engine = spec.engine
    if (asked := machine.slurm) is None:
        return None
    devices = len(engine.rpc) or (0 if engine.backend == "cpu" else machine.gpu_count)
    needed = need(models, Capacity(name="the job", gpu_mib=(None,) * devices)).ram
    memory = math.ceil(asked.memory * 1024) if asked.memory else _memory(spec, models, needed)
    if memory < needed:
        raise BadKey(
            "machine.slurm.memory",
            f"the server needs {needed / 1024:.1f} GiB of RAM. Raise it, or remove the key.",
        )
    at_once = models[0].at_once or len(models)
    return JobPlan(
        allocation=allocation_of(spec),
        memory_mib=memory,
        prompt_cache_mib=min(_PROMPT_CACHE_MIB, (memory - needed) // 2 // at_once),
        random_port="port" not in spec.server.model_fields_set,
        exposed=not asked.ssh_to_nodes,
    )


def why_job_unsuited(has: JobPlan, wants: JobPlan) -> str | None:
    """Return why a Slurm job that was submitted for one plan cannot serve another."""
    before = has.allocation.plain()
    after = wants.allocation.plain()
    if key := next((key for key in before if before[key] != after[key]), None):
        value = " ".join(before[key]) if isinstance(before[key], list) else before[key]
        if not value:
            return f"it was submitted with no {key}"
        return f"it was submitted with {key} {value}"
    if has.memory_mib < wants.memory_mib:
        return f"it has {round(has.memory_mib / 1024, 2):,g} GiB of RAM, which is now too little"
    return None


def _memory(spec: Spec, models: Sequence[ModelPlan], needed: int) -> int:
    """Return the MiB to ask for: the need, and some for loading and prompts; in whole GiB."""
    assert spec.machine.slurm
    spare = min(_PROMPT_CACHE_MIB, max(_LEAST_SPARE_MIB, *(model.size >> 20 for model in models)))
    building = 0
    if always_compiles(spec.engine):
        building = MIB_PER_COMPILER * (spec.machine.slurm.cpus or 1)
    return math.ceil(max(needed + spare, building) / 1024) * 1024
