"""Real requests that show what a model can do, and what the server says of its settings."""

import base64
import json
import math
import struct
import time
import zlib
from difflib import SequenceMatcher
from pathlib import Path
from typing import Any, TypedDict

from llamalift.debug import suppress
from llamalift.onhost.install import docker
from llamalift.onhost.runtime.calls import call
from llamalift.onhost.runtime.wire import HostError
from llamalift.onhost.server import lifecycle
from llamalift.onhost.server.api import Api
from llamalift.onhost.server.settings import ServedModel, read_settings
from llamalift.onhost.system import gpus, processes
from llamalift.onhost.system.paths import Paths
from llamalift.onhost.system.shell import tail

_PLAIN = {"temperature": 0, "chat_template_kwargs": {"enable_thinking": False}}
_DRAFT_PROMPT = "A Python function that returns the prime numbers below n:\n\ndef primes(n):\n"
_DOCUMENTS = ["Paris is the capital of France.", "Knead the dough for ten minutes."]
# ngram-mod looks back on 24 tokens, and drafts at least 48.
_REPEATS = 64
_TOOL = {
    "name": "get_weather",
    "description": "The weather in a city, right now.",
    "parameters": {
        "type": "object",
        "properties": {"city": {"type": "string"}},
        "required": ["city"],
    },
}
# Some models think first, whatever they are told.
_TOOL_TOKENS = 1024


class Repetition(TypedDict):
    """How much of a forced, repeated answer was drafted."""

    drafted: int
    passes: int
    """Those of the model itself."""


class _FirstAnswer(TypedDict):
    answer: str
    tokens: int
    tokens_per_second: float
    gpu_memory_mib: int | None


class SmokeReport(_FirstAnswer, total=False):
    """What the requests showed. Each of these keys is there only if the model was tried for it."""

    dimensions: int
    scores: list[float]
    build_info: str | None
    slots: int | None
    context: int | None
    senses: list[str]
    web_ui: bool
    max_tokens: int | None
    drafted: int
    accepted: int
    repetition: Repetition
    lora_scales: dict[str, float]
    """Each adapter's, by its path."""
    served_sampling: dict[str, object]
    template_likeness: float
    """How much of the template that is served is as in the stack's file, from 0 to 1."""
    tool_call: str
    no_tool_call: str
    """Why the model called no tool."""


@call(counts_as_use=True)
def run_smoke_test(
    root: Path, key: str, model: ServedModel, prompt: str, vendor: str | None, timeout: float
) -> SmokeReport:
    """Try all that the model is meant to do, and count the memory of this vendor's GPUs."""
    found = send_first_request(root, key, model, prompt, timeout)
    api = Api(read_settings(root), key, timeout)
    alias = model["alias"]
    pid = _find_model_pid(root, api, alias) if vendor else None
    found["gpu_memory_mib"] = gpus.read_memory_in_use(vendor, pid)
    if api.settings["bindings"]:
        return found
    said = api.ask(api.about("/props", alias, load=True))[1]
    found["build_info"] = said.get("build_info")
    found["slots"] = said.get("total_slots")
    found["context"] = said.get("default_generation_settings", {}).get("n_ctx")
    found["senses"] = [name for name in ("vision", "audio") if said.get("modalities", {}).get(name)]
    found["web_ui"] = api.text("/")[0] == 200
    found["served_sampling"] = said.get("default_generation_settings", {}).get("params", {})
    if "template" in model and "chat_template" in said:
        found["template_likeness"] = _compare(root / model["template"], said["chat_template"])
    if model.get("lora"):
        status, listed = api.ask(api.about("/lora-adapters", alias, load=True))
        found["lora_scales"] = {each["path"]: each["scale"] for each in listed if status == 200}
    if model["max_tokens"]:
        # The grammar ends the answer at once, and the reply names the limit that it had.
        reply = _post(root, api, "/completion", alias, prompt=prompt, grammar='root ::= "a"')
        found["max_tokens"] = reply.get("generation_settings", {}).get("n_predict")
    if model["draft"]:
        asked = {"prompt": _DRAFT_PROMPT, "n_predict": 96, "ignore_eos": True, "temperature": 0}
        asked.update(api.lift_grammar())
        timings = _post(root, api, "/completion", alias, **asked).get("timings", {})
        found["drafted"] = timings.get("draft_n", 0)
        found["accepted"] = timings.get("draft_n_accepted", 0)
    if model.get("ngram"):
        found["repetition"] = _repeat_a_token(root, api, alias)
    if "vision" in found["senses"] and not model["embedding"]:
        image = [{"type": "image_url", "image_url": {"url": _red_square()}}]
        _post(root, api, "/v1/chat/completions", alias, messages=_user(image), max_tokens=1)
    if model["tools"]:
        _call_a_tool(api, alias, said.get("chat_template_caps", {}), found)
    return found


def send_first_request(
    root: Path, key: str, model: ServedModel, prompt: str, timeout: float
) -> SmokeReport:
    """Have the model rank, embed or generate, whichever it is for, and raise if it cannot."""
    api = Api(read_settings(root), key, timeout)
    alias = model["alias"]
    started = time.monotonic()
    if model.get("rerank"):
        reply = _post(root, api, "/v1/rerank", alias, query=prompt, documents=_DOCUMENTS)
        return _report_ranking(reply, time.monotonic() - started)
    if model["embedding"]:
        reply = _post(root, api, "/v1/embeddings", alias, input=prompt)
        return _report_embedding(reply, time.monotonic() - started)
    chat = {"model": alias, "messages": _user(prompt), "max_tokens": 32, **_PLAIN}
    status, reply = api.ask("/v1/chat/completions", chat)
    if not status:
        raise HostError("The server generated no token (no answer).", tail(Paths(root).log))
    if status != 200:
        # A base model has no chat form, and its words may not parse as one.
        reply = _post(
            root, api, "/v1/completions", alias, prompt=prompt, max_tokens=32, temperature=0
        )
    return report_generation(reply, time.monotonic() - started)


def report_generation(reply: dict[str, Any], seconds: float) -> SmokeReport:
    """Return what a completion shows. The bindings give no timings, so `seconds` stands in."""
    choice = reply["choices"][0]
    timings = reply.get("timings", {})
    message = choice.get("message", {})
    tokens = timings.get("predicted_n") or reply["usage"]["completion_tokens"]
    if not tokens:
        raise HostError(f"The model generated no token: {json.dumps(reply)[:300]}")
    return {
        "answer": message.get("content")
        or message.get("reasoning_content")
        or choice.get("text", ""),
        "tokens": tokens,
        "tokens_per_second": round(timings.get("predicted_per_second") or tokens / seconds, 1),
        "gpu_memory_mib": None,
    }


def _report_embedding(reply: dict[str, Any], seconds: float) -> SmokeReport:
    values = reply["data"][0]["embedding"]
    tokens = reply["usage"]["prompt_tokens"]
    if not any(values) or not all(each is not None and math.isfinite(each) for each in values):
        raise HostError(
            "The embedding is all zeros, or not numbers.", remedy="Check pooling, and the file."
        )
    return {
        "answer": f"an embedding of {len(values):,} values",
        "dimensions": len(values),
        "tokens": tokens,
        "tokens_per_second": round(tokens / seconds, 1),
        "gpu_memory_mib": None,
    }


def _report_ranking(reply: dict[str, Any], seconds: float) -> SmokeReport:
    results = sorted(reply["results"], key=lambda result: result["index"])
    scores = [result["relevance_score"] for result in results]
    finite = all(score is not None and math.isfinite(score) for score in scores)
    if not finite or len(set(scores)) != len(_DOCUMENTS):
        raise HostError(
            f"The reranker cannot tell two documents apart: their scores are {scores}.",
            remedy="Choose a file that was converted with its classifier, or a larger "
            "quantisation.",
        )
    tokens = reply["usage"]["prompt_tokens"]
    return {
        "answer": _DOCUMENTS[scores.index(max(scores))],
        "scores": scores,
        "tokens": tokens,
        "tokens_per_second": round(tokens / seconds, 1),
        "gpu_memory_mib": None,
    }


def _compare(file: Path, served: str) -> float:
    written = file.read_text("utf-8", errors="replace")
    return SequenceMatcher(None, written.split(), served.split()).quick_ratio()


def _repeat_a_token(root: Path, api: Api, alias: str) -> Repetition:
    """Force an answer that goes on as its prompt did, and count what was drafted of it."""
    token = _post(root, api, "/tokenize", alias, content="a")["tokens"][-1]
    forced = {"logit_bias": [[token, 1e6]], "samplers": ["top_k"], "top_k": 1}
    asked = {"prompt": [token] * _REPEATS, "n_predict": _REPEATS, **forced, **api.lift_grammar()}
    timings = api.ask("/completion", {"model": alias, **asked})[1].get("timings", {})
    passes = timings.get("predicted_n", 0) - timings.get("draft_n_accepted", 0)
    return {"drafted": timings.get("draft_n", 0), "passes": passes}


def _call_a_tool(api: Api, alias: str, template: dict[str, bool], found: SmokeReport) -> None:
    """Add to `found` the call that the model made, or why it made none."""
    if template.get("supports_tools") is False and template.get("supports_tool_calls") is False:
        found["no_tool_call"] = "its chat template has no place for tools"
        return
    asked = {
        "model": alias,
        "messages": _user("What is the weather in Paris? Use the tool."),
        "tools": [{"type": "function", "function": _TOOL}],
        "tool_choice": "required",
        "parallel_tool_calls": False,
        "max_tokens": _TOOL_TOKENS,
    }
    status, reply = api.ask("/v1/chat/completions", {**asked, **_PLAIN})
    if status != 200:
        found["no_tool_call"] = f"the request got {_refusal(status, reply)}"
        return
    message = reply["choices"][0]["message"]
    with suppress(LookupError, TypeError, ValueError):
        called = message["tool_calls"][0]["function"]
        arguments = json.loads(called["arguments"])
        if called["name"] == _TOOL["name"] and isinstance(arguments["city"], str):
            found["tool_call"] = f"{called['name']}({json.dumps(arguments)[:100]})"
            return
    found["no_tool_call"] = f"it answered {json.dumps(message)[:200]}"


def _post(root: Path, api: Api, path: str, alias: str, **body: object) -> dict[str, Any]:
    status, reply = api.ask(path, {"model": alias, **body})
    if status != 200:
        message = f"The server failed a request to {path} ({_refusal(status, reply)})."
        if "Pooling type" in json.dumps(reply):
            # With the log it would count as an unknown failure, for which another route is tried.
            raise HostError(message, remedy="Set pooling: mean, cls or last.")
        raise HostError(message, tail(Paths(root).log))
    return dict(reply)


def _refusal(status: int, reply: object) -> str:
    return f"HTTP {status}: {json.dumps(reply)[:300]}" if status else "no answer"


def _user(content: object) -> list[dict[str, object]]:
    return [{"role": "user", "content": content}]


def _find_model_pid(root: Path, api: Api, alias: str) -> int | None:
    """Return the process that holds the model, as the driver sees it."""
    chosen = api.settings["engine"]
    if chosen["kind"] == "image":
        pid = docker.find_server_pid(root, chosen)
    else:
        pid = lifecycle.find_engine_pid(root)
    if not (entry := api.list_entries().get(alias)):
        return pid
    for child in processes.list_children(pid):
        if f" --alias {entry['id']} -" in processes.read_command(child):
            return child
    return None


def _red_square(side: int = 64) -> str:
    def chunk(kind: bytes, data: bytes) -> bytes:
        return (
            struct.pack(">I", len(data)) + kind + data + struct.pack(">I", zlib.crc32(kind + data))
        )

    header = chunk(b"IHDR", struct.pack(">IIBBBBB", side, side, 8, 2, 0, 0, 0))
    pixels = chunk(b"IDAT", zlib.compress((b"\0" + b"\xff\0\0" * side) * side))
    png = b"\x89PNG\r\n\x1a\n" + header + pixels + chunk(b"IEND", b"")
    return f"data:image/png;base64,{base64.b64encode(png).decode()}"
