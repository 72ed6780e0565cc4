"""Which of a model's weights the stack puts on GPUs."""

from llamalift.plan.model import ModelPlan


def first_gpu_layer(model: ModelPlan) -> int:
    """llama.cpp offloads from the end, and counts the output as a layer."""
    layers = model.locked.shape.layers
    return 0 if model.gpu_layers == "all" else max(0, layers + 1 - model.gpu_layers)


def gpu_bytes(model: ModelPlan) -> int:
    shape, first = model.locked.shape, first_gpu_layer(model)
    last = shape.layers if model.cpu_experts == "all" else model.cpu_experts
    return shape.gpu_bytes - sum(shape.layer_bytes[:first]) - sum(shape.expert_bytes[first:last])
