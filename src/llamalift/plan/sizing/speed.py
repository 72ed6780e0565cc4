"""The ceiling that a card's memory bandwidth sets on the tokens a second of one request.

To generate a token, llama.cpp reads each active weight once. GPUs that share a model take turns,
layer by layer, so several are no faster than one.
"""

from dataclasses import dataclass

from llamalift.plan.model import ModelPlan
from llamalift.plan.sizing.placement import cpu_expert_layers, first_gpu_layer


@dataclass(frozen=True)
class ActiveWeights:
    """The bytes that are read for one token. The embedding tables are only looked up in."""

    total: int
    in_ram: int
    """The part that `gpu_layers` and `cpu_experts` keep off the GPUs."""


def active_weights(model: ModelPlan) -> ActiveWeights | None:
    """Return what a model reads for each token.

    It is None if the model generates none, or if its lock does not say how many experts it uses.
    """
    shape = model.locked.shape
    if model.embedding or (shape.expert_bytes and not shape.experts):
        return None
    used = shape.used_experts / shape.experts if shape.experts else 1
    first = first_gpu_layer(model)
    total = shape.gpu_bytes - (1 - used) * sum(shape.expert_bytes)
    in_ram = sum(shape.layer_bytes[:first]) - (1 - used) * sum(shape.expert_bytes[:first])
    in_ram += used * sum(shape.expert_bytes[first : cpu_expert_layers(model)])
    return ActiveWeights(round(total), round(in_ram))


def ceiling(model: ModelPlan, bandwidth: int | None) -> float | None:
    """Return the most tokens a second at so many GB a second, or None if that cannot be told.

    Weights in RAM count at the card's speed, since keeping them there makes no model faster.
    """
    weights = active_weights(model)
    if not (bandwidth and weights and weights.total):
        return None
    return round(bandwidth * 1e9 / weights.total, 1)
