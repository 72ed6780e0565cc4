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
"""The keys that ask for another machine (`gpus 2`, `gpu l4`), and its room."""


def longest_context(models: Models, room: Capacity) -> int:
    """The longest that fits, for all the models alike, each within its training; 0 for none."""
    trained = max(model.locked.shape.trained_context for model in models)

    def too_long(blocks: int) -> bool:
        return shortage(_capped(models, blocks * CELL_BLOCK), room) is not None

    lengths = range(1, math.ceil(trained / CELL_BLOCK) + 1)
    return min(trained, bisect_left(lengths, True, key=too_long) * CELL_BLOCK)


def fit_to(candidates: Iterable[ModelPlan], room: Capacity, longest: bool) -> ModelPlan:
    """The first candidate that fits at its context. With `longest`, at the longest that does."""
    for model in candidates:
        if not (reason := shortage([model], room)):
            break
    if longest and (context := longest_context([model], room)):
        return model.changed(context=context)
    if reason:
        if longest:
            model = model.changed(context=CELL_BLOCK)
        raise BadInput(f"{shortage([model], room)}.\n{what_fits([model], room)}")
    return model


def what_fits(models: Models, room: Capacity, options: Sequence[Option] = ()) -> str:
    """A sentence of single changes that each make the models fit. Options come best first."""
    remedies = _settings(models, room)
    more = [option for option in options if option[0].startswith("gpus")]
    others = [option for option in options if option not in more]
    other, smaller = _first(models, others), _first(_smaller_cache(models), others)
    remedies += filter(None, (_first(models, more), other))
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
    room = Capacity(name="the host", gpu_mib=tuple(gpu_mib), ram_mib=ram_mib, disk_bytes=disk)
    if reason := shortage(models, room):
        full = not shortage(models, room.model_copy(update={"disk_bytes": None}))
        remedy = "Make room, or choose a smaller quantisation." if full else what_fits(models, room)
        raise LlamaliftError(f"{reason}.\n{remedy}")


def _first(models: Models, options: Sequence[Option]) -> str | None:
    return next((words for words, room in options if not shortage(models, room)), None)


def _settings(models: Models, room: Capacity) -> list[str]:
    def fits(**settings: object) -> bool:
        return not shortage([model.changed(**settings) for model in models], room)

    context = longest_context(models, room)
    found = [f"context {context}"] if context else []
    fewer = range((models[0].at_once or 1) - 1, 0, -1)
    found += [f"server.max_loaded {n}" for n in fewer if fits(at_once=n)][:1]
    slots = range(max(model.parallel for model in models) - 1, 0, -1)
    if any(model.kv == "per_slot" or model.locked.shape.is_always_per_slot for model in models):
        found += islice((f"parallel {n}" for n in slots if fits(parallel=n)), 1)
    if fits(kv="shared"):
        found.append("kv shared, where requests can fail each other")
    if not shortage(_smaller_cache(models), room):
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
    return [
        model.changed(kv_type="q8_0")
        if "q" not in model.kv_type
        and can_quantise_cache(model.locked)
        and model.tuning.flash_attention
        else model
        for model in models
    ]


def _capped(models: Models, context: int) -> Models:
    return [m.changed(context=min(context, m.locked.shape.trained_context)) for m in models]


require_room = require_capacity  # TRANSITION
