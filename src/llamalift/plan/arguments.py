"""llama-server's command line. Flags move between builds, so it follows the engine's --help."""

import re
from collections.abc import Sequence

from llamalift.errors import LlamaliftError
from llamalift.plan.memory import cells
from llamalift.plan.model import ModelPlan
from llamalift.plan.part import Part
from llamalift.plan.plan import Plan


def server_arguments(
    plan: Plan, root: str, devices: Sequence[str], usage: str, bind: tuple[str, int] | None = None
) -> list[str]:
    """`root` is our folder on the host, and `bind` the address inside a container."""
    model, (host, port) = plan.models[0], bind or ("127.0.0.1", plan.server.port)
    flags = set(re.findall(r"(?<![\w-])--[\w-]+", usage))
    if "--device" not in flags or "--kv-unified" not in flags:
        raise LlamaliftError(
            "The engine is not a llama-server, or is older than July 2025: its --help lacks "
            "--device or --kv-unified. Use a newer one."
        )
    words = ["--model", host_path(root, model.main), "--alias", model.alias]
    words += ["--host", host, "--port", str(port)]
    if plan.engine.rpc:
        if "--rpc" not in flags:
            raise LlamaliftError("The engine was built without RPC. Use install: source.")
        words += ["--rpc", ",".join(plan.engine.rpc)]
    # With its devices named, a server that lacks one exits and does not fall back to the CPU.
    words += ["--device", ",".join(devices) or "none", *_placement(model, bool(devices))]
    if "--fit" in flags:
        words += ["--fit", "off"]
    # Since May 2026 placement is printed only at level 4; before, that level logged the prompts.
    # The help text for the levels changed later than they did, and --ui came with them.
    if "--ui" in flags or "4: trace" in usage:
        words += ["--verbosity", "4"]
    words += ["--ctx-size", str(cells(model)), "--parallel", str(model.parallel)]
    if model.kv == "shared":
        words += ["--kv-unified"]
    words += ["--cache-type-k", model.kv_type, "--cache-type-v", model.kv_type]
    if model.max_tokens:
        words += ["--n-predict", str(model.max_tokens)]
    if model.vision:
        words += [
            "--mmproj",
            host_path(root, model.vision),
            *["--no-mmproj-offload"] * (not devices),
        ]
    if model.draft:
        words += ["--model-draft", host_path(root, model.draft)]
        words += ["--device-draft", ",".join(devices) or "none"]
        words += ["--n-gpu-layers-draft", "999" if devices else "0"]
        most = "--spec-draft-n-max" if "--spec-draft-n-max" in flags else "--draft-max"
        # Without its type named, a newer server loads the draft and never uses it.
        words += [
            most,
            str(model.draft_tokens),
            *["--spec-type", "draft-simple"] * ("draft-simple" in usage),
        ]
    return [*words, *model.extra_args]


def host_path(root: str, part: Part) -> str:
    """Of a split model, llama.cpp is given the first file."""
    return f"{root}/{part.host_files()[0]['path']}"


def _placement(model: ModelPlan, on_gpu: bool) -> list[str]:
    if not on_gpu:
        return ["--n-gpu-layers", "0"]
    words = ["--n-gpu-layers", "999" if model.gpu_layers == "all" else str(model.gpu_layers)]
    if model.cpu_experts == "all":
        return [*words, "--cpu-moe"]
    return [*words, "--n-cpu-moe", str(model.cpu_experts)] if model.cpu_experts else words
