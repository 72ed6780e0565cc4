"""Holding llamalift's sizing against the server's buffers and the driver's count."""

import re
from typing import Any

from gpu_check.stack import Failed, Stack
from llamalift.onhost.system import gpus
from llamalift.plan.sizing.capacity import RESERVED_MIB
from llamalift.plan.sizing.memory import MIB, memory
from llamalift.proof.log import ServerRun, read_log
from llamalift.proof.verdict import RESIDENT_SHARE
from llamalift.provision.prove import VENDORS

# Two micro-batches. CUDA's pools and cuBLAS take their memory only when a long prompt comes.
_PROMPT_TOKENS = 1024
_ANY_TOKEN = 100
# Devices pad their buffers.
_PADDING = 0.02


def memory_in_use(stack: Stack) -> int | None:
    """Return the MiB that all programs hold on the GPU, where the driver tells."""
    return gpus.read_memory_in_use(VENDORS.get(stack.backend or ""), None)


def check_sizing(stack: Stack, seen: dict[str, Any]) -> str:
    """After a long prompt, compare each kind of buffer, and then the memory really in use."""
    model = stack.served_plan().models[0]
    prompt = [_ANY_TOKEN] * min(_PROMPT_TOKENS, model.context // 2)
    stack.post("/completion", prompt=prompt, n_predict=8, ignore_eos=True)
    sized = memory(model)
    logged = _buffers_on_gpus(read_log(stack.load_log())[0])
    planned = {
        "weights": round(sized.weights / MIB, 2),
        "cache": round((sized.kv + sized.state) / MIB, 2),
        "compute": sized.compute_mib,
    }
    before = stack.memory_before_mib
    now = memory_in_use(stack)
    used = None if before is None or now is None else now - before
    allowed = sized.total_mib + RESERVED_MIB
    seen |= {"planned_mib": planned, "logged_mib": logged}
    seen |= {"allowed_mib": allowed, "used_mib": used, "used_before_mib": before}

    for part, mib in planned.items():
        slack = 1 + mib * _PADDING
        if part == "weights" and stack.backend == "metal":
            # Its buffer is a map of the file, which may span the embeddings and lack their copy.
            slack += model.locked.shape.input_bytes / MIB
        is_bound = part == "compute" or not model.locked.shape.known
        if logged[part] > mib + slack or (logged[part] < mib - slack and not is_bound):
            raise Failed(
                f"Sizing gives {mib:,.1f} MiB for {part}, and the server has "
                f"{logged[part]:,.1f} on the GPU."
            )
    if used is None:
        return f"the server's {sum(logged.values()):,.0f} MiB are as sized; the driver has no count"
    if used > allowed:
        raise Failed(f"The server took {used:,} MiB, and sizing allows for only {allowed:,}.")
    if used + 1 < logged["weights"] * RESIDENT_SHARE:
        raise Failed(
            f"The driver's count rose by only {used:,} MiB for {logged['weights']:,.0f} MiB of "
            "weights. If another program's use changed meanwhile, stop it and run this again."
        )
    return f"{used:,} MiB in use; sized at {sized.total_mib:,}, or {allowed:,} with the margin"


def _buffers_on_gpus(run: ServerRun) -> dict[str, float]:
    if not run.loads:
        raise Failed("The server's log names no buffers.")
    # Of a buffer that is reserved twice, the later size counts.
    found = re.findall(r"(\S+) compute buffer size = ([\d.]+) MiB", "\n".join(run.lines))
    compute = {device: float(mib) for device, mib in found}
    parts = {"weights": run.loads[0].weights, "cache": run.loads[0].cache, "compute": compute}
    return {part: run.split(sizes)[0] for part, sizes in parts.items()}
