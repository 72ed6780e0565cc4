"""The pooling that llama.cpp's script writes, which decides what a model is served for."""

from collections.abc import Mapping
from pathlib import PurePosixPath
from typing import Any

from llamalift.errors import BadInput
from llamalift.models.sources.checkpoint import Checkpoint
from llamalift.values.shape import ENCODERS

# The script reads sentence-transformers' files for these architectures, and for the encoders.
_POOLED = ("qwen2", "qwen3", "qwen3vl", "llama-embed", "mistral3", "lfm2", "dream", "llada")
_MODES = {"mean": "mean_tokens", "cls": "cls_token", "last": "lasttoken"}
_RERANKERS = ("qwen3-reranker", "qwen3-vl-reranker")
_MAX_README_BYTES = 1 << 20


def converted_pooling(checkpoint: Checkpoint, config: Mapping[str, Any], architecture: str) -> str:
    """Return mean, cls, last or rank, or nothing where the converted file will not say."""
    if architecture in ("qwen3", "qwen3vl") and _is_qwen_reranker(checkpoint, config):
        return "rank"
    if architecture == "neo-bert":
        return "cls"
    if architecture not in (*_POOLED, *ENCODERS):
        return ""
    modules = checkpoint.read_json("modules.json")
    for module in modules if isinstance(modules, list) else ():
        if isinstance(module, dict) and str(module.get("type")).endswith("Pooling"):
            return _mode(checkpoint, str(PurePosixPath(str(module.get("path")), "config.json")))
    embedding = checkpoint.read_json("embedding_config.json")
    if isinstance(embedding, dict) and embedding.get("pooling") == "last_token":
        return "last"
    return ""


def _mode(checkpoint: Checkpoint, path: str) -> str:
    settings = checkpoint.read_json(path)
    if not isinstance(settings, dict):
        raise BadInput(
            f"{checkpoint.name} lacks {path}, which its modules.json names.",
            remedy="Copy that file from the model that this one was trained from.",
        )
    for pooling, flag in _MODES.items():
        if settings.get(f"pooling_mode_{flag}") or settings.get("pooling_mode") in (pooling, flag):
            return pooling
    raise BadInput(
        f"{path} in {checkpoint.name} asks for a pooling that llama.cpp lacks.",
        remedy="Choose a model that pools by the mean, the CLS token or the last token.",
    )


def _is_qwen_reranker(checkpoint: Checkpoint, config: Mapping[str, Any]) -> bool:
    """Return whether the script takes a Qwen3 for a reranker: by its class, name or README."""
    if "sequenceclassification" in str(config.get("architectures")).lower():
        return True
    names = f"{PurePosixPath(checkpoint.name).name} {config.get('_name_or_path')}".lower()
    if any(name in names for name in _RERANKERS):
        return True
    if not (size := checkpoint.sizes.get("README.md")):
        return False
    readme = checkpoint.read("README.md", 0, min(size, _MAX_README_BYTES)).lower()
    return any(f"# {name}".encode() in readme for name in _RERANKERS)
