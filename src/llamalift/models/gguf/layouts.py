"""Which memory layout llama.cpp gives each architecture.

The tables follow `create_memory` in its llama-model.cpp, and each architecture's own loader. An
architecture that is in none of them has a full cache on each layer with attention heads, and a
recurrent state on each layer without.
"""

import math
from typing import NamedTuple

from llamalift.values.catalog.builds import FIRST_WITH_ARCHITECTURE
from llamalift.values.shape import ENCODERS


class Slide(NamedTuple):
    """Which layers see only a window of tokens."""

    period: int
    """One layer in so many sees all tokens; with 0, none. A pattern in the file overrides it."""
    full_first: bool = False
    window: int | None = None
    """For a file that names none."""


# The tables cover the architectures up to this build. Any that came later is only bounded from
# above, whichever builds can load it. Raise this only together with the tables.
_RULES_OF_BUILD = 12651
# Vocoders and T5 do not keep their layers where a language model does.
_BOUNDED = ("kokoro", "t5", "t5encoder", "tiny-voca", "wavtokenizer-dec")

_BY_PATTERN = """
    beam dflash domynedge dots3note flint gemma4 granite_swa inkling2 inkling2_loop kolibri1 lfm3
    maion-coder maple mimo2 muse-spark spark2_5 step35
"""
# Others may name a window too (Mistral, Phi, Moshi), but llama.cpp gives them a full cache.
SLIDING = {
    "afmoe": Slide(4),
    "cohere2": Slide(4),
    "cohere2moe": Slide(4, full_first=True),
    "deepseek4": Slide(0),
    "deepseek41": Slide(0),
    "exaone-moe": Slide(4),
    "exaone4": Slide(4, window=4096),
    "gemma2": Slide(2, window=4096),
    "gemma3": Slide(6),
    "gemma3n": Slide(5),
    "gpt-oss": Slide(2),
    "laguna": Slide(4, full_first=True),
    "lfm2": Slide(0),
    "limite": Slide(4),
    "llama4": Slide(4, window=8192),
    "mellum": Slide(4),
    "muse-glimmer": Slide(4),
    "olmo2": Slide(4),
    "plamo3": Slide(8),
    "ricursive": Slide(5),
    "smallthinker": Slide(4, full_first=True),
    **dict.fromkeys(_BY_PATTERN.split(), Slide(1)),
}
FIXED_WINDOW = ("llama4", "smallthinker")
"""These ignore the length that the file names."""
NO_CACHE = (*ENCODERS, "clef", "dream", "gemma4-assistant", "llada", "llada-moe", "rnd1")
"""They read all tokens on each pass. Gemma's draft head reads the cache of its model."""
RECURRENT = ("arwkv7", "mamba", "mamba2", "rwkv6", "rwkv6qwen2", "rwkv7")
ATTENTION_INTERVAL = {
    **dict.fromkeys(("clover_moe", "qwen35", "qwen35moe", "qwen3next", "qwen4exp", "zonos3"), 4),
    "minimax-01": 8,
}
"""One layer in so many attends, unless the file says otherwise. The rest are recurrent."""
STATE_BESIDE_CACHE = ("falcon-h1", "inkling2", "inkling2_loop", "zaya1")
"""Each layer has both."""
INDEXED = (
    "deepseek32",
    "dots3note",
    "glm-dsa",
    "glm5-next",
    "hy_v4",
    "kimi-k31",
    "minimax-m3",
    "mistral-large4",
    "qwen4exp",
)
"""Sparse attention: an indexer picks the tokens to attend to, and caches a key for each."""
POOLED_INDEX_ROWS = {"glm5-next": 3, "qwen4exp": 2}
"""An indexer that pools its keys caches so many rows for each token."""
COMPRESSED = ("deepseek4", "deepseek41")
"""Each layer has a window, and most also cache one row for every few tokens."""
SLOT_SCORE_BYTES = {"deepseek4": 1, "deepseek41": 5, "glm5-next": 5, "qwen4exp": 2}
"""These score a batch against the rows of every slot. Measured on b12651, and rounded up."""
CACHES_IDLE_LAYERS = (*COMPRESSED, "bailingmoe3", "kimi-k3")
"""The prediction layers get a cache even while they are not run."""
DRAFT_HEADS = ("dflash", "eagle3", "gemma4-assistant")


def is_known(architecture: str) -> bool:
    """Return whether the tables cover an architecture."""
    first_build = FIRST_WITH_ARCHITECTURE.get(architecture, math.inf)
    return first_build <= _RULES_OF_BUILD and architecture not in _BOUNDED
