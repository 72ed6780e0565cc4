"""A model's `extra_args`: which flags are refused, which become keys, and which change its size."""

import re
import shlex
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from functools import lru_cache
from itertools import pairwise
from typing import Any, Literal

Count = Literal["all"] | int

# Flags that would undo the binding, the key, the proof or the sizing, and what to do instead.
_RESERVED = {
    "--host --reuse-port --api-prefix --ssl-key-file --ssl-cert-file": (
        "the server is always plain HTTP on 127.0.0.1"
    ),
    "--port": "set server.port",
    "--api-key --api-key-file": "set server.api_key",
    "--path": "its files would be served without the key",
    "--tools --tools-runtime --mcp-servers-config --mcp-servers-json -ag --agent --ui-mcp-proxy "
    "--webui-mcp-proxy --allow-unauthenticated-tools --media-allow-private-urls": (
        "clients could run commands or reach addresses from the host"
    ),
    "--connect": "it opens a tunnel to the outside, so use `llamalift connect` or server.gateway",
    "--shard --ple": "such files are neither locked nor sized, so set the model's source",
    "--moe-cache-mib --moe-cache-cpu-share": (
        "that cache is not sized, so lower cpu_experts to keep more experts on the GPU"
    ),
    "-hft --hf-token": "set HF_TOKEN, which stays out of command lines",
    "-m --model -mu --model-url -hf -hfr --hf-repo -hff --hf-file -dr --docker-repo --models-dir "
    "--models-preset --config-file --hf-model-repo-id -mv --model-vocoder -hfv -hfrv --hf-repo-v "
    "-hffv --hf-file-v": "set the model's source",
    "-a --alias --model-alias": "set alias",
    "-c --ctx-size --n-ctx --kv-unified-per-slot": "set context",
    "-np --parallel": "set parallel",
    "-kvu --kv-unified -no-kvu --no-kv-unified": "set kv",
    "-ctk --cache-type-k -ctv --cache-type-v --type-k --type-v": "set kv_type",
    "-dev --device": "set engine.backend, and proportions to leave a GPU out",
    "--rpc --rpc-servers": "set engine.rpc",
    "-fit --fit": "the plan fits the model, so remove it, and set context: max if you like",
    "-ot --override-tensor -ncffn --n-cpu-ffn": (
        "to keep weights in system memory, set cpu_experts or gpu_layers"
    ),
    "-nkvo --no-kv-offload --offload-kqv": (
        "the KV cache stays with its layers, so set kv_type or gpu_layers"
    ),
    "-md --model-draft --spec-draft-model -hfd -hfrd --hf-repo-draft --spec-draft-hf "
    "--draft-model": "set draft",
    "--draft --n-draft --draft-n --draft-max": "set draft.tokens",
    "-ngld --gpu-layers-draft --n-gpu-layers-draft --spec-draft-ngl -devd --device-draft "
    "--spec-draft-device -otd --override-tensor-draft --spec-draft-override-tensor -cmoed "
    "--cpu-moe-draft --spec-draft-cpu-moe -ncmoed --n-cpu-moe-draft --spec-draft-n-cpu-moe "
    "--spec-draft-ncmoe -cd --ctx-size-draft -ctkd --cache-type-k-draft --spec-draft-type-k -ctvd "
    "--cache-type-v-draft --spec-draft-type-v": (
        "the draft lies whole on the GPUs, with a 16-bit cache, so remove the flag"
    ),
    "-mm --mmproj -mmu --mmproj-url --no-mmproj-offload -mmdev --mmproj-device "
    "--clip-model-path": "set vision, whose projector lies on the first GPU",
    "--no-mmproj --no-mmproj-auto": "remove it, since only the key vision loads a projector",
    "--lora --lora-scaled --lora-path": "set lora, which takes a source and a scale",
    "-lv --verbosity --log-verbosity -v --verbose --log-verbose --log-disable --log-file "
    "--log-jsonl --log-colors": "the proof reads the log",
    "--embedding --embeddings": "set embedding",
    "--models-max --models-autoload --no-models-autoload --models-memory-margin": (
        "set server.max_loaded"
    ),
    "-h --help --usage --version --license -cl --cache-list --completion-bash --list-devices": (
        "the server would print and exit"
    ),
}
_INSTEAD = {flag: instead for flags, instead in _RESERVED.items() for flag in flags.split()}
_PRESET = re.compile(r"--(embd|fim|gpt-oss|vision|tts)-.*-(default|spec)")
_SIZING_KEY = re.compile(
    r"architecture|block_count|embedding_length|attention\.(?!scale|layer_norm)|attention_interval"
    r"|ssm\.|nextn|expert_(used_)?count|feed_forward"
)
_PLACING = {
    **dict.fromkeys(("-ngl", "--gpu-layers", "--n-gpu-layers"), "gpu_layers"),
    **dict.fromkeys(("-cmoe", "--cpu-moe", "-ncmoe", "--n-cpu-moe"), "cpu_experts"),
}
_KEYS = {
    **dict.fromkeys(("-fa", "--flash-attn"), "flash_attention"),
    **dict.fromkeys(("-ts", "--tensor-split"), "proportions"),
    "--pooling": "pooling",
}
OTHER_SPLITS = {
    "row": "llama.cpp no longer loads a model that is split by row",
    "tensor": "a split by tensor is experimental, and its log does not show what each GPU holds",
}
_OFF = ("off", "0", "false", "disabled")


@dataclass(frozen=True)
class Tuning:
    """What the flags that stay in extra_args do to memory."""

    micro_batch: int
    flash_attention: bool
    full_window: bool
    image_tokens: int
    shares: tuple[float, ...]

    def plain(self) -> dict[str, Any]:
        """Return it as JSON data."""
        return asdict(self)


def separate(words: Sequence[str]) -> list[str]:
    """Return the words with `--temp=0.7`, or `--temp 0.7` as one item, made two arguments."""
    several = re.compile(r"--?[a-zA-Z][\w-]* (.* )?--[a-zA-Z]")
    words = [
        each for word in words for each in (shlex.split(word) if several.match(word) else [word])
    ]
    matches = ((word, re.fullmatch(r"(--?[a-zA-Z][\w.-]*)(?:=| +)(.+)", word)) for word in words)
    return [each for word, match in matches for each in (match.groups() if match else [word])]


def count(key: str, value: object) -> Count:
    """Read the value of gpu_layers or cpu_experts."""
    text = str(value).strip().lower()
    everything = ("all", "-1") if key == "gpu_layers" else ("all", "true")
    if text in everything:
        return "all"
    if key == "cpu_experts" and text in ("none", "false"):
        return 0
    if not re.fullmatch(r"[0-9]{1,9}", text):
        raise ValueError(f"{text or 'nothing'} is not a number of layers. Write one, or all.")
    if key == "gpu_layers" and int(text) == 0:
        raise ValueError("0 layers would leave the GPU idle. For the CPU, set engine.backend: cpu.")
    return int(text)


def lift(words: Sequence[str]) -> tuple[dict[str, Count], list[str]]:
    """Return the keys that the flags for placement and reranking stand for, and the other words."""
    keys: dict[str, Count] = {}
    others = []
    rest = iter(separate(words))
    for word in rest:
        if _flag(word) in ("--rerank", "--reranking"):
            keys["rerank"] = True
            continue
        if not (key := _PLACING.get(_flag(word))):
            others.append(word)
            continue
        try:
            value = count(key, "all" if _flag(word) in ("-cmoe", "--cpu-moe") else next(rest, ""))
        except ValueError as error:
            raise ValueError(f"{word}: {error}") from None
        if keys.setdefault(key, value) != value:
            raise ValueError(f"{word} asks for {key} {value}, after {keys[key]}. Keep one.")
    return keys, others


def refusals(words: Sequence[str]) -> list[str]:
    """Return a sentence for each flag that a stack may not set, with what to do instead."""
    found = []
    for word, value in zip(words, [*words[1:], ""], strict=False):
        flag = _flag(word)
        instead = _INSTEAD.get(flag)
        if _PRESET.fullmatch(flag):
            instead = "it sets a model and a port, so set the model's source"
        elif flag in ("-sm", "--split-mode") and value != "layer":
            instead = "models are split by layer, so remove it, or set split: none for one GPU"
        elif flag == "--override-kv" and _SIZING_KEY.search(value):
            instead = "that key changes the model's size, so change it in the file"
        if instead:
            found.append(f"{flag} is llamalift's to set: {instead}.")
    return found


def doubled(words: Sequence[str]) -> dict[str, str]:
    """Return the flags that a key can stand for, each with that key."""
    return {word: _KEYS[_flag(word)] for word in words if _flag(word) in _KEYS}


def flash_attention(words: Sequence[str]) -> bool | None:
    """Return whether the flags turn flash attention on, or None where the server decides."""
    pairs = pairwise(words)
    said = [value.lower() for word, value in pairs if _KEYS.get(_flag(word)) == "flash_attention"]
    return None if said[-1:] in ([], ["auto"], ["-1"]) else said[-1] not in _OFF


@lru_cache(maxsize=64)
def read_tuning(words: tuple[str, ...]) -> Tuning:
    """Return what the flags do to memory. It raises ValueError for a value that is no size."""
    # As in llama.cpp, the last of a repeated flag counts.
    pairs = [(_flag(word), value) for word, value in zip(words, [*words[1:], ""], strict=False)]

    def given(*flags: str) -> str | None:
        return next((value for flag, value in reversed(pairs) if flag in flags), None)

    def number(default: int, *flags: str) -> int:
        value = given(*flags)
        if value is not None and not re.fullmatch(r"[1-9][0-9]{0,6}", value):
            raise ValueError(f"{flags[0]} takes a number above 0, not {value or 'nothing'}.")
        return int(value or default)

    shares = given("-ts", "--tensor-split")
    if shares is not None and not re.fullmatch(r"\d+\.?\d*([,/]\d+\.?\d*)*", shares):
        raise ValueError("--tensor-split takes a share for each GPU, such as 3,1.")
    return Tuning(
        micro_batch=min(
            number(512, "--ubatch-size", "-ub", "--n-ubatch"),
            number(2048, "--batch-size", "-b", "--n-batch"),
        ),
        flash_attention=(given("-fa", "--flash-attn") or "").lower() not in _OFF,
        full_window=given("--swa-full") is not None,
        image_tokens=number(0, "--image-max-tokens", "--image-min-tokens"),
        shares=tuple(map(float, re.split("[,/]", shares))) if shares else (),
    )


def _flag(word: str) -> str:
    # llama.cpp reads --api_key as --api-key.
    return word.partition("=")[0].replace("_", "-")
