"""llama-server's command line. Flags move between builds, so it follows the engine's --help."""

import re
from collections.abc import Sequence

from llamalift.errors import LlamaliftError
from llamalift.plan.model import ModelPlan
from llamalift.plan.model_options.answers import (
    reasoning_arguments,
    sampling_arguments,
    template_arguments,
)
from llamalift.plan.model_options.named_files import with_host_paths
from llamalift.plan.model_options.rope import stretch_arguments
from llamalift.plan.part import Part
from llamalift.plan.plan import Plan
from llamalift.plan.server.adapters import adapter_arguments
from llamalift.plan.sizing.memory import cells

Bind = tuple[str, int] | None
"""The address and port to listen on within a container, or None for the plan's own."""


def server_arguments(
    plan: Plan, root: str, devices: Sequence[str], usage: str, bind: Bind = None
) -> list[str]:
    """Return the arguments for a server of one model.

    `root` is llamalift's folder on the host, and `usage` the engine's --help.
    """
    model = plan.models[0]
    own = model_arguments(plan, model, root, devices, usage)
    return ["--alias", model.alias, *shared_arguments(plan, usage, bind), *own]


def known_flags(usage: str) -> set[str]:
    """Return the long flags that a --help mentions."""
    return set(re.findall(r"(?<![\w-])--[\w-]+", usage))


def shared_arguments(plan: Plan, usage: str, bind: Bind) -> list[str]:
    """Return the arguments that a router takes for itself and all its models."""
    host, port = bind or (plan.listens_on, plan.server.port)
    words = ["--host", host, "--port", str(port), "--metrics"]
    # Since May 2026 placement is printed only at level 4; before, that level logged the prompts.
    # The help text for the levels changed later than they did, and --ui came with them.
    if "--ui" in known_flags(usage) or "4: trace" in usage:
        words += ["--verbosity", "4"]
    return [*words, "--no-webui"] if plan.server.web_ui == "off" else words


def model_arguments(
    plan: Plan, model: ModelPlan, root: str, devices: Sequence[str], usage: str
) -> list[str]:
    """Return the arguments that load and place one model, and raise if the engine is too old."""
    flags = known_flags(usage)
    if "--device" not in flags or "--kv-unified" not in flags:
        raise LlamaliftError(
            "The engine is not a llama-server, or is older than July 2025: its --help lacks "
            "--device or --kv-unified. Use a newer one."
        )
    words = ["--model", host_path(root, model.main)]
    used = model.gpus_among(len(devices))
    names = ",".join(devices[n] for n in used) or "none"
    if plan.engine.rpc:
        if "--rpc" not in flags:
            raise LlamaliftError("The engine was built without RPC. Use install: source.")
        words += ["--rpc", ",".join(plan.engine.rpc[n] for n in used)]
        names = ",".join(devices[: len(used)])
    # With its devices named, a server that lacks one exits and does not fall back to the CPU.
    words += ["--device", names, *_placement(model, on_gpu=bool(devices))]
    if "--fit" in flags:
        words += ["--fit", "off"]
    words += ["--ctx-size", str(cells(model)), "--parallel", str(model.parallel)]
    if model.kv == "shared":
        words += ["--kv-unified"]
    words += ["--cache-type-k", model.kv_type, "--cache-type-v", model.kv_type]
    if model.max_tokens:
        words += ["--n-predict", str(model.max_tokens)]
    # By itself it would take 8 GiB, and Slurm kills a job that outgrows its memory.
    own = {word.replace("_", "-") for word in model.extra_args} & {"-cram", "--cache-ram"}
    if plan.job and "--cache-ram" in flags and not own:
        words += ["--cache-ram", str(plan.job.prompt_cache_mib)]
    if model.embedding:
        words += ["--embeddings"]
    if model.tools or model.answers.needs_jinja:
        words += ["--jinja"]
    if model.vision:
        words += ["--mmproj", host_path(root, model.vision)]
        if not devices:
            words += ["--no-mmproj-offload"]
        if used and "--mmproj-device" in flags:
            words += ["--mmproj-device", names.partition(",")[0]]
    adapters = [host_path(root, part) for part in model.adapters]
    words += adapter_arguments(adapters, model.lora_scales, usage, routed=len(plan.models) > 1)
    # That flag came a week after the server began to lift its cap by itself.
    if "--log-jsonl" not in flags:
        words += stretch_arguments(model.context, model.locked.shape, model.extra_args)
    words += _draft_arguments(model, root, names, usage)
    words += template_arguments(model.answers.template, flags)
    words += sampling_arguments(model.sampling)
    words += reasoning_arguments(model.answers, flags)
    return with_host_paths([*words, *_without_idle_gpus(model)], model.named_files, root)


def _draft_arguments(model: ModelPlan, root: str, devices: str, usage: str) -> list[str]:
    if not (kind := model.draft_type):
        return []
    if model.head and kind not in usage:
        raise LlamaliftError(
            f"The engine cannot draft with a head of type {model.head}: its --help lacks {kind}. "
            "Use a newer one, or remove draft."
        )
    words = []
    if model.draft:
        words += ["--model-draft", host_path(root, model.draft), "--device-draft", devices]
        words += ["--n-gpu-layers-draft", "0" if devices == "none" else "999"]
    most = "--spec-draft-n-max" if "--spec-draft-n-max" in known_flags(usage) else "--draft-max"
    words += [most, str(model.draft_tokens)]
    # Without its type named, a newer server loads the draft and never uses it.
    return [*words, "--spec-type", kind] if kind in usage else words


def host_path(root: str, part: Part) -> str:
    """Return the path that llama.cpp is given for a part. Of a split model it is the first file."""
    return f"{root}/{part.path_on_host}"


def _placement(model: ModelPlan, *, on_gpu: bool) -> list[str]:
    if not on_gpu:
        return ["--n-gpu-layers", "0"]
    words = ["--n-gpu-layers", "999" if model.gpu_layers == "all" else str(model.gpu_layers)]
    if model.cpu_experts == "all":
        return [*words, "--cpu-moe"]
    return [*words, "--n-cpu-moe", str(model.cpu_experts)] if model.cpu_experts else words


def _without_idle_gpus(model: ModelPlan) -> list[str]:
    """Return the model's own flags, with the shares of --tensor-split closed up.

    A GPU with no share is not among the devices.
    """
    words = list(model.arguments)
    shares = model.tuning.shares
    for n, word in enumerate(words[:-1]):
        if word.replace("_", "-") in ("-ts", "--tensor-split") and any(shares):
            words[n + 1] = ",".join(f"{share:g}" for share in shares if share)
    return words
