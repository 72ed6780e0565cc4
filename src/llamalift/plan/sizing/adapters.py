"""Where a LoRA adapter's weights lie: each beside the model's tensor that it adapts."""

from collections import Counter
from collections.abc import Sequence

from llamalift.plan.model import ModelPlan
from llamalift.plan.sizing.placement import cpu_expert_layers, first_gpu_layer, split
from llamalift.values.shape import Shape


def adapter_bytes(model: ModelPlan, adapter: Shape, shares: Sequence[float]) -> Counter[int | None]:
    """Return the bytes that each GPU holds of an adapter. None stands for system memory."""
    *places, last = split(model.locked.shape.layers, first_gpu_layer(model), shares)
    held: Counter[int | None] = Counter({None: adapter.input_bytes})
    held[last] += adapter.gpu_bytes - sum(adapter.layer_bytes)
    for n, (place, size) in enumerate(zip(places, adapter.layer_bytes, strict=False)):
        keeps_experts = adapter.expert_bytes and n < cpu_expert_layers(model)
        experts = adapter.expert_bytes[n] if keeps_experts else 0
        held[place] += size - experts
        held[None] += experts
    return held
