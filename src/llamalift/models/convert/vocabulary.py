"""A Hugging Face tokenizer, written as GGUF metadata."""

import re
from pathlib import Path
from typing import Any

from gguf import GGUFWriter, TokenType

from llamalift.errors import BadInput
from llamalift.files import read_json
from llamalift.models.convert.llama_config import USE_THE_SCRIPT, LlamaConfig
from llamalift.text import decode_typed

_LLAMA_3_SPLIT = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n]*"
    r"|\s*[\r\n]+|\s+(?!\S)|\s+"
)
# llama.cpp builds in each way of cutting text into words, and knows it by a name.
_PRE_TOKENIZERS = {
    ("ByteLevel",): "gpt-2",
    ("Digits", "ByteLevel"): "smollm",
    (_LLAMA_3_SPLIT,): "llama-bpe",
}


def write_vocabulary(writer: GGUFWriter, name: str, folder: Path, config: LlamaConfig) -> None:
    """Add a folder's tokens, merges, special tokens and chat template to the file."""
    tokenizer = read_json(folder / "tokenizer.json")
    settings = read_json(folder / "tokenizer_config.json")
    require_known_tokenizer(name, tokenizer)
    model = tokenizer["model"]
    added = {entry["content"]: entry for entry in tokenizer.get("added_tokens", [])}
    ids: dict[str, int] = {**model["vocab"], **{text: e["id"] for text, e in added.items()}}
    if max(ids.values()) >= config.vocab_size:
        raise BadInput(
            f"The tokenizer of {name} has more tokens than its weights. {USE_THE_SCRIPT}"
        )
    texts = {number: text for text, number in ids.items()}
    tokens = [texts.get(number, f"[PAD{number}]") for number in range(config.vocab_size)]
    merges = [pair.split(" ") if isinstance(pair, str) else pair for pair in model["merges"]]
    sentencepiece = bool(model.get("byte_fallback"))

    def kind(text: str) -> TokenType:
        if text not in ids:
            return TokenType.UNUSED
        if sentencepiece and text == model.get("unk_token"):
            return TokenType.UNKNOWN
        if text in added:
            control = added[text].get("special") or re.fullmatch(r"<\|.*\|>", text)
            return TokenType.CONTROL if control else TokenType.USER_DEFINED
        is_byte = sentencepiece and re.fullmatch(r"<0x[0-9A-F]{2}>", text)
        return TokenType.BYTE if is_byte else TokenType.NORMAL

    writer.add_token_list(tokens)
    writer.add_token_types([kind(text) for text in tokens])
    if sentencepiece:
        writer.add_tokenizer_model("llama")
        writer.add_tokenizer_pre("default")
        # It merges the pair whose result scores highest, which is the earliest in this list.
        ranks = {"".join(pair): rank for rank, pair in reversed(list(enumerate(merges)))}
        writer.add_token_scores([-float(ranks.get(text, len(merges))) for text in tokens])
    else:
        writer.add_tokenizer_model("gpt2")
        writer.add_tokenizer_pre(_pre_tokenizer(name, tokenizer))
        writer.add_token_merges([" ".join(pair) for pair in merges])
    if (prefix := settings.get("add_prefix_space")) is not None:
        writer.add_add_space_prefix(prefix)
    _write_special_tokens(writer, tokenizer, settings, ids, config)
    if template := _chat_template(folder, settings):
        writer.add_chat_template(template)


def require_known_tokenizer(name: str, tokenizer: dict[str, Any]) -> None:
    """Refuse a tokenizer.json that the small converter cannot write."""
    model = tokenizer.get("model", {})
    if model.get("type") != "BPE":
        raise BadInput(f"{name} has no tokenizer.json with a BPE vocabulary. {USE_THE_SCRIPT}")
    if not model.get("byte_fallback"):
        _pre_tokenizer(name, tokenizer)


def _steps(part: dict[str, Any] | None, key: str) -> list[dict[str, Any]]:
    return list(part.get(key, [part])) if part else []


def _pre_tokenizer(name: str, tokenizer: dict[str, Any]) -> str:
    cuts = tuple(
        step.get("pattern", {}).get("Regex", step["type"])
        for step in _steps(tokenizer.get("pre_tokenizer"), "pretokenizers")
        if step.get("use_regex", True) and step.get("individual_digits", True)
    )
    if cuts not in _PRE_TOKENIZERS or _steps(tokenizer.get("normalizer"), "normalizers"):
        raise BadInput(f"The tokenizer of {name} cuts text in an unknown way. {USE_THE_SCRIPT}")
    return _PRE_TOKENIZERS[cuts]


def _write_special_tokens(
    writer: GGUFWriter,
    tokenizer: dict[str, Any],
    settings: dict[str, Any],
    ids: dict[str, int],
    config: LlamaConfig,
) -> None:
    for role in ("bos", "eos", "unk", "pad"):
        named = settings.get(f"{role}_token")
        text = named.get("content") if isinstance(named, dict) else named
        number = ids.get(text or "", getattr(config, f"{role}_token_id", None))
        number = number[0] if isinstance(number, list) else number
        if number is not None and 0 <= number < config.vocab_size:
            getattr(writer, f"add_{role}_token_id")(number)
    templates = [s.get("single") for s in _steps(tokenizer.get("post_processor"), "processors")]
    starts_special = any("SpecialToken" in template[0] for template in templates if template)
    writer.add_add_bos_token(bool(starts_special or settings.get("add_bos_token")))


def _chat_template(folder: Path, settings: dict[str, Any]) -> Any:
    separate = folder / "chat_template.jinja"
    if not separate.exists():
        return settings.get("chat_template")
    return decode_typed(separate.read_bytes()).replace("\r\n", "\n")
