"""An adapter as the library PEFT saves it, and what llama.cpp's script cannot make of one."""

import math
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from llamalift.errors import BadInput
from llamalift.models.estimate.stored import StoredTensor, read_tensors
from llamalift.models.estimate.tensors import converted_tensors
from llamalift.models.gguf.adapters import PEFT_CONFIG, Update, adapter_shape, name_base
from llamalift.models.sources.checkpoint import Checkpoint
from llamalift.values.shape import Shape

WEIGHTS = "adapter_model.safetensors"
_PICKLE = "adapter_model.bin"
_MERGE = "Merge it into its base with PEFT's merge_and_unload(), and give that folder as source."
_FACTOR = re.compile(r"(?:base_model\.model\.)?(.+)\.lora_(?:([AB])\.weight|embedding_([AB]))")
# The script gives these one tensor of the same dimensions. Others it may split, join or stack.
_PLAIN = re.compile(
    r"(model\.|language_model\.)*"
    r"(layers\.\d+\.(self_attn\.[qkvo]|mlp\.(gate|up|down))_proj|lm_head|embed_tokens)\.weight"
)
_UNSUPPORTED = {
    "use_dora": "llama.cpp has no DoRA",
    "use_qalora": "llama.cpp does not pool an adapter's input",
    "layer_replication": "llama.cpp does not repeat the model's layers",
    "target_parameters": "llama.cpp's script reads only adapters of whole modules",
    "fan_in_fan_out": "llama.cpp's script would transpose its factors",
}
_CHANGES_THE_BASE = re.compile(r"(?i)pissa|olora|corda")
_BYTES_PER_VALUE = 4


@dataclass(frozen=True)
class PeftAdapter:
    """The two files that PEFT's `save_pretrained` writes."""

    checkpoint: Checkpoint

    @cached_property
    def config(self) -> dict[str, Any]:
        """Its adapter_config.json."""
        config = self.checkpoint.read_json(PEFT_CONFIG)
        if not isinstance(config, dict):
            raise BadInput(
                f"{self.checkpoint.name} has no readable {PEFT_CONFIG}.",
                remedy="Save the adapter again with save_pretrained().",
            )
        return config

    @property
    def trained_on(self) -> str:
        """The repository or folder that it names as its base, or nothing."""
        return name_base(self.config)

    def require_convertible(self) -> None:
        """Refuse an adapter on which the script would fail, or that it would silently change."""
        name = self.checkpoint.name
        if WEIGHTS not in self.checkpoint.sizes:
            if _PICKLE in self.checkpoint.sizes:
                raise BadInput(
                    f"{name} has only {_PICKLE}, a pickle, which can run code when it is read.",
                    remedy="Load it with PEFT, and save it again with save_pretrained().",
                )
            raise BadInput(f"{name} lacks {WEIGHTS}.", remedy=f"Put it beside {PEFT_CONFIG}.")
        if problems := list(_list_problems(self.config)):
            problem, remedy = problems[0]
            raise BadInput(f"The adapter {name} {problem}.", remedy=remedy)
        if not self._updates:
            raise BadInput(f"The adapter {name} adapts no tensor.", remedy="Save it again.")

    def plain_updates(self) -> dict[str, Update]:
        """Return the updates whose names and dimensions in GGUF are certain, by those names."""
        return {
            converted: update
            for name, update in self._updates.items()
            if _PLAIN.fullmatch(name) and (converted := _converted_name(name))
        }

    def shape(self, architecture: str) -> Shape:
        """Return the shape that it will have as a GGUF file."""
        stacked: dict[str, Update] = {}
        for name, update in self._updates.items():
            if converted := _converted_name(name):
                earlier = stacked[converted].size if converted in stacked else 0
                stacked[converted] = update._replace(size=earlier + update.size)
        return adapter_shape(
            stacked, architecture=architecture, tensor_types="F32", trained_on=self.trained_on
        )

    @cached_property
    def _updates(self) -> dict[str, Update]:
        """Its updates, by the name of the base's tensor in transformers."""
        where = self.checkpoint.name
        factors: dict[str, dict[str, tuple[int, ...]]] = defaultdict(dict)
        for name, tensor in read_tensors(self.checkpoint, [WEIGHTS]).items():
            if match := _FACTOR.fullmatch(name):
                factors[f"{match[1]}.weight"][match[2] or match[3]] = tensor.shape
            elif not name.endswith(".base_layer.weight"):
                raise BadInput(
                    f"The adapter {where} holds {name.removeprefix('base_model.model.')}, which is "
                    "no LoRA factor, and llama.cpp applies nothing else. That comes of "
                    "modules_to_save, of a trained bias, or of added tokens.",
                    remedy=_MERGE,
                )
        return {name: _join(where, name, pair) for name, pair in factors.items()}


def plain_dimensions(stored: Mapping[str, StoredTensor]) -> dict[str, tuple[int, ...]]:
    """Return what is certain of a model's safetensors in GGUF: some tensors' dimensions."""
    return {
        converted: tensor.shape[::-1]
        for name, tensor in stored.items()
        # Quantised weights are packed into whole numbers.
        if _PLAIN.fullmatch(name) and "F" in tensor.dtype and (converted := _converted_name(name))
    }


def _converted_name(name: str) -> str | None:
    """Return a matrix's name in GGUF. The script leaves out some, such as a vision tower's."""
    matrix = StoredTensor("F32", (2, 2), (0, 0))
    return next(iter(converted_tensors({name: matrix}, {}, "")), None)


def _join(where: str, name: str, factors: Mapping[str, tuple[int, ...]]) -> Update:
    a, b = factors.get("A", ()), factors.get("B", ())
    if len(a) < 2 or len(b) < 2 or a[0] != b[1]:
        raise BadInput(
            f"The adapter {where} has no two factors of one rank for {name}.",
            remedy="Save it again. Under DeepSpeed or FSDP, gather its weights first.",
        )
    # PEFT keeps an embedding's factors transposed.
    dimensions = (b[0], a[1]) if name.endswith("embed_tokens.weight") else (a[1], b[0])
    return Update(dimensions, (math.prod(a) + math.prod(b)) * _BYTES_PER_VALUE)


def _list_problems(config: Mapping[str, Any]) -> Iterator[tuple[str, str]]:
    """Yield what follows the adapter's name in a sentence, and the remedy."""
    if (kind := str(config.get("peft_type") or "LORA").upper()) != "LORA":
        yield f"is of the type {kind}, and llama.cpp applies only LoRA", _MERGE
    for key, reason in _UNSUPPORTED.items():
        if config.get(key):
            yield f"sets {key}, and {reason}", _MERGE
    if _CHANGES_THE_BASE.match(start := str(config.get("init_lora_weights"))):
        yield (
            f"was started with {start}, which changes the base's own weights too",
            "Save it with path_initial_model_for_weight_conversion, which makes it a plain LoRA.",
        )
    if config.get("invocation_string") and not config.get("alora_invocation_tokens"):
        yield (
            "gives its invocation only as text",
            f"Add that text's tokens to {PEFT_CONFIG}, as alora_invocation_tokens.",
        )
    yield from _list_scaling_problems(config)


def _list_scaling_problems(config: Mapping[str, Any]) -> Iterator[tuple[str, str]]:
    """Yield the ways in which PEFT scales otherwise than llama.cpp, by one alpha over each rank."""
    alpha, rank = config.get("lora_alpha"), config.get("r")
    if not (isinstance(alpha, int | float) and 0 < alpha < math.inf):
        yield "has no lora_alpha above 0", f"Correct {PEFT_CONFIG}."
        return
    alphas = config.get("alpha_pattern")
    if isinstance(alphas, dict) and any(each != alpha for each in alphas.values()):
        yield "sets alpha_pattern, and llama.cpp has one alpha for all tensors", _MERGE
    if config.get("use_rslora"):
        remedy = _MERGE
        if isinstance(rank, int) and rank > 0 and not config.get("rank_pattern"):
            remedy = (
                f'In {PEFT_CONFIG}, set "use_rslora": false and "lora_alpha": '
                f"{alpha * math.sqrt(rank):.6g}, which is the same adapter."
            )
        yield "sets use_rslora, which llama.cpp would pass over, and so apply it too weakly", remedy
