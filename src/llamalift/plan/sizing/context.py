"""Whether requests share a model's context, and what it would cost to give each its own."""

from collections.abc import Sequence

from llamalift.plan.model import ModelPlan
from llamalift.plan.sizing.capacity import shortage, usage_in
from llamalift.plan.sizing.fitting import Option
from llamalift.values.facts import Capacity


def sharers(model: ModelPlan) -> int:
    """Return how many requests draw on one context. With more than one, each can fail the rest."""
    # An encoder keeps no cache, and a recurrent state never grows.
    grows = any(model.locked.shape.kv_values) and not model.is_encoder
    shared = model.kv == "shared" and not model.locked.shape.is_always_per_slot
    return model.parallel if shared and grows else 1


def describe_context(model: ModelPlan) -> str:
    """Return `8,192 tokens`, `8,192 shared by 4` or `8,192 for each of 4`."""
    if sharers(model) > 1:
        return f"{model.context:,} shared by {model.parallel}"
    if model.parallel > 1:
        return f"{model.context:,} for each of {model.parallel}"
    return f"{model.context:,} tokens"


def per_slot_mib(model: ModelPlan, capacity: Capacity) -> int:
    """Return how much more memory a context for each request would take."""
    if sharers(model) == 1:
        return 0
    now = usage_in(model, capacity)
    then = usage_in(model.changed(kv="per_slot"), capacity)
    return (then.on_gpus + then.host).total_mib - (now.on_gpus + now.host).total_mib


def explain_context(
    model: ModelPlan, models: Sequence[ModelPlan], capacity: Capacity, larger: Sequence[Option] = ()
) -> list[str]:
    """Return lines on the context of one of the `models`. `larger` are other machines."""
    if sharers(model) == 1:
        return [f"{describe_context(model)}. Further requests wait their turn."]

    def fits(slots: int, where: Capacity) -> bool:
        own = model.changed(kv="per_slot", parallel=slots)
        return not shortage([own if each is model else each for each in models], where)

    cost = f"`kv: per_slot` gives each its own, for {per_slot_mib(model, capacity):,} MiB more"
    is_known = all(capacity.gpu_mib) if capacity.gpu_mib else bool(capacity.ram_mib)
    if is_known and fits(model.parallel, capacity):
        cost += f", which fits {capacity.name}"
    elif is_known:
        ways = [f"parallel {n}" for n in range(model.parallel - 1, 0, -1) if fits(n, capacity)][:1]
        ways += [words for words, other in larger if fits(model.parallel, other)][:1]
        cost += f", which does not fit {capacity.name}"
        if ways:
            cost += f". It fits with {', or '.join(ways)}"
    return [
        f"{describe_context(model)}. Once the running requests together need more, all of them "
        'fail: "Context size has been exceeded".',
        f"{cost}.",
    ]
