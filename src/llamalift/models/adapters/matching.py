"""Whether an adapter belongs on a model, by what llama.cpp checks when it loads one."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from llamalift.errors import BadInput
from llamalift.models.adapters.folders import open_folder
from llamalift.models.adapters.peft import plain_dimensions
from llamalift.models.estimate.config import text_config
from llamalift.models.estimate.keys import named_keys
from llamalift.models.estimate.stored import read_tensors
from llamalift.models.gguf.adapters import EMBEDDINGS, OUTPUT, Update
from llamalift.models.sources.cluster import ClusterFiles
from llamalift.models.sources.headers import read_headers
from llamalift.plan.part import Part
from llamalift.values.shape import Shape

# The script's classes for these choose among several architectures once they have the config.
_DECIDED_LATE = ("bert", "granitehybrid", "mistral3", "nemotron_h")


@dataclass(frozen=True)
class AdaptedModel:
    """The model that adapters are put on."""

    part: Part
    root: Path
    """The folder that relative paths start from."""
    cluster: ClusterFiles | None

    def require_takes(self, name: str, shape: Shape, updates: Mapping[str, Update]) -> None:
        """Refuse an adapter whose architecture, layers or tensors are another model's."""
        own = self.part.locked.shape
        reason: str | None
        if shape.architecture != own.architecture:
            reason = f"its architecture is {shape.architecture}, and the model's {own.architecture}"
        elif shape.layers > own.layers:
            reason = f"it reaches {shape.layers} layers, and the model has {own.layers}"
        else:
            reasons = (self._why_not(tensor, update) for tensor, update in updates.items())
            reason = next(filter(None, reasons), None)
        if reason:
            raise self._mismatch(name, shape.trained_on, reason)
        self._require_untied(name, updates)

    def require_described_by(
        self, name: str, config_source: str, config: Mapping[str, Any], architecture: str
    ) -> None:
        """Refuse a PEFT adapter whose base, by its config.json, is another model."""
        own = self.part.locked.shape
        keys = named_keys(text_config(config))
        layers = keys.get("block_count", own.layers)
        width = keys.get("embedding_length", own.width)
        heads = keys.get("attention.head_count", own.heads)
        reason = None
        if architecture not in (own.architecture, *_DECIDED_LATE):
            reason = (
                f"its base's architecture is {architecture}, and the model's {own.architecture}"
            )
        # A model's count also takes in layers that predict further tokens, or that are repeated.
        elif not sum(map(bool, own.layer_bytes)) <= layers <= own.layers:
            reason = f"its base has {layers} layers, and the model {own.layers}"
        elif own.width and width != own.width:
            reason = f"its base is {width:,} wide, and the model {own.width:,}"
        # The script reorders a Llama's rows by its heads.
        elif own.architecture == "llama" and heads != own.heads:
            reason = f"its base has {heads} attention heads, and the model {own.heads}"
        if reason:
            raise self._mismatch(name, config_source, reason)

    @cached_property
    def _dimensions(self) -> dict[str, tuple[int, ...]]:
        """Each tensor's, by its name in GGUF. Of safetensors, only those that are certain."""
        locked = self.part.locked
        if locked.is_safetensors:
            checkpoint = open_folder(locked.source, self.root, locked).checkpoint
            return plain_dimensions(read_tensors(checkpoint, checkpoint.weights))
        headers = read_headers(self.part, self.cluster)
        return {name: form.dimensions for each in headers for name, form in each.forms.items()}

    def _why_not(self, tensor: str, update: Update) -> str | None:
        if tensor not in self._dimensions:
            is_certain = not self.part.locked.is_safetensors and tensor != OUTPUT
            return f"it adapts {tensor}, which the model lacks" if is_certain else None
        own = (*self._dimensions[tensor], 1)[:2]
        if own == update.dimensions:
            return None
        sizes = [f"{row:,} x {rows:,}" for row, rows in (update.dimensions, own)]
        return f"it takes {tensor} for {sizes[0]}, and the model's is {sizes[1]}"

    def _require_untied(self, name: str, updates: Mapping[str, Update]) -> None:
        """Refuse an update of either table where the model has one for both input and output."""
        shape = self.part.locked.shape
        adapted = [table for table in (EMBEDDINGS, OUTPUT) if table in updates]
        if not adapted or shape.is_encoder:
            return
        if OUTPUT not in self._dimensions and EMBEDDINGS in self._dimensions:
            raise BadInput(
                f"The adapter {name} changes {adapted[0]}, and {self.part.locked.source} has one "
                "table for its input and its output, which llama.cpp cannot adapt.",
                remedy="Merge the adapter into its base, or train one that leaves embed_tokens "
                "and lm_head alone.",
            )

    def _mismatch(self, name: str, trained_on: str, reason: str) -> BadInput:
        base = f"{trained_on}, in any quantisation," if trained_on else "its base"
        return BadInput(
            f"The adapter {name} was made for another model than {self.part.locked.source}: "
            f"{reason}.",
            remedy=f"Give {base} as source, or choose another adapter.",
        )
