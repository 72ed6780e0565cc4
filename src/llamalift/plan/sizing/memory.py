"""What llama.cpp allocates for a model, on each GPU and in system memory.

Weights, KV cache and recurrent state follow llama.cpp's own arithmetic. Compute buffers vary
severalfold between builds, so they are an upper bound.
"""

import math
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from llamalift.plan.model import ModelPlan
from llamalift.plan.sizing.adapters import adapter_bytes
from llamalift.plan.sizing.placement import cpu_expert_layers, first_gpu_layer, split
from llamalift.values.catalog.builds import TENSOR_TYPES
from llamalift.values.lock import LockedModel
from llamalift.values.shape import Shape

MIB = 1 << 20
MARGIN_MIB = 1024
"""What llama.cpp itself leaves free on each GPU."""
DRIVER_MIB = 500
"""What the driver and a CUDA context hold on each GPU."""
CELL_BLOCK = 256
_FLOAT = 4
# With several GPUs, llama.cpp keeps so many batches in flight.
_PIPELINE_DEPTH = 4
# While a head drafts, the others keep a recurrent state for each drafted token.
_NO_ROLLBACK = ("falcon-h1", "granitehybrid", "jamba", "kimi-linear", "minimax-01", "qwen3next")
_COMPUTE_FIELDS = ("vocabulary", "activations", "score_bytes", "slot_score_bytes")
_LEAST_FLASH_HEAD = 64
_BYTES_PER_VALUE = {name.lower(): size / block for name, block, size in TENSOR_TYPES.values()}


@dataclass(frozen=True)
class Memory:
    """What is allocated on one device, in bytes."""

    weights: float = 0
    kv: float = 0
    state: float = 0
    compute: float = 0

    def __add__(self, other: "Memory") -> "Memory":
        return Memory(
            self.weights + other.weights,
            self.kv + other.kv,
            self.state + other.state,
            self.compute + other.compute,
        )

    @property
    def weights_mib(self) -> int:
        """The weights, in whole MiB."""
        return math.ceil(self.weights / MIB)

    @property
    def kv_mib(self) -> int:
        """The KV cache, in whole MiB."""
        return math.ceil(self.kv / MIB)

    @property
    def state_mib(self) -> int:
        """The recurrent state, in whole MiB."""
        return math.ceil(self.state / MIB)

    @property
    def compute_mib(self) -> int:
        """The compute buffers, in whole MiB."""
        return math.ceil(self.compute / MIB)

    @property
    def total_mib(self) -> int:
        """The sum of the four, each rounded up first."""
        return self.weights_mib + self.kv_mib + self.state_mib + self.compute_mib

    def summary(self) -> dict[str, int]:
        """Return the figures as JSON shows them."""
        names = ("weights_mib", "kv_mib", "state_mib", "compute_mib", "total_mib")
        return {name: getattr(self, name) for name in names}


@dataclass(frozen=True)
class Usage:
    """What is allocated on each GPU, and in system memory."""

    gpus: tuple[Memory, ...]
    host: Memory

    def __add__(self, other: "Usage") -> "Usage":
        pairs = zip(self.gpus, other.gpus, strict=True)
        return Usage(tuple(ours + theirs for ours, theirs in pairs), self.host + other.host)

    @property
    def on_gpus(self) -> Memory:
        """What all the GPUs hold together."""
        return _sum(self.gpus)


def cells(model: ModelPlan) -> int:
    """Return the size of the whole context, as llama-server is told it."""
    return _padded(model.context) * (model.parallel if model.kv == "per_slot" else 1)


def memory(model: ModelPlan, gpus: int = 1) -> Memory:
    """Return what goes on so many equal GPUs together, before the margin."""
    return usage(model, [1] * gpus).on_gpus


def usage(model: ModelPlan, shares: Sequence[float]) -> Usage:
    """Return what a model takes with its draft, its projector and its adapters, on each device.

    `shares` holds the size of each GPU, in any unit. With none, all is in system memory.
    """
    asked = [*model.tuning.shares, *[0.0] * len(shares)][: len(shares)]
    shares = asked if any(asked) else shares
    total = _language_model(model, model.locked.shape, shares)
    if draft := model.locked.draft:
        total += _draft(model, draft, shares)
    if model.head == "mtp":
        total += _head_context(model, (draft or model.locked).shape, shares)
    if vision := model.locked.vision:
        total += _projector(model, vision.shape, shares)
    if model.locked.lora:
        total += _adapters(model, [each.shape for each in model.locked.lora], shares)
    return total


def checkpoint_bytes(model: ModelPlan, *, older_build: bool = False) -> float:
    """Return the size of one slot's context checkpoint, or 0 if the server makes none.

    It holds the recurrent state, and each sliding layer's window. An older build also saves the
    tokens that have left the window and are still in the layer's cache.
    """

    def size(part: ModelPlan) -> float:
        shape = part.locked.shape
        state = sum(shape.state_values) * _FLOAT
        if part.tuning.full_window and not state:
            return 0
        windows = shape.windows or (shape.possible_window,) * shape.layers
        values = sum(
            each * (_stream_cells(part, window) if older_build else min(window, part.context))
            for window, each in zip(windows, shape.kv_values, strict=False)
            if window
        )
        return state + values * _BYTES_PER_VALUE[part.kv_type]

    total = 0 if model.embedding else size(model)
    if total and model.locked.draft and model.head != "mtp":
        total += size(model.changed(locked=model.locked.draft, kv_type="f16"))
    return total


def _draft(model: ModelPlan, draft: LockedModel, shares: Sequence[float]) -> Usage:
    """Return what a draft takes: whole on the GPUs, with a 16-bit cache of the model's context."""
    whole = model.changed(locked=draft, gpu_layers="all", cpu_experts=0, kv_type="f16", head=None)
    shape = draft.shape
    if model.head == "mtp":
        # Whatever else the file holds, only its prediction layers run, in the head's context.
        unused = dict.fromkeys(("kv_values", "state_values", "compress_ratios"), ())
        shape = shape.model_copy(update={**unused, **dict.fromkeys(_COMPUTE_FIELDS, 0)})
        whole = whole.changed(head="mtp")
    elif model.head:
        shape = shape.model_copy(update={"vocabulary": model.locked.shape.vocabulary})
    return _language_model(whole, shape, shares)


def _language_model(model: ModelPlan, shape: Shape, shares: Sequence[float]) -> Usage:
    *places, last = split(shape.layers, first_gpu_layer(model), shares)
    layers = [_layer(model, shape, places, n) for n in range(shape.layers)]
    held = {place: Memory() for place in (None, *range(len(shares)))}
    held[None] += Memory(weights=shape.input_bytes)
    # On the CPU, a tied output layer may do without its copy of the embeddings.
    whole = shape.gpu_bytes if shares else shape.tensor_bytes - shape.input_bytes - shape.idle_bytes
    held[last] += Memory(
        weights=whole - sum(shape.layer_bytes),
        compute=_logits(model, shape) + shape.gpu_bytes - whole,
    )
    if model.head == "mtp":
        held[last] += Memory(weights=shape.idle_bytes)
    else:
        held[last] += Memory(compute=shape.idle_bytes)
    borrowed = 0.0
    for n, (place, layer) in enumerate(zip(places, layers, strict=True)):
        experts = _at(shape.expert_bytes, n) if n < cpu_expert_layers(model) else 0
        held[place] += layer + Memory(weights=-experts)
        held[None] += Memory(weights=experts)
        borrowed = max(borrowed, layer.weights + layer.kv if place is None else experts)
    for place in held:
        if place is None or place in (*places, last):
            held[place] += Memory(compute=_scratch(model, shape, len(shares)))
    for place in set(places):
        held[place] += Memory(compute=_scores(model, shape))
    if shares:
        # To read a long prompt, the first GPU borrows what the CPU holds, a layer at a time.
        held[_first(shares)] += Memory(compute=borrowed)
    return Usage(tuple(held[gpu] for gpu in range(len(shares))), held[None])


def _layer(model: ModelPlan, shape: Shape, places: Sequence[int | None], n: int) -> Memory:
    values = _stream_cells(model, _at(shape.windows, n)) * _at(shape.kv_values, n)
    values += _compressed_values(model, shape, places, n)
    states = model.parallel
    if model.head and shape.architecture not in _NO_ROLLBACK:
        states *= 1 + (model.draft_tokens or 0)
    return Memory(
        weights=_at(shape.layer_bytes, n),
        kv=values * _streams(model) * _BYTES_PER_VALUE[model.kv_type],
        state=states * _at(shape.state_values, n) * _FLOAT,
    )


def _compressed_values(model: ModelPlan, shape: Shape, places: Sequence[int | None], n: int) -> int:
    """Return what a layer caches for one slot beside its window."""
    if not (ratio := _at(shape.compress_ratios, n)):
        return 0
    row = _at(shape.compressed_values, n)
    earlier = [places[each] for each in range(n) if shape.compress_ratios[each]]
    if not row and earlier[-1:] != [places[n]]:
        # The rows that it reads lie on another device, so this one gets a copy.
        row = max(shape.compressed_values, default=0)
    return row * _padded(math.ceil(_padded(model.context) / ratio))


def _head_context(model: ModelPlan, shape: Shape, shares: Sequence[float]) -> Usage:
    """Return what the second context takes, in which the prediction layers of `shape` draft."""
    whole = model.changed(kv_type="f16")
    if shape.draft_values:
        rows = [(_at(shape.windows, n), values) for n, values in enumerate(shape.draft_values)]
    elif shape.idle_bytes:
        # An older lock does not say. A prediction layer caches no more than the widest other.
        rows = [(0, max(shape.kv_values, default=0))] * shape.layer_bytes.count(0)
    else:
        rows = []
    values = sum(_stream_cells(whole, window) * each for window, each in rows) * _streams(whole)
    main = model.locked.shape
    held = [Memory()] * (len(shares) + 1)
    last = split(shape.layers, 0, shares)[-1]
    held[-1 if last is None else last] = Memory(
        kv=values * _BYTES_PER_VALUE["f16"],
        compute=_scratch(whole, main, len(shares)) + _scores(whole, main) + _logits(whole, main),
    )
    return Usage(tuple(held[:-1]), held[-1])


def _scores(model: ModelPlan, shape: Shape) -> int:
    """Return the tables that some architectures compute on each device that holds a layer."""
    each = shape.score_bytes + model.parallel * shape.slot_score_bytes
    return model.tuning.micro_batch * _padded(model.context) * each


def _logits(model: ModelPlan, shape: Shape) -> int:
    return 0 if _is_single_pass(shape) else model.tuning.micro_batch * shape.vocabulary * _FLOAT


def _scratch(model: ModelPlan, shape: Shape, gpus: int) -> float:
    """Return what one device needs to run a micro-batch through a layer."""
    tuning = model.tuning
    copies = _PIPELINE_DEPTH if gpus > 1 else 1
    size = tuning.micro_batch * shape.activations * _FLOAT
    size += 4 * model.parallel * max(shape.state_values, default=0) * _FLOAT
    if _is_single_pass(shape):
        # Each token sees every other, through two masks. Without flash attention, which CUDA
        # lacks for small heads, each head also has a table of scores.
        flash = tuning.flash_attention and shape.head_size >= _LEAST_FLASH_HEAD
        scores = 0 if flash else shape.heads * _FLOAT
        return size + tuning.micro_batch**2 * (2 * (copies * _FLOAT + 2) + scores)
    if not shape.kv_values:
        return size
    # Each cache has a mask of 32-bit values, and a 16-bit copy of that.
    seen = sum(_stream_cells(model, window) for window in {0, *shape.windows})
    size += tuning.micro_batch * seen * (copies * _FLOAT + 2)
    if shape.score_bytes:
        # Its scores are made from two more inputs of a mask's size.
        size += tuning.micro_batch * seen * 2 * copies * _FLOAT
    if not tuning.flash_attention:
        size += tuning.micro_batch * _padded(model.context) * (shape.heads + 1) * _FLOAT
    if model.kv_type != "f16":
        # Attention reads a 16-bit copy of the layer's cache.
        size += cells(model) * max(shape.kv_values) * 2
    return size


def _projector(model: ModelPlan, shape: Shape, shares: Sequence[float]) -> Usage:
    tuning = model.tuning
    patches = max(shape.trained_context, 4 * tuning.image_tokens)
    scores = 0 if tuning.flash_attention else shape.heads * _FLOAT
    compute = patches * (shape.activations * _FLOAT + patches * (_FLOAT + 2 + scores))
    held = [Memory()] * (len(shares) + 1)
    held[_first(shares)] = Memory(weights=shape.gpu_bytes, compute=compute)
    return Usage(tuple(held[:-1]), held[-1])


def _adapters(model: ModelPlan, shapes: Sequence[Shape], shares: Sequence[float]) -> Usage:
    """Return what LoRA adapters take. They are applied in turn, so they share room to compute."""
    weights = sum((adapter_bytes(model, shape, shares) for shape in shapes), Counter())
    widest = max(max(shape.activations, shape.vocabulary) for shape in shapes)
    compute = model.tuning.micro_batch * widest * _FLOAT
    held = [
        Memory(weights=weights[place], compute=compute if weights[place] else 0)
        for place in (*range(len(shares)), None)
    ]
    return Usage(tuple(held[:-1]), held[-1])


def _is_single_pass(shape: Shape) -> bool:
    """Return whether the model is sized as an encoder, with no cache and no logits.

    An encoder in an older lock keeps the upper bound that its machine or job was chosen by.
    """
    return shape.is_encoder and shape.known


def _first(shares: Sequence[float]) -> int:
    return next((n for n, share in enumerate(shares) if share), 0)


def _stream_cells(model: ModelPlan, window: int) -> int:
    full = _padded(model.context)
    if not window or model.bindings or model.tuning.full_window:
        return full
    sharing = model.parallel // _streams(model)
    return _padded(min(full, window * sharing + model.tuning.micro_batch))


def _streams(model: ModelPlan) -> int:
    apart = model.kv == "per_slot" or model.locked.shape.is_always_per_slot
    return model.parallel if apart else 1


def _padded(tokens: int) -> int:
    return math.ceil(tokens / CELL_BLOCK) * CELL_BLOCK


def _at(column: tuple[int, ...], n: int) -> int:
    return column[n] if column else 0


def _sum(memories: Iterable[Memory]) -> Memory:
    return sum(memories, Memory())
