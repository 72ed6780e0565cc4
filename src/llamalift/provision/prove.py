"""Proving a server, and checking later that the proof still holds."""

import re

from llamalift.errors import LlamaliftError
from llamalift.onhost.runtime.wire import HostError
from llamalift.onhost.server.checks.bindings_trial import try_model
from llamalift.onhost.server.checks.health import inspect_server
from llamalift.onhost.server.checks.load_log import read_load_log
from llamalift.onhost.server.checks.smoke_test import SmokeReport, run_smoke_test
from llamalift.onhost.server.settings import ServedModel
from llamalift.plan.model import ModelPlan
from llamalift.plan.plan import Plan
from llamalift.plan.server.arguments import host_path
from llamalift.plan.sizing.adapters import adapter_bytes
from llamalift.plan.sizing.memory import CELL_BLOCK, MIB, memory, usage
from llamalift.plan.sizing.placement import first_gpu_layer, gpu_bytes, unsure_bytes
from llamalift.proof.adapters import WantedAdapter, adapters_problem
from llamalift.proof.log import ServerRun, read_log
from llamalift.proof.settings import WantedSettings, model_problem, settings_problem
from llamalift.proof.verdict import ExpectedPlacement, judge, memory_problem
from llamalift.remote.agent import Agent
from llamalift.spec.file_flags import flag_name
from llamalift.spec.flags import flash_attention
from llamalift.values.proof import AdapterProof, Proof

PROMPT = "What is the capital of France? Answer in one sentence."
_LONG_DRAFT = 24
_GRAMMAR_FLAGS = {"grammar", "grammar-file", "j", "json-schema", "jf", "json-schema-file"}
VENDORS = {"cuda": "nvidia", "rocm": "amd"}


class NotReady(LlamaliftError):
    """The server does not serve as it was proven to. The message is a clause that says why."""

    def __init__(self, reason: str, *, loading: bool = False) -> None:
        super().__init__(reason)
        self.loading = loading


class Disproved(HostError):
    """The server answers, and is not as the plan says."""


class UnfitModel(Disproved):
    """The model cannot do what the stack asks of it, whichever engine runs it."""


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
    seen = agent.call(inspect_server, key=key, with_gateway=with_gateway, patient=patient)
    if seen["state"] != "up":
        raise NotReady(seen["reason"], loading=seen["state"] == "loading")
    if earlier and earlier.stamp != seen["stamp"]:
        raise NotReady("the server runs with other settings than those that were proven")
    if earlier and earlier.pid == seen["pid"] and not seen["failed"]:
        return earlier
    engine = seen["engine"]
    backend = engine["backend"]
    found = [_prove_model(agent, plan, key, backend, index) for index in range(len(plan.models))]
    # The fields of the proof itself describe the first model.
    return Proof.model_validate(
        {
            **found[0],
            "models": found,
            "backend": backend,
            "install": engine["install"],
            "build": engine.get("version") or _reported_build(found[0].get("build_info")),
            "python": f"{agent.root}/venv/bin/python" if plan.engine.bindings else None,
            "pid": seen["pid"],
            "stamp": seen["stamp"],
        }
    )


def _reported_build(build_info: object) -> str | None:
    """Read the build from b12651-f5e6915c2. One that could not count commits says b0 or b1."""
    match = re.match(r"b\d{3,}", str(build_info or ""))
    return match[0] if match else None


def describe_for_host(model: ModelPlan) -> ServedModel:
    """Return what the host has to know of a model to try it with real requests."""
    served = ServedModel(
        alias=model.alias,
        embedding=model.embedding,
        tools=model.tools,
        max_tokens=model.max_tokens,
        draft=bool(model.draft_type),
        vision=bool(model.vision),
    )
    if model.rerank:
        served["rerank"] = True
    if model.ngram_types:
        served["ngram"] = True
    if model.adapters:
        served["lora"] = True
    if _GRAMMAR_FLAGS.intersection(map(flag_name, model.extra_args)):
        served["grammar"] = True
    for file in model.named_files:
        if file.key == "template":
            served["template"] = file.host_file()["path"]
    return served


def expected(model: ModelPlan, backend: str) -> ExpectedPlacement:
    """Return where the log must show the model's weights and cache."""
    weights = gpu_bytes(model)
    some_layers = first_gpu_layer(model) > 0
    return ExpectedPlacement(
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


def _expected_draft(model: ModelPlan, backend: str) -> ExpectedPlacement | None:
    """Hold a head only to its layers, since it may borrow the model's tables and its cache."""
    if not model.locked.draft:
        return None
    shape = model.locked.draft.shape
    if model.head:
        least = sum(shape.layer_bytes) + shape.idle_bytes
        return ExpectedPlacement(backend != "cpu", least, context=0, needs_cache=False)
    return ExpectedPlacement(
        backend != "cpu", shape.gpu_bytes, context=0, unsure_bytes=unsure_bytes(shape)
    )


def _alone(model: ModelPlan) -> ModelPlan:
    """Return the model less its other files, which the log tells of apart."""
    others = {"draft": None, "vision": None, "lora": ()}
    return model.changed(locked=model.locked.model_copy(update=others))


def _least_cache_mib(model: ModelPlan) -> float:
    """Return half of the plan's figure, an upper bound on some builds. -nkvo leaves none."""
    planned = memory(_alone(model).changed(head=None))
    return (planned.kv + planned.state) / MIB / 2 if model.locked.shape.known else 0


def _prove_model(agent: Agent, plan: Plan, key: str, backend: str, index: int) -> dict[str, object]:
    """Hold one model's log and its answers against the plan, and return the fields of its proof."""
    model = plan.models[index]
    if any(part.locked.recipe for part in model.parts):
        # Late, since an `up` with nothing to do would wait for it, and few stacks need it.
        from llamalift.transfer.made_shapes import with_real_shapes

        model = with_real_shapes(agent, model)
    vendor = VENDORS.get(backend)
    timeout = plan.timeouts.load
    report = None
    if plan.engine.serve:
        log = agent.call(read_load_log, key, index, PROMPT, timeout)
    else:
        tried = agent.call(try_model, index, PROMPT, vendor, timeout)
        log = tried["log"]
        report = tried["report"]
    run = read_log(log)[0]
    judgement = judge(run, expected(model, backend))
    _require(plan, model, judgement.problem, run)
    if report is None:
        # Code that the driver cannot run fails only now, at the first token.
        vendor = vendor or _vulkan_vendor(run)
        report = agent.call(run_smoke_test, key, describe_for_host(model), PROMPT, vendor, timeout)
    fields = _report_fields(model, report)
    _require(plan, model, memory_problem(run, report["gpu_memory_mib"]), run)
    wanted = _wanted_settings(model, backend)
    _require(plan, model, settings_problem(wanted, run, fields), run)
    _require(plan, model, model_problem(wanted, fields), run, UnfitModel)
    adapters = _wanted_adapters(model, agent.root, backend)
    _require(plan, model, adapters_problem(adapters, run, report.get("lora_scales")), run)
    load = next(load for load in run.loads if load.weights)
    drafted = report.get("drafted")
    return {
        **fields,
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
        "template": model.answers.template if "template_likeness" in report else None,
        "sampling": {
            key: value
            for key, value in model.sampling.items()
            if key in report.get("served_sampling", {})
        },
        "lora": [
            AdapterProof(
                source=each.name,
                path=each.path,
                scale=each.scale,
                weights_mib=run.adapters[each.path],
            )
            for each in adapters
        ],
        "prompt": PROMPT,
    }


def _report_fields(model: ModelPlan, report: SmokeReport) -> dict[str, object]:
    """Return the smoke test's findings, with its repeated text read as a count of n-gram drafts."""
    fields = {name: value for name, value in report.items() if name != "repetition"}
    if repetition := report.get("repetition"):
        # Each pass of the model checks one draft, so a head or a draft model explains only so many.
        others = repetition["passes"] * (model.draft_tokens or 0)
        fields["ngram_drafted"] = repetition["drafted"] if repetition["drafted"] > others else 0
    return fields


def _wanted_settings(model: ModelPlan, backend: str) -> WantedSettings:
    shares = () if backend in ("cpu", "metal") else model.tuning.shares
    return WantedSettings(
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
        sampling=model.sampling,
    )


def _wanted_adapters(model: ModelPlan, root: str, backend: str) -> list[WantedAdapter]:
    one_gpu = () if backend == "cpu" else (1,)
    return [
        WantedAdapter(
            name=part.locked.source,
            path=host_path(root, part),
            scale=scale,
            gpu_bytes=adapter_bytes(model, part.locked.shape, one_gpu)[0],
        )
        for part, scale in zip(model.adapters, model.lora_scales, strict=True)
    ]


def _ngrams_must_show(model: ModelPlan) -> bool:
    """Return whether working n-grams are sure to outdo any other draft on the repeated text."""
    tuned = any(re.match("--spec.(ngram|type)", word) for word in model.extra_args)
    outdone = (model.draft_tokens or 0) >= _LONG_DRAFT
    return model.ngram and not (tuned or outdone) and model.context >= CELL_BLOCK


def _require(
    plan: Plan,
    model: ModelPlan,
    problem: str | None,
    run: ServerRun,
    error: type[Disproved] = Disproved,
) -> None:
    if problem:
        telling = [line for line in run.lines if "buffer size =" in line or "offloaded" in line]
        which = f"{model.alias}: " if len(plan.models) > 1 else ""
        raise error(f"{which}{problem}", "\n".join(telling or run.lines))


def _vulkan_vendor(run: ServerRun) -> str | None:
    """Return whose count of memory to ask, when all of the devices in use are one vendor's."""
    used = {device for load in run.loads for device in load.weights if run.is_gpu(device)}
    for vendor, names in {"nvidia": ("NVIDIA",), "amd": ("AMD", "Radeon")}.items():
        if used and all(run.devices.get(device, "").startswith(names) for device in used):
            return vendor
    return None
