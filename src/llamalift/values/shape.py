"""What a model is, as far as sizing and the proof care."""

from llamalift.values.base import Value


class Shape(Value):
    """What sizing and the proof need from a GGUF header."""

    architecture: str
    layers: int
    trained_context: int
    vocabulary: int
    kv_values: int
    """Values that the KV cache holds for one token, over all layers."""
    tensor_bytes: int
    gpu_bytes: int
    """The weights that a full offload puts on GPUs."""
    layer_bytes: tuple[int, ...] = ()
    """The weights of each repeating layer."""
    expert_bytes: tuple[int, ...] = ()
    """The part of each layer that is experts. Empty for a dense model."""
