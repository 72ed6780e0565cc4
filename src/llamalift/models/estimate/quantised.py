"""The type that llama-quantize gives each tensor. It follows llama.cpp's src/llama-quant.cpp.

Where an importance matrix changes a type, the larger of the two is taken.
"""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from functools import lru_cache

from llamalift.errors import BadInput
from llamalift.models.estimate.names import UNPLACED, layer_of
from llamalift.models.gguf.header import TensorForm
from llamalift.spec.quantize import FLOAT_TYPES
from llamalift.values.catalog.builds import TENSOR_TYPES

KINDS = {name: number for number, (name, _, _) in TENSOR_TYPES.items()}
"""ggml's number for each type."""

_BASE_TYPES = {
    "MXFP4_MOE": "MXFP4",
    "IQ2_S": "IQ2_XS",
    "IQ2_M": "IQ2_S",
    "IQ3_XS": "IQ3_S",
    "IQ3_M": "IQ3_S",
}
_TWO_BITS = ("IQ1_S", "IQ1_M", "IQ2_XXS", "IQ2_XS", "IQ2_S", "IQ2_M")
_FALLBACKS = {"Q4_K": "Q5_0", "Q5_K": "Q5_1", "Q6_K": "Q8_0"}
_NEVER_QUANTISED = re.compile(
    r"_norm\.weight|ffn_gate_(inp|tid2eid)\.weight|engram_gate|altup|laurel|per_layer_model_proj"
    r"|^position_embd|^token_types|ssm_conv1d|shortconv\.conv\.|indexer\.[kq]_proj|attn_rel_b\."
    r"|time_mix_(first|[wvag]\d|decay_w\d|lerp_fused)\.|(?<!weight)$"
)
_ROLES = {
    "output": r"^output\.weight",
    "embeddings": r"^(per_layer_)?token_embd\.weight",
    "value": r"attn_(qkv|qkv_gate|kv_b|v)\.weight",
    "key": r"attn_k\.weight",
    "query": r"attn_q\.weight",
    "attention": r"attn_output\.weight",
    "up": r"ffn_(up|gate)",
    "down": r"ffn_down",
}

# For each role, the quantisations that give it another type than their base type in all layers.
_EMBEDDINGS = {
    **dict.fromkeys(("IQ1_S", "IQ1_M", "IQ2_XXS", "IQ2_XS"), "Q2_K"),
    **dict.fromkeys(("IQ2_S", "IQ2_M", "IQ3_XXS"), "IQ3_S"),
    **dict.fromkeys(("TQ1_0", "TQ2_0", "Q2_0"), "Q4_K"),
}
_QUERIES_AND_KEYS = {"IQ3_XS": "IQ3_XXS", "IQ3_XXS": "IQ2_S"}
_ATTENTION = {
    **dict.fromkeys(("IQ1_S", "IQ1_M"), "IQ2_XXS"),
    **dict.fromkeys(("IQ2_S", "IQ2_M", "IQ3_XXS"), "IQ3_S"),
    "Q2_K": "Q3_K",
    "Q3_K_M": "Q4_K",
    "Q3_K_L": "Q5_K",
    "IQ3_M": "Q4_K",
}
_TWO_BIT_UPGRADES = {name: "IQ3_S" if name in ("IQ2_S", "IQ2_M") else "Q2_K" for name in _TWO_BITS}
_VALUES = {
    **_TWO_BIT_UPGRADES,
    "Q2_K": "Q3_K",
    "IQ3_M": "Q4_K",
    "Q3_K_M": "Q4_K",
    "Q3_K_L": "Q5_K",
}
_GROUPED_VALUES = {
    **dict.fromkeys((*_TWO_BITS, "Q2_K", "Q2_K_S", "IQ3_XXS", "IQ3_XS", "IQ3_S"), "Q4_K"),
    **dict.fromkeys(("IQ4_NL", "IQ4_XS"), "Q5_K"),
}
_DOWN = {"Q2_K": "Q3_K", "Q3_K_M": "Q4_K", "Q3_K_L": "Q5_K"}
_DOWN_IN_FIRST_EIGHTH = {
    **_TWO_BIT_UPGRADES,
    **dict.fromkeys(("IQ4_NL", "IQ4_XS", "Q4_K_S"), "Q5_K"),
    "Q2_K_S": "Q4_K",
    "IQ3_M": "Q4_K",
    "Q4_0": "Q4_1",
    "Q5_0": "Q5_1",
}
_ALTERNATING = ("Q4_K_M", "Q5_K_M")


@dataclass(frozen=True)
class ModelTraits:
    """What the choice of types reads of a model, beside its tensors."""

    architecture: str
    layers: int
    experts: int
    heads_per_key: int
    exact: bool
    """Otherwise a tensor of unknown name gets the largest type that any role has."""


def bytes_of(form: TensorForm) -> int:
    """Return a tensor's size."""
    _, block, length = TENSOR_TYPES[form.kind]
    return form.values // block * length


def quantise(
    forms: Mapping[str, TensorForm], quantize: str, model: ModelTraits
) -> dict[str, TensorForm]:
    """Return the tensors as llama-quantize writes them."""
    mix = _Mix(quantize, model, forms)
    return {name: form._replace(kind=mix.kind_of(name, form)) for name, form in forms.items()}


@lru_cache(maxsize=1 << 12)
def _role(name: str) -> str | None:
    return next((role for role, mark in _ROLES.items() if re.search(mark, name)), None)


def _layer(name: str) -> int:
    return layer_of(name) or 0


def _number(forms: Mapping[str, TensorForm], role: str) -> dict[str, int]:
    """Return the place of each tensor among those of a role, in the quantiser's order."""
    names = sorted(name for name in forms if _role(name) == role and name.endswith(".weight"))
    names.sort(key=lambda name: _layer(name) if name.startswith("blk.") else -1)
    return {name: index for index, name in enumerate(names)}


def _gets_more_bits(index: int, count: int) -> bool:
    """Return whether a layer is in the first or last eighth, or every third between them."""
    return index < count // 8 or index >= 7 * count // 8 or (index - count // 8) % 3 == 2


def _fitting(wanted: str, row: int) -> int:
    """Return the wanted type, or the one that stands in where its block does not divide a row."""
    if wanted == "Q1_0" and row % (needed := TENSOR_TYPES[KINDS[wanted]][1]):
        raise BadInput(
            f"llama-quantize cannot make Q1_0 of this model: it has rows of {row:,} values, which "
            f"blocks of {needed} do not divide.",
            remedy="Choose another quantisation.",
        )
    for name in (wanted, _FALLBACKS.get(wanted, "IQ4_NL" if wanted[0] == "I" else "Q4_0")):
        block = TENSOR_TYPES[KINDS[name]][1]
        if row % block == 0:
            return KINDS[name]
    return KINDS["F16"]


class _Mix:
    """One quantisation, as it applies to one model."""

    def __init__(self, quantize: str, model: ModelTraits, forms: Mapping[str, TensorForm]) -> None:
        self.name = quantize
        self.model = model
        self.base = _BASE_TYPES.get(quantize) or re.sub(r"(?<=_K)_[SML]$", "", quantize)
        if self.base not in KINDS:
            raise BadInput(f"{quantize} is no quantisation of llama.cpp's.")
        self.is_tied = "output.weight" not in forms
        self.value_indexes = _number(forms, "value")
        self.down_indexes = _number(forms, "down")

    def kind_of(self, name: str, form: TensorForm) -> int:
        if form.values <= form.row or _NEVER_QUANTISED.search(name):
            return form.kind
        if self.base in FLOAT_TYPES:
            return KINDS[self.base]
        roles = [_role(name)]
        if UNPLACED in name and not self.model.exact:
            roles = [None, "value", "attention", "down"]
        kinds = [_fitting(self._wanted(name, role, form.row), form.row) for role in roles]
        return max(kinds, key=lambda kind: bytes_of(form._replace(kind=kind)))

    def _wanted(self, name: str, role: str | None, row: int) -> str:
        if self.name == "MXFP4_MOE":
            return "MXFP4" if "exps." in name else "Q8_0"
        if role == "output" or (role == "embeddings" and self.is_tied):
            return self._output(row)
        if role == "embeddings":
            return _EMBEDDINGS.get(self.name, self.base)
        if self.model.experts == 8 and (upgrade := self._for_eight_experts(role)):
            return upgrade
        if role == "value":
            return self._value(self.value_indexes.get(name, 0))
        if role in ("key", "query"):
            return _QUERIES_AND_KEYS.get(self.name, self.base)
        if role == "attention":
            return _ATTENTION.get(self.name, self.base)
        layer, layers = _layer(name), self.model.layers
        if role == "down":
            # Without experts llama.cpp counts these tensors, which in a hybrid is not the layer.
            counted = self.down_indexes.get(name, layer)
            return self._down(layer if self.model.experts > 1 else counted, layers)
        if role == "up" and self.name == "IQ3_XS" and layers // 8 <= layer < 7 * layers // 8:
            return "IQ3_XXS"
        return self.base

    def _output(self, row: int) -> str:
        block = TENSOR_TYPES[KINDS[self.base]][1]
        if self.model.architecture == "falcon" or row % block or self.base == "Q8_0":
            return "Q8_0"
        return "Q5_K" if self.name in (*_TWO_BITS, "IQ3_XXS") else "Q6_K"

    def _for_eight_experts(self, role: str | None) -> str | None:
        """Return the type of Mixtral's attention, which is small beside its experts."""
        if role in ("key", "value"):
            return "Q4_K" if self.name in _TWO_BITS else "Q8_0"
        if role != "attention":
            return None
        raised = self.name.startswith(("IQ", "Q4_K")) or self.name in ("Q2_K", "Q3_K_S", "Q3_K_M")
        return "Q5_K" if raised else self.base

    def _value(self, index: int) -> str:
        wanted = _VALUES.get(self.name, self.base)
        if self.model.heads_per_key >= 4 or (self.name in _TWO_BITS and self.model.experts >= 4):
            wanted = _GROUPED_VALUES.get(self.name, wanted)
        if index < {"Q3_K_M": 2, "Q4_K_S": 4}.get(self.name, 0):
            return "Q5_K"
        if self.name in _ALTERNATING and _gets_more_bits(index, len(self.value_indexes)):
            return "Q6_K"
        # llama.cpp knows a model of 70B by its 80 layers.
        if self.model.layers == 80 and self.name not in _TWO_BITS and wanted in ("Q3_K", "Q4_K"):
            return "Q5_K"
        return wanted

    def _down(self, layer: int, layers: int) -> str:
        if _gets_more_bits(layer, layers):
            if self.name in _ALTERNATING:
                return "Q6_K"
            if self.name == "IQ3_M" and self.model.experts == 8:
                return "Q4_K"
        if self.name == "Q3_K_M" and layer < layers // 16:
            return "Q5_K"
        if layer < layers // 8 and self.name in _DOWN_IN_FIRST_EIGHTH:
            return _DOWN_IN_FIRST_EIGHTH[self.name]
        return _DOWN.get(self.name, self.base)
