"""Which of a model's weights the stack puts on GPUs, and on which."""

from bisect import bisect_right
from collections.abc import Sequence
from itertools import accumulate

from llamalift.plan.model import ModelPlan
from llamalift.values.shape import Shape


def first_gpu_layer(model: ModelPlan) -> int:
    """Return the index of the first layer that lies on a GPU.

    llama.cpp offloads from the end, and counts the output as a layer.
    """
    layers = model.locked.shape.layers
    return 0 if model.gpu_layers == "all" else max(0, layers + 1 - model.gpu_layers)


def cpu_expert_layers(model: ModelPlan) -> int:
    """Return how many layers, from the first on, keep their experts in system memory."""
    return model.locked.shape.layers if model.cpu_experts == "all" else model.cpu_experts


def gpu_bytes(model: ModelPlan) -> int:
    """Return the weights that the stack puts on GPUs."""
    shape = model.locked.shape
    first = first_gpu_layer(model)
    last = cpu_expert_layers(model)
    return shape.gpu_bytes - sum(shape.layer_bytes[:first]) - sum(shape.expert_bytes[first:last])


def unsure_bytes(shape: Shape) -> int:
    """Return the weights that are counted on the GPU, and that llama.cpp may not put there.

    It offloads the layers of every architecture. Of the other tensors, only the architecture's own
    loader says which are looked up on the CPU, and whether the embeddings are copied for output.
    """
    return 0 if shape.known else shape.gpu_bytes - sum(shape.layer_bytes)


def split(layers: int, first: int, shares: Sequence[float]) -> list[int | None]:
    """Return the GPU of each layer and then of the output; None stands for the CPU.

    llama.cpp deals out runs of layers by their number, whatever each one weighs.
    """
    if not shares:
        return [None] * (layers + 1)
    ends = [end / sum(shares) for end in accumulate(shares)]
    dealt = layers + 1 - first
    return [*[None] * first, *(bisect_right(ends, n / dealt) for n in range(dealt))]
