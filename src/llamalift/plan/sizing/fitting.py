"""The most that fits a machine, and what to change when a plan does not."""

import math
from bisect import bisect_left
from collections.abc import Iterable, Sequence
from itertools import islice

from llamalift.errors import BadInput, LlamaliftError
from llamalift.plan.model import ModelPlan, can_quantise_cache
from llamalift.plan.plan import Plan
from llamalift.plan.sizing.capacity import shortage
from llamalift.plan.sizing.memory import CELL_BLOCK
from llamalift.values.facts import Capacity

# With less, the slower remedies are worth naming.
_SHORT_CONTEXT = 4096

Models = Sequence[ModelPlan]
Option = tuple[str, Capacity]
"""The keys that ask for another machine (`gpus 2`, `gpu l4`), and its capacity."""


def longest_context(models: Models, capacity: Capacity) -> int:
    """Return the longest context that fits all models alike, each within its training, or 0."""
    trained = max(model.locked.shape.trained_context for model in models)

    def overflow(blocks: int) -> int:
        return 1 if shortage(_capped(models, blocks * CELL_BLOCK), capacity) else 0

    lengths = range(1, math.ceil(trained / CELL_BLOCK) + 1)
    return min(trained, bisect_left(lengths, 1, key=overflow) * CELL_BLOCK)


def fit_to(candidates: Iterable[ModelPlan], capacity: Capacity, *, longest: bool) -> ModelPlan:
    """Return the first candidate that fits; with `longest`, at the longest context that does."""
    for model in candidates:
        if not (reason := shortage([model], capacity)):
            break
    if longest and (context := longest_context([model], capacity)):
        return model.changed(context=context)
    if reason:
        if longest:
            model = model.changed(context=CELL_BLOCK)
        raise BadInput(f"{shortage([model], capacity)}.\n{what_fits([model], capacity)}")
    return model


def what_fits(models: Models, capacity: Capacity, options: Sequence[Option] = ()) -> str:
    """Return a sentence of single changes that each make the models fit.

    The `options` come best first.
    """
    remedies = _settings_that_fit(models, capacity)
    more = [option for option in options if option[0].startswith("gpus")]
    others = [option for option in options if option not in more]
    other = _first_that_fits(models, others)
    smaller = _first_that_fits(_smaller_cache(models), others)
    remedies += filter(None, (_first_that_fits(models, more), other))
    if smaller and smaller != other and "kv_type q8_0" not in remedies:
        remedies.append(f"kv_type q8_0 on {smaller}")
    if not remedies:
        return "No single setting makes it fit. Choose a smaller quantisation, or a larger machine."
    return f"What fits: {'; or '.join(remedies)}."


def require_capacity(
    plan: Plan,
    gpu_mib: Sequence[int | None],
    ram_mib: int | None,
    free_bytes: int | None = None,
    held_bytes: int = 0,
) -> None:
    """Check a plan against a real host. What is None is not checked.

    `gpu_mib` has the total of each GPU that the server will use, and is empty for the CPU.
    `held_bytes` is how much of the models' files needs no more disk.
    """
    models: Models = plan.models
    if not all(model.locked.shape.known for model in models):
        # The cache is only an upper bound, and by now trying costs no more than refusing.
        models = _capped(models, CELL_BLOCK)
    disk = None if free_bytes is None else free_bytes + held_bytes
    capacity = Capacity(name="the host", gpu_mib=tuple(gpu_mib), ram_mib=ram_mib, disk_bytes=disk)
    if reason := shortage(models, capacity):
        full = not shortage(models, capacity.model_copy(update={"disk_bytes": None}))
        remedy = (
            "Make room, or choose a smaller quantisation." if full else what_fits(models, capacity)
        )
        raise LlamaliftError(f"{reason}.\n{remedy}")


def _first_that_fits(models: Models, options: Sequence[Option]) -> str | None:
    return next((words for words, capacity in options if not shortage(models, capacity)), None)


def _settings_that_fit(models: Models, capacity: Capacity) -> list[str]:
    """Return the changes of one key each that make the models fit this machine."""

    def fits(**settings: object) -> bool:
        return not shortage([model.changed(**settings) for model in models], capacity)

    context = longest_context(models, capacity)
    found = [f"context {context}"] if context else []
    fewer = range((models[0].at_once or 1) - 1, 0, -1)
    found += [f"server.max_loaded {n}" for n in fewer if fits(at_once=n)][:1]
    slots = range(max(model.parallel for model in models) - 1, 0, -1)
    if any(model.kv == "per_slot" or model.locked.shape.is_always_per_slot for model in models):
        found += islice((f"parallel {n}" for n in slots if fits(parallel=n)), 1)
    if fits(kv="shared"):
        found.append("kv shared, where requests can fail each other")
    if not shortage(_smaller_cache(models), capacity):
        found.append("kv_type q8_0")
    # Experts go first, since only a few of them work on each token.
    layers = max(model.locked.shape.layers for model in models)
    if all(model.locked.shape.expert_bytes for model in models):
        slow = (f"cpu_experts {n}" for n in range(layers + 1) if fits(cpu_experts=n))
    else:
        slow = (f"gpu_layers {n}" for n in range(layers, 0, -1) if fits(gpu_layers=n))
    if context < _SHORT_CONTEXT and (words := next(slow, None)):
        found.append(f"{words}, which is slower")
    return found


def _smaller_cache(models: Models) -> Models:
    """Return the models with a q8_0 cache, where theirs is larger and can be quantised."""

    def can_shrink(model: ModelPlan) -> bool:
        is_quantised = "q" in model.kv_type
        return (
            not is_quantised and can_quantise_cache(model.locked) and model.tuning.flash_attention
        )

    return [model.changed(kv_type="q8_0") if can_shrink(model) else model for model in models]


def _capped(models: Models, context: int) -> Models:
    return [m.changed(context=min(context, m.locked.shape.trained_context)) for m in models]
