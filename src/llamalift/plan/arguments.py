"""llama-server's command line. Flags move between builds, so it follows the engine's --help."""

import re

from llamalift.errors import LlamaliftError
from llamalift.plan.engine import Backend
from llamalift.plan.memory import cells
from llamalift.plan.plan import Plan


def devices(plan: Plan, backend: Backend) -> list[str]:
    count = {"cuda": plan.machine.gpus, "rpc": len(plan.engine.rpc), "cpu": 0}[backend]
    return [f"{backend.upper()}{index}" for index in range(count)]


def server_arguments(plan: Plan, backend: Backend, model_path: str, usage: str) -> list[str]:
    model = plan.models[0]
    flags = set(re.findall(r"(?<![\w-])--[\w-]+", usage))
    if "--device" not in flags or "--kv-unified" not in flags:
        raise LlamaliftError(
            "The engine is not a llama-server, or is older than July 2025: its --help lacks "
            "--device or --kv-unified. Use a newer one."
        )
    words = ["--model", model_path, "--alias", model.alias]
    words += ["--host", "127.0.0.1", "--port", str(plan.server.port)]
    if backend == "rpc":
        if "--rpc" not in flags:
            raise LlamaliftError("The engine was built without RPC. Use install: source.")
        words += ["--rpc", ",".join(plan.engine.rpc)]
    # With its devices named, a server that lacks one exits and does not fall back to the CPU.
    words += ["--device", ",".join(devices(plan, backend)) or "none"]
    layers = 999 if model.gpu_layers == "all" else model.gpu_layers
    words += ["--n-gpu-layers", "0" if backend == "cpu" else str(layers)]
    if model.cpu_experts:
        words += (
            ["--cpu-moe"] if model.cpu_experts == "all" else ["--n-cpu-moe", str(model.cpu_experts)]
        )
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
    return [*words, *model.extra_args]
