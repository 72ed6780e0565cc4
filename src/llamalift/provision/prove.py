"""Proving a server, and checking later that the proof still holds."""

import re
from typing import Any

from llamalift.errors import LlamaliftError
from llamalift.onhost.runtime.wire import HostError
from llamalift.plan.model import ModelPlan
from llamalift.plan.plan import Plan
from llamalift.plan.server.arguments import host_path
from llamalift.plan.sizing.memory import CELL_BLOCK, MIB, memory, usage
from llamalift.plan.sizing.placement import first_gpu_layer, gpu_bytes, unsure_bytes
from llamalift.proof.log import Run, read_log
from llamalift.proof.settings import Asked, settings_problem
from llamalift.proof.verdict import Expected, judge, memory_problem
from llamalift.remote.agent import Agent
from llamalift.spec.flags import flash_attention
from llamalift.values.proof import ModelProof, Proof

PROMPT = "What is the capital of France? Answer in one sentence."
_LONG_DRAFT = 24
VENDORS = {"cuda": "nvidia", "rocm": "amd"}


class NotReady(LlamaliftError):
    """The server does not serve as it was proven to. The message is a clause that says why."""

    def __init__(self, reason: str, *, loading: bool = False) -> None:
        super().__init__(reason)
        self.loading = loading


class Disproved(HostError):
    """The server answers, and is not as the plan says."""


class GpuUnseen(HostError):
    """The engine runs, and does not see the devices that the plan needs."""


def prove(
    agent: Agent, plan: Plan, key: str, earlier: Proof | None = None, *, patient: bool = True
) -> Proof:
    """Return the proof that the host's server runs as planned, or raise.

    With an `earlier` proof, only that same server will do, though perhaps restarted.
    Unless `patient`, a server that may hang is not ready, and is not watched to find out.
    """
    with_gateway = bool(earlier and plan.server.gateway)
    seen = agent.call("inspect", key=key, with_gateway=with_gateway, patient=patient)
    if seen["state"] != "up":
        raise NotReady(seen["reason"], loading=seen["state"] == "loading")
    if earlier and earlier.stamp != seen["stamp"]:
        raise NotReady("the server runs with other settings than those that were proven")
    if earlier and earlier.pid == seen["pid"] and not seen["failed"]:
        return earlier
    engine = seen["engine"]
    found = [_prove_model(agent, plan, key, engine["backend"], n) for n in range(len(plan.models))]
    models = tuple(ModelProof(**each) for each in found)
    return Proof(
        **found[0],
        models=models,
        backend=engine["backend"],
        install=engine["install"],
        build=engine.get("version") or _reported_build(found[0]),
        python=f"{agent.root}/venv/bin/python" if plan.engine.bindings else None,
        pid=seen["pid"],
        stamp=seen["stamp"],
    )


def _reported_build(report: dict[str, Any]) -> str | None:
    """Read the build from b12651-f5e6915c2. One that could not count commits says b0 or b1."""
    match = re.match(r"b\d{3,}", report.get("build_info") or "")
    return match[0] if match else None


def to_exercise(model: ModelPlan) -> dict[str, Any]:
    """Return what the host has to know of a model to try it with real requests."""
    parts = {"draft": bool(model.draft_type), "vision": bool(model.vision)}
    if model.rerank:
        parts["rerank"] = True
    if model.ngram_types:
        parts["ngram"] = True
    return {**model.model_dump(include={"alias", "embedding", "tools", "max_tokens"}), **parts}


def expected(model: ModelPlan, backend: str) -> Expected:
    """Return where the log must show the model's weights and cache."""
    weights = gpu_bytes(model)
    some_layers = first_gpu_layer(model) > 0
    return Expected(
        on_gpu=backend != "cpu",
        gpu_bytes=weights,
        context=model.context,
        whole=weights == model.locked.shape.gpu_bytes,
        gpu_cache_mib=_least_cache_mib(model) if some_layers else None,
        quantised_cache="q" in model.kv_type,
        idle_bytes=model.locked.shape.idle_bytes,
        unsure_bytes=unsure_bytes(model.locked.shape),
        draft=_expected_draft(model, backend),
        needs_cache=not model.embedding,
    )


def _expected_draft(model: ModelPlan, backend: str) -> Expected | None:
    """Hold a head only to its layers, since it may borrow the model's tables and its cache."""
    if not model.locked.draft:
        return None
    shape = model.locked.draft.shape
    if model.head:
        least = sum(shape.layer_bytes) + shape.idle_bytes
        return Expected(backend != "cpu", least, context=0, needs_cache=False)
    return Expected(backend != "cpu", shape.gpu_bytes, context=0, unsure_bytes=unsure_bytes(shape))


def _alone(model: ModelPlan) -> ModelPlan:
    """Return the model less its other files, which the log tells of apart."""
    return model.changed(locked=model.locked.model_copy(update={"draft": None, "vision": None}))


def _least_cache_mib(model: ModelPlan) -> float:
    """Return half of the plan's figure, an upper bound on some builds. -nkvo leaves none."""
    planned = memory(_alone(model).changed(head=None))
    return (planned.kv + planned.state) / MIB / 2 if model.locked.shape.known else 0


def _prove_model(agent: Agent, plan: Plan, key: str, backend: str, index: int) -> dict[str, Any]:
    model, vendor = plan.models[index], VENDORS.get(backend)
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
    report = tried or agent.call(
        "exercise", key=key, model=to_exercise(model), vendor=vendor, **ask
    )
    if repetition := report.pop("repetition", None):
        # Each pass of the model checks one draft, so a head or a draft model explains only so many.
        others = repetition["passes"] * (model.draft_tokens or 0)
        report["ngram_drafted"] = repetition["drafted"] if repetition["drafted"] > others else 0
    _require(plan, model, memory_problem(run, report["gpu_memory_mib"]), run)
    _require(plan, model, settings_problem(_asked(model, backend), run, report), run)
    load = next(load for load in run.loads if load.weights)
    drafted = report.get("drafted")
    return {
        **report,
        "alias": model.alias,
        "path": host_path(agent.root, model.main),
        "verdict": judgement.verdict,
        "weights_mib": load.weights,
        "kv_mib": load.cache,
        "context": report.get("context") or load.context,
        "kv_type": model.kv_type if model.kv_type in load.kv_types else None,
        "flash_attention": load.flash_attention,
        "draft_acceptance": round(report["accepted"] / drafted, 3) if drafted else None,
        "draft_type": model.head,
        "prompt": PROMPT,
    }


def _asked(model: ModelPlan, backend: str) -> Asked:
    shares = () if backend in ("cpu", "metal") else model.tuning.shares
    return Asked(
        slots=model.parallel,
        context=model.context,
        kv_type=model.kv_type,
        flash_attention=flash_attention(model.extra_args),
        max_tokens=model.max_tokens,
        weights=[gpu.weights for gpu in usage(_alone(model), shares).gpus] if shares else (),
        vision=bool(model.vision),
        draft=bool(model.draft_type),
        ngram=_ngrams_must_show(model),
        tools=model.tools,
    )


def _ngrams_must_show(model: ModelPlan) -> bool:
    """Return whether working n-grams are sure to outdo any other draft on the repeated text."""
    tuned = any(re.match("--spec.(ngram|type)", word) for word in model.extra_args)
    outdone = (model.draft_tokens or 0) >= _LONG_DRAFT
    return model.ngram and not (tuned or outdone) and model.context >= CELL_BLOCK


def _require(plan: Plan, model: ModelPlan, problem: str | None, run: Run) -> None:
    if problem:
        telling = [line for line in run.lines if "buffer size =" in line or "offloaded" in line]
        which = f"{model.alias}: " if len(plan.models) > 1 else ""
        raise Disproved(f"{which}{problem}", "\n".join(telling or run.lines))


def _vulkan_vendor(run: Run) -> str | None:
    """Return whose count of memory to ask, when all of the devices in use are one vendor's."""
    used = {device for load in run.loads for device in load.weights if run.is_gpu(device)}
    for vendor, names in {"nvidia": ("NVIDIA",), "amd": ("AMD", "Radeon")}.items():
        if used and all(run.devices.get(device, "").startswith(names) for device in used):
            return vendor
    return None
