"""Draft heads: which kind a file is, which a model carries itself, and which builds run them."""

from typing import Literal

from llamalift.spec.drafts import values_of
from llamalift.spec.fields import BadKey
from llamalift.spec.sections.parts import DraftSpec
from llamalift.values.catalog.builds import FIRST_WITH_ARCHITECTURE
from llamalift.values.lock import LockedModel
from llamalift.values.shape import HeadKind, Shape, head_kind

HeadType = Literal["mtp", "eagle3", "dflash"]

# Other architectures load such layers, and have no graph that runs them.
_MTP_GRAPHS = {
    9222: "qwen35 qwen35moe",
    11312: "bailingmoe3 cohere2moe deepseek2 deepseek32 deepseek4 gemma4-assistant glm-dsa glm4moe "
    "glm5-next hy_v3 mimo2 mistral4 nemotron_h_moe qwen3next step35",
    12651: "deepseek41 mellum qwen4exp xing4_0",
}
FIRST_WITH_MTP = {name: build for build, names in _MTP_GRAPHS.items() for name in names.split()}
"""For each architecture, the first examined build that drafts with its prediction layers."""
# These heads take a pass for each token, and are seldom right for long. DFlash guesses all at once.
_STEPWISE_TOKENS = 3
_DEFAULT_TOKENS = 8


class NoHead(BadKey):
    """A model's file has no head of the type that the stack asks for."""


def head_type(shape: Shape) -> HeadType | None:
    """Return the kind of head that a file is, or None for a model that can be served alone."""
    kind = head_kind(shape)
    return type_of_kind(kind) if kind else None


def type_of_kind(kind: HeadKind) -> HeadType:
    """Return the type that runs a kind of head. draft-dflash runs each head of its family."""
    return "dflash" if kind == "dspark" else kind


def has_own_head(shape: Shape) -> bool:
    """Return whether a model's file holds prediction layers that llama.cpp runs, or may."""
    name = shape.architecture
    runs = name in FIRST_WITH_MTP or name not in FIRST_WITH_ARCHITECTURE
    return bool(shape.idle_bytes) and runs


def choose_head(spec: DraftSpec, main: LockedModel, draft: LockedModel | None) -> HeadType | None:
    """Return the kind of head that drafts: `draft`'s, or with no such file the model's own.

    None stands for a whole draft model.
    """
    if draft is None:
        if spec.type not in ("auto", "mtp") or not main.shape.idle_bytes:
            raise no_head(spec, main)
        return "mtp"
    found = head_type(draft.shape)
    if spec.type not in ("auto", found or "model"):
        kind = f"a head of type {found}" if found else "a whole model"
        raise BadKey(
            "models.draft",
            f"{draft.source} is {kind}, and the stack asks for type {spec.type}. Name a file of "
            "that type, or remove the type and any such --spec-type, since the header tells it.",
        )
    return found


def no_head(spec: DraftSpec, main: LockedModel, offered: str = "") -> NoHead:
    """Return the refusal of a model that has no head of the kind that the stack asks for."""
    lacks = {
        "auto": "has no prediction layers that llama.cpp runs, and no head lies beside it",
        "mtp": "has no prediction layers, and no mtp head lies beside it",
    }.get(spec.type, f"has no {spec.type} head beside it")
    remedy = offered or (
        "Choose a file that has them, often named MTP, name a head or a small model of its family "
        "in draft, or set draft: ngram, which needs no file."
    )
    return NoHead("models.draft", f"{main.source} {lacks}. {remedy}")


def draft_tokens(spec: DraftSpec, head: HeadType | None, words: tuple[str, ...]) -> int:
    """Return how many tokens are guessed at a time. `words` are the model's other flags."""
    tokens = spec.tokens or (_STEPWISE_TOKENS if head in ("mtp", "eagle3") else _DEFAULT_TOKENS)
    for least in values_of("--spec-draft-n-min", words)[-1:]:
        if least.isdecimal() and int(least) > tokens:
            raise BadKey(
                "models.extra_args",
                f"--spec-draft-n-min {least} discards every draft, since one has at most {tokens} "
                "tokens. Lower it, or raise draft.tokens.",
            )
    return tokens
