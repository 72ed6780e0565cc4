"""How much GPU memory a plan needs.

Weights come from the file's tensors. The KV cache is exact for dense models and an upper bound
where layers use a sliding window. Compute buffers are an allowance, since they vary by build.
"""

import math
from dataclasses import dataclass

from llamalift.plan.model import ModelPlan
from llamalift.plan.plan import Plan

MIB = 1 << 20
MARGIN_MIB = 1024
"""What llama.cpp itself leaves free on each GPU."""
_CONTEXT_MIB = 500
"""What the driver and a CUDA context hold on each GPU."""
_MICRO_BATCH = 512
_BYTES_PER_32_VALUES = {
    "f32": 128,
    "f16": 64,
    "bf16": 64,
    "q8_0": 34,
    "q5_1": 24,
    "q5_0": 22,
    "q4_1": 20,
    "q4_0": 18,
    "iq4_nl": 18,
}


@dataclass(frozen=True)
class Memory:
    weights_mib: int
    kv_mib: int
    compute_mib: int

    @property
    def total_mib(self) -> int:
        return self.weights_mib + self.kv_mib + self.compute_mib


def cells(model: ModelPlan) -> int:
    """The tokens that the whole KV cache holds."""
    padded = math.ceil(model.context / 256) * 256
    return padded * (model.parallel if model.kv == "per_slot" else 1)


def memory(model: ModelPlan) -> Memory:
    shape = model.locked.shape
    kv = cells(model) * shape.kv_values * _BYTES_PER_32_VALUES[model.kv_type] / 32
    # One micro-batch of logits and of attention mask, in 32-bit floats.
    compute = _MICRO_BATCH * 4 * (shape.vocabulary + cells(model))
    return Memory(*(math.ceil(size / MIB) for size in (shape.gpu_bytes, kv, compute)))


def needed_mib(plan: Plan, gpus: int) -> int:
    """Over all the GPUs, margins included."""
    models = sum(memory(model).total_mib for model in plan.models)
    return models + gpus * (MARGIN_MIB + _CONTEXT_MIB)
