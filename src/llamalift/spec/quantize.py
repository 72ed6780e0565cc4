"""The values of a model's keys `quantize` and `imatrix`."""

from typing import Annotated, Any, Literal, get_args

from pydantic import BeforeValidator

from llamalift.spec.fields import is_off
from llamalift.spec.source import HubSource, PathSource, canonical_source, parse_source

# fmt: off
_Type = Literal[
    "F32", "BF16", "F16", "Q8_0", "Q6_K", "Q5_K_M", "Q5_K_S", "Q5_1", "Q5_0", "Q4_K_M", "Q4_K_S",
    "Q4_1", "Q4_0", "IQ4_NL", "IQ4_XS", "MXFP4_MOE", "Q3_K_L", "Q3_K_M", "Q3_K_S", "IQ3_M", "IQ3_S",
    "IQ3_XS", "IQ3_XXS", "Q2_K", "Q2_K_S", "Q2_0", "IQ2_M", "IQ2_S", "IQ2_XS", "IQ2_XXS", "TQ2_0",
    "IQ1_M", "IQ1_S", "TQ1_0", "Q1_0",
]
NEED_IMATRIX = (
    "IQ3_XS", "IQ3_XXS", "Q2_K_S", "IQ2_M", "IQ2_S", "IQ2_XS", "IQ2_XXS", "IQ1_M", "IQ1_S",
)
"""The types that llama-quantize does not make without an importance matrix."""
# fmt: on
TYPES: tuple[str, ...] = get_args(_Type)
FLOAT_TYPES = ("F32", "BF16", "F16")
_ALIASES = {"Q3_K": "Q3_K_M", "Q4_K": "Q4_K_M", "Q5_K": "Q5_K_M", "FP16": "F16", "FP32": "F32"}


def canonical_type(value: Any) -> Any:
    """Return a type as llama-quantize spells it, or None for a word for off."""
    if is_off(value):
        return None
    if not isinstance(value, str):
        return value
    name = value.strip().upper().replace("-", "_")
    return _ALIASES.get(name, name)


Quantize = Annotated[_Type | None, BeforeValidator(canonical_type)]


def canonical_imatrix(text: str) -> str:
    """Return the one spelling of an importance matrix's source: a path, or a file on the Hub."""
    if "://" not in text and text.count("/") < 2 and not text.startswith(("/", "./", "../", "~")):
        return f"./{text}"
    source = parse_source(text)
    if not (isinstance(source, PathSource) or (isinstance(source, HubSource) and source.path)):
        raise ValueError("name a file on your computer, or one on the Hub as OWNER/REPO/FILE.")
    return canonical_source(text)
