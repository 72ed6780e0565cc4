"""A model's layers, as its header describes them."""

import math
from array import array
from collections.abc import Mapping
from typing import Any

from llamalift.models.gguf.layouts import DRAFT_HEADS, is_known
from llamalift.values.shape import MAX_LAYERS


class Layers:
    """Reads a header's own keys, which come without the architecture's prefix.

    Layers are counted as llama.cpp counts them: a looped model has one for each pass through one.
    """

    def __init__(self, architecture: str, keys: Mapping[str, Any], *, exact: bool = True) -> None:
        self.architecture = architecture
        self.keys = keys
        self.known = exact and is_known(architecture)
        self.stored = self.number("block_count")
        self.width = self.number("embedding_length")
        if not 0 < self.stored <= MAX_LAYERS:
            raise ValueError("no layers, or too many")
        self._sources = [*range(self.stored), *self._repeated()]
        self.count = len(self._sources)
        # The last layers may only predict further tokens, and run only to draft.
        self.run = self.count
        if self.known and architecture not in DRAFT_HEADS:
            self.run -= self.number("nextn_predict_layers")
        self.heads = self.each("attention.head_count")
        grouped = "attention.head_count_kv" in keys
        self.kv_heads = self.each("attention.head_count_kv") if grouped else self.heads
        # An architecture with no word of heads is taken to cache its whole width, twice.
        if not (self.known or any(self.kv_heads) or self._state()):
            self.heads = self.kv_heads = [1] * self.count
        if architecture == "graniteswitch":
            self.kv_heads = [*self.kv_heads[:-1], 1]
        default = self.width // next(filter(None, self.heads), self.width or 1)
        self.key = self.number("attention.key_length", default)
        self.value = self.number("attention.value_length", default)

    def number(self, key: str, default: int = 0) -> int:
        """Return the count that a key holds.

        A newer architecture may give a familiar key another form, which is no reason to refuse it.
        Of a number for each layer the largest counts, and anything else counts as unset.
        """
        value = self.keys.get(key, default)
        if not self.known and isinstance(value, array):
            value = max(value, default=default)
        if isinstance(value, int) and value >= 0:
            return value
        if self.known:
            raise ValueError(f"{key} is not a count")
        return default

    def each(self, key: str) -> list[int]:
        """Return each layer's number, from a key that holds one for all layers or one for each."""
        values = self.keys.get(key)
        if not isinstance(values, array):
            return [self.number(key)] * self.count
        return [int(values[n]) if n < len(values) else 0 for n in self._sources]

    def listed(self, key: str) -> list[int]:
        """Return the layers that a key names."""
        values = self.keys.get(key)
        return [int(n) for n in values] if isinstance(values, array) else []

    def state(self) -> int:
        """Return the values that a recurrent layer keeps."""
        if self.architecture.startswith("inkling2") and self.known:
            channels = 2 * max(self.kv_heads) * self.key + 2 * self.width
            return channels * (self.number("shortconv.l_cache") - 1)
        if self.architecture == "zaya1":
            past = self.number("ssm.conv_kernel") - 1
            convolved = 2 * past * (self.heads[0] + self.kv_heads[0]) * self.key
            return convolved + self.kv_heads[0] * self.value // 2
        if self.architecture == "minimax-01":
            return max(self.heads) * self.key * self.key
        return self._state()

    def head_size(self) -> int:
        """Return the largest number that divides the length of both a key and a value."""
        return math.gcd(self.key, self.value)

    def activations(self) -> int:
        """Return the widest step of a layer, with what has to outlive it."""
        inner = max(self.each("feed_forward_length"))
        expert = max(self.each("expert_feed_forward_length")) or inner
        experts = max(self.each("expert_used_count")) * (3 * expert + 2 * self.width)
        shared = max(self.each("expert_shared_feed_forward_length"))
        experts += 3 * shared + 4 * self.number("expert_count")
        attention = 2 * max(self.heads) * (self.key + self.value)
        recurrence = 10 * max(self.number("ssm.inner_size"), self.width) if self.state() else 0
        # Gemma's small models carry an embedding for each layer through the whole pass.
        carried = 3 * self.count * self.number("embedding_length_per_layer_input")
        # Hyper-connections pass several residual streams from layer to layer.
        residual = 6 * self.width * max(1, self.number("hyper_connection.count"))
        return residual + carried + max(3 * inner, experts, attention, recurrence)

    def _repeated(self) -> list[int]:
        """Return the stored layer behind each that llama.cpp adds for its cache."""
        passes, loop = 1, range(self.stored)
        if self.architecture == "graniteswitch":
            # Its router attends with one head, as a layer of its own.
            return [0]
        if self.architecture == "nanbeige":
            passes = self.number("num_loops", 1)
        elif self.architecture == "inkling2_loop":
            passes = self.number("loop.count", 1)
            loop = loop[self.number("loop.start") : self.number("loop.end")]
        if self.stored + (passes - 1) * len(loop) > MAX_LAYERS:
            raise ValueError("too many layers")
        return [*loop] * (passes - 1)

    def _state(self) -> int:
        """Return what a layer's convolution saw, and its state, by the keys of the usual kinds."""
        past = max(0, self.number("ssm.conv_kernel") - 1)
        if head := self.number("wkv.head_size"):
            return self.width * (self.number("token_shift_count", 2) + head)
        if length := self.number("shortconv.l_cache"):
            return self.width * (length - 1)
        if head := self.number("kda.head_dim"):
            return max(self.heads) * head * (3 * (past or 3) + head)
        inner, size = self.number("ssm.inner_size"), self.number("ssm.state_size")
        return past * (inner + 2 * self.number("ssm.group_count") * size) + size * inner
