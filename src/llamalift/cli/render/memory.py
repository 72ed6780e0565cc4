"""A model's memory, as `plan` and `fit` show it."""

import math
from collections.abc import Collection, Sequence
from typing import Any

from llamalift.plan.model import ModelPlan
from llamalift.plan.part import Part, is_made_on_machine
from llamalift.plan.plan import Plan
from llamalift.plan.sizing.capacity import RESERVED_MIB, need, usage_in
from llamalift.plan.sizing.context import explain_context, per_slot_mib, sharers
from llamalift.plan.sizing.conversion import conversion_need
from llamalift.plan.sizing.fitting import Option
from llamalift.plan.sizing.host_caches import HostCaches, host_caches, plan_caches
from llamalift.plan.sizing.memory import MIB, Memory
from llamalift.spec.sections.gateway import PORT
from llamalift.values.facts import Capacity
from llamalift.values.progress import size

_BAR = 40


def memory_rows(
    model: ModelPlan, capacity: Capacity, plan: Plan | None = None, cached: Collection[str] = ()
) -> list[tuple[str, str]]:
    """Return the rows on a model's memory. With its `plan`, it shares the RAM with the others.

    `cached` are the keys of the parts that need not be made.
    """
    usage = usage_in(model, capacity)
    shape = model.locked.shape
    held = usage.on_gpus if usage.gpus else usage.host
    parts = {
        "of weights": held.weights_mib,
        "of KV cache": held.kv_mib,
        "of recurrent state": held.state_mib,
        "to compute": held.compute_mib,
    }
    details = ", ".join(f"{mib:,} {what}" for what, mib in parts.items() if mib)
    rows = [("Memory", f"{held.total_mib:,} MiB at {model.context:,} tokens: {details}")]
    for n, (gpu, have) in enumerate(zip(usage.gpus, capacity.gpu_mib, strict=True)):
        name = f"GPU {n}" if len(usage.gpus) > 1 else "GPU"
        if have:
            rows.append((name, _bar(gpu, have)))
    rows.append(("RAM", _ram_lines(model, capacity, _caches(model, capacity, plan))))
    rows += _making_rows(model, plan, cached)
    if not shape.known:
        note = f"the caches of architecture {shape.architecture} are unknown to llamalift"
        rows.append(("Note", f"{note}, so these figures are an upper bound"))
    return rows


def context_row(
    model: ModelPlan, models: Sequence[ModelPlan], capacity: Capacity, larger: Sequence[Option] = ()
) -> tuple[str, str]:
    """Return the row that says whether the model's requests can fail each other."""
    return "Context", "\n".join(explain_context(model, models, capacity, larger))


def serving_rows(plan: Plan, capacity: Capacity) -> list[tuple[str, str]]:
    """Return the rows on what holds for the models together."""
    rows = []
    count = len(plan.models)
    if at_once := plan.models[0].at_once:
        needed = need(plan.models, capacity)
        gpus = [f"{mib:,} MiB on GPU {n}" for n, mib in enumerate(needed.gpus)]
        sizes = ", ".join([*gpus, f"{needed.ram:,} MiB of RAM"])
        rows.append(("Together", f"{at_once} of {count} loaded at once: {sizes}, with margins"))
    if gateway := plan.server.gateway:
        who = ", ".join(gateway.allow or ["any address"])
        rows.append(("Gateway", f"port {PORT} for {', '.join(gateway.members)}, from {who}"))
    return rows


def memory_json(model: ModelPlan, capacity: Capacity, plan: Plan | None = None) -> dict[str, Any]:
    """Return what `memory_rows` shows, for --json."""
    usage = usage_in(model, capacity)
    shape = model.locked.shape
    least = need([model], capacity).ram
    caches = _caches(model, capacity, plan)
    making = conversion_need(model.parts)
    return {
        **model.summary(),
        "file": model.locked.file_name,
        "architecture": shape.architecture,
        "upper_bound": not shape.known,
        **(usage.on_gpus if usage.gpus else usage.host).summary(),
        "margin_mib": RESERVED_MIB,
        "per_gpu": [gpu.summary() for gpu in usage.gpus],
        "ram_mib": least + caches.total_mib,
        "least_ram_mib": least,
        "tables_mib": math.ceil(shape.input_bytes / MIB),
        "prompt_cache_mib": caches.prompt_mib,
        "checkpoints": caches.checkpoints,
        "checkpoints_mib": caches.checkpoints_mib,
        "caches_capped": caches.prompt_capped or caches.checkpoints_capped,
        "context_shared_by": sharers(model),
        "per_slot_mib": per_slot_mib(model, capacity),
        "conversion_disk_bytes": making.disk_bytes,
        "conversion_ram_bytes": making.ram_bytes,
    }


def _making_rows(
    model: ModelPlan, plan: Plan | None, cached: Collection[str]
) -> list[tuple[str, str]]:
    """Return a row on the disk and RAM of each place where the model's recipes are carried out."""
    places: dict[str, list[Part]] = {}
    for part in (part for part in model.parts if part.locked.recipe and part.key not in cached):
        if plan is None:
            place = ""
        elif is_made_on_machine(part, plan.machine) and not plan.machine.kind.is_this_computer:
            place = ", on the machine"
        else:
            place = ", on this computer"
        places.setdefault(place, []).append(part)
    rows = []
    for place, parts in places.items():
        needed = conversion_need(parts)
        disk = f"{size(needed.disk_bytes)} of disk beside the result"
        rows.append(("Making", f"{disk} and up to {size(needed.ram_bytes)} of RAM{place}"))
    return rows


def _caches(model: ModelPlan, capacity: Capacity, plan: Plan | None) -> HostCaches:
    if plan is None:
        return host_caches([model], capacity)[0]
    return plan_caches(plan, capacity)[plan.models.index(model)]


def _ram_lines(model: ModelPlan, capacity: Capacity, caches: HostCaches) -> str:
    least = need([model], capacity).ram
    first = f"{least:,} MiB of {capacity.ram_mib:,}" if capacity.ram_mib else f"{least:,} MiB"
    if tables := math.ceil(model.locked.shape.input_bytes / MIB):
        first += f", with {tables:,} of embedding tables"
    parts = []
    if caches.prompt_mib is None:
        parts.append("a prompt cache with no limit")
    elif caches.prompt_mib or caches.prompt_capped:
        parts.append(f"{caches.prompt_mib:,} MiB of prompt cache")
    if caches.checkpoint_mib:
        count = f"{caches.checkpoints} for each slot"
        parts.append(f"{caches.checkpoints_mib:,} MiB of context checkpoints ({count})")
    if not parts:
        return first
    second = f"In use it adds up to {' and '.join(parts)}"
    spare = max(0, capacity.ram_mib - least) if capacity.ram_mib else math.inf
    if caches.prompt_mib is None or caches.total_mib > spare:
        second += ". The kernel may kill the server for that: lower the limits in extra_args"
    elif caches.prompt_capped or caches.checkpoints_capped:
        second += ", capped to this RAM"
    elif not capacity.ram_mib:
        second += ", capped on a host with less RAM"
    return f"{first}\n{second}."


def _bar(gpu: Memory, have: int) -> str:
    """Draw a GPU's memory: W is weights, K the KV cache and state, c compute, m the margin."""
    sizes = {
        "W": gpu.weights_mib,
        "K": gpu.kv_mib + gpu.state_mib,
        "c": gpu.compute_mib,
        "m": RESERVED_MIB,
    }
    total = sum(sizes.values())
    bar = ""
    done = 0
    for letter, mib in sizes.items():
        done += mib
        bar = bar.ljust(round(_BAR * done / max(have, total)), letter)
    return f"[{bar.ljust(_BAR, '.')}] {total:,} of {have:,} MiB ({total / have:.0%}), with margins"
