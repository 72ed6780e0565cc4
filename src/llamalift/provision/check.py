"""Proving a server, and checking later that the proof still holds."""

from typing import Any

from llamalift.errors import LlamaliftError
from llamalift.onhost.wire import HostError
from llamalift.plan.arguments import host_path
from llamalift.plan.memory import MIB, memory
from llamalift.plan.model import ModelPlan
from llamalift.plan.placement import first_gpu_layer, gpu_bytes
from llamalift.plan.plan import Plan
from llamalift.proof.log import Run, read_log
from llamalift.proof.verdict import Expected, judge, memory_problem
from llamalift.provision.agent import Agent
from llamalift.values.proof import ModelProof, Proof

PROMPT = "What is the capital of France? Answer in one sentence."
_VENDORS = {"cuda": "nvidia", "rocm": "amd"}


class NotReady(LlamaliftError):
    def __init__(self, reason: str, loading: bool = False) -> None:
        super().__init__(reason)
        self.loading = loading


def prove(agent: Agent, plan: Plan, key: str, earlier: Proof | None = None) -> Proof:
    """With an `earlier` proof, only that same server will do, though perhaps restarted."""
    seen = agent.call("inspect", key=key)
    if seen["state"] != "up":
        raise NotReady(seen["reason"], seen["state"] == "loading")
    if earlier and earlier.stamp != seen["stamp"]:
        raise NotReady("the server runs with other settings than those that were proven")
    if earlier and earlier.pid == seen["pid"]:
        return earlier
    engine = seen["engine"]
    models = [_prove_model(agent, plan, key, engine["backend"], n) for n in range(len(plan.models))]
    return Proof(
        **dict(models[0]),
        models=tuple(models),
        backend=engine["backend"],
        install=engine["install"],
        python=f"{agent.root}/venv/bin/python" if plan.engine.bindings else None,
        pid=seen["pid"],
        stamp=seen["stamp"],
    )


def expected(model: ModelPlan, backend: str) -> Expected:
    weights, some_layers = gpu_bytes(model), first_gpu_layer(model) > 0
    return Expected(
        on_gpu=backend != "cpu",
        gpu_bytes=weights,
        context=model.context,
        whole=weights == model.locked.shape.gpu_bytes,
        gpu_cache_mib=_least_cache_mib(model) if some_layers else None,
        quantised_cache="q" in model.kv_type,
        idle_bytes=model.locked.shape.idle_bytes,
        draft_bytes=model.draft.locked.shape.gpu_bytes if model.draft else None,
    )


def _least_cache_mib(model: ModelPlan) -> float:
    """Half of the plan's figure, which is an upper bound on some builds. -nkvo leaves none."""
    planned = memory(model)
    return (planned.kv + planned.state) / MIB / 2 if model.locked.shape.known else 0


def _prove_model(agent: Agent, plan: Plan, key: str, backend: str, index: int) -> ModelProof:
    model, vendor = plan.models[index], _VENDORS.get(backend)
    ask: dict[str, Any] = {"prompt": PROMPT, "timeout": plan.timeouts.load}
    tried = (
        None if plan.engine.serve else agent.call("try_model", index=index, vendor=vendor, **ask)
    )
    log = tried.pop("log") if tried else agent.call("load_log", key=key, index=index, **ask)
    run = read_log(log)[0]
    judgement = judge(run, expected(model, backend))
    _require(plan, model, judgement.problem, run)
    # Code that the driver cannot run fails only now, at the first token.
    vendor = vendor or _vulkan_vendor(run)
    generated = tried or agent.call("generate", key=key, alias=model.alias, vendor=vendor, **ask)
    _require(plan, model, memory_problem(run, generated["gpu_memory_mib"]), run)
    load = next(load for load in run.loads if load.weights)
    return ModelProof(
        alias=model.alias,
        path=host_path(agent.root, model.main),
        verdict=judgement.verdict,
        weights_mib=load.weights,
        kv_mib=load.cache,
        context=load.context,
        prompt=PROMPT,
        **generated,
    )


def _require(plan: Plan, model: ModelPlan, problem: str | None, run: Run) -> None:
    if problem:
        telling = [line for line in run.lines if "buffer size =" in line or "offloaded" in line]
        which = f"{model.alias}: " * (len(plan.models) > 1)
        raise HostError(f"{which}{problem}", "\n".join(telling or run.lines))


def _vulkan_vendor(run: Run) -> str | None:
    """Whose count of memory to ask, when all of the devices in use are one vendor's."""
    used = {device for load in run.loads for device in load.weights if run.is_gpu(device)}
    for vendor, names in {"nvidia": ("NVIDIA",), "amd": ("AMD", "Radeon")}.items():
        if used and all(run.devices.get(device, "").startswith(names) for device in used):
            return vendor
    return None
