"""What a model is served for: text, embeddings or reranking."""

import re
from typing import Literal

from llamalift.spec.drafts import values_of
from llamalift.spec.fields import BadKey
from llamalift.spec.sections.model import ModelSpec
from llamalift.values.lock import LockedModel
from llamalift.values.shape import Shape

Purpose = Literal["text", "embedding", "rerank"]

_ONLY_EMBEDS = re.compile(r"bert|gemma-embedding|t5encoder|llama-embed")


def only_embeds(shape: Shape) -> bool:
    """Return whether the architecture cannot generate text."""
    return bool(_ONLY_EMBEDS.search(shape.architecture))


def choose_purpose(spec: ModelSpec, locked: LockedModel, *, bindings: bool) -> Purpose:
    """Return what the stack asks for, or else what the file is for. Refuse what cannot work."""
    shape = locked.shape
    pooling = "".join(values_of("--pooling", spec.arguments)[-1:])
    is_reranker = shape.pooling == "rank" or (
        shape.is_encoder and shape.classifier and not shape.pooling
    )
    purpose: Purpose
    if spec.rerank or (is_reranker and not pooling):
        purpose = "rerank"
    elif spec.embedding or only_embeds(shape):
        purpose = "embedding"
    elif spec.pooling:
        raise BadKey("models.pooling", "it is for embeddings. Add embedding: true, or remove it.")
    else:
        return "text"
    if bindings:
        raise BadKey(
            "engine.server", "embeddings and reranking need server: llama-server. Use that."
        )
    for key in ("draft", "tools", "max_tokens"):
        if getattr(spec, key):
            kind = "a reranker" if purpose == "rerank" else "an embedding model"
            raise BadKey(f"models.{key}", f"{kind} generates nothing. Remove the key.")
    if purpose == "rerank":
        _require_reranker(locked, pooling)
    # An encoder's shape is unknown only in older locks, which do not hold its pooling.
    elif shape.is_encoder and shape.known and (pooling or shape.pooling) in ("", "none"):
        raise BadKey(
            "models.pooling",
            f"nothing says how {locked.source} makes one embedding of its tokens, and "
            "/v1/embeddings needs that. Set pooling: mean, cls or last, as its model card says.",
        )
    return purpose


def _require_reranker(locked: LockedModel, pooling: str) -> None:
    if pooling not in ("", "rank"):
        raise BadKey(
            "models.rerank",
            f"a reranker gives scores, and pooling {pooling} gives embeddings. Keep one, or list "
            "a model for each.",
        )
    if not (locked.shape.classifier or locked.shape.pooling == "rank"):
        raise BadKey(
            "models.rerank",
            f"{locked.source} has no classifier (cls.output.weight), so its scores would mean "
            "nothing. Choose a reranker that was converted with one. If an older llamalift locked "
            "this file, run `llamalift lock` first.",
        )
