"""The load that every cell gets, with the user's own prompts if they bring some."""

import json
import os
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from llamalift.files import fingerprint
from llamalift.onhost.load.prompts import Messages
from llamalift.spec.fields import BadKey
from llamalift.spec.sections.bench import BenchSpec
from llamalift.text import decode_typed

MAX_BYTES = 16 << 20
_DEFAULT_PROMPT_TOKENS = 512
# Prose has about four bytes to a token, and code three. A chat template adds some tokens.
_BYTES_PER_TOKEN = 3
_TEMPLATE_TOKENS = 64
_JSON_SUFFIXES = (".jsonl", ".ndjson", ".json")
_TEXT_KEYS = ("prompt", "text")
_FORMS = (
    'Write {"prompt": "..."} or {"messages": [{"role": "user", "content": "..."}]} on each line.'
)


@dataclass(frozen=True)
class Workload:
    """What each client sends: `repeats` rounds of `requests` in a row, after a warm-up."""

    prompt_tokens: int
    """Exact for made-up prompts, and the most for the user's own."""
    output_tokens: int
    requests: int
    repeats: int
    prompts: tuple[Messages, ...] = ()

    @property
    def requests_per_client(self) -> int:
        """The requests that one client sends, the warm-up included."""
        return 1 + self.requests * self.repeats

    def summary(self) -> dict[str, Any]:
        """Return it as JSON. The prompts may be private, so it has only their count and hash."""
        digest = fingerprint(self.prompts, 64) if self.prompts else None
        return {**vars(self), "prompts": len(self.prompts), "prompts_sha256": digest}


def read_workload(bench: BenchSpec, root: Path) -> Workload:
    """Return the load that a `bench` section describes. Its prompts' path starts from `root`."""
    prompts = read_prompts(root / os.path.expanduser(bench.prompts)) if bench.prompts else ()
    sizes = (sum(len(message["content"].encode()) for message in each) for each in prompts)
    guess = max(sizes, default=0) // _BYTES_PER_TOKEN + _TEMPLATE_TOKENS
    length = bench.prompt_tokens or max(_DEFAULT_PROMPT_TOKENS, guess)
    return Workload(length, bench.output_tokens, bench.requests, bench.repeats, prompts)


def read_prompts(path: Path) -> tuple[Messages, ...]:
    """Read a file with one prompt on each line, as plain text or as JSON."""
    text = _read_text(path)
    # Not splitlines, which also breaks at characters that a JSON string may hold.
    # Files that were joined keep their byte order marks.
    rows = re.split(r"(?:\r\n?|\n)\ufeff?", text)
    lines = [(number, row.strip()) for number, row in enumerate(rows, 1) if row.strip()]
    if not lines:
        raise _bad_prompts(f"{path} holds no prompt. Write one on each line.")
    if not (path.suffix.lower() in _JSON_SUFFIXES or re.match(r'\{\s*"', lines[0][1])):
        return tuple(_from_user(line) for _, line in lines)
    return tuple(_from_json(line, f"{path}:{number}") for number, line in lines)


def _read_text(path: Path) -> str:
    try:
        with path.open("rb") as file:
            content = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise _bad_prompts(f"cannot read {path}: {error.strerror}. Correct the path.") from None
    if len(content) > MAX_BYTES:
        raise _bad_prompts(f"{path} is larger than {MAX_BYTES >> 20} MiB. Take a sample of it.")
    if "\0" in (text := decode_typed(content)):
        raise _bad_prompts(f"{path} is not text. Save it as UTF-8.")
    return text


def _from_json(line: str, place: str) -> Messages:
    try:
        entry = json.loads(line)
        # Half of a surrogate pair is JSON, and no text.
        json.dumps(entry, ensure_ascii=False).encode()
    except (ValueError, RecursionError):
        raise _bad_prompts(f"{place} is not one whole JSON value. {_FORMS}") from None
    fields = entry if isinstance(entry, dict) else {"prompt": entry}
    fields = {key.strip().lower(): value for key, value in fields.items()}
    messages = fields.get("messages")
    if isinstance(messages, list) and messages and all(map(_is_message, messages)):
        return [{"role": each["role"], "content": each["content"]} for each in messages]
    text = next((fields[key] for key in _TEXT_KEYS if key in fields), None)
    if messages or not (isinstance(text, str) and text.strip()):
        raise _bad_prompts(f"{place} holds no prompt that is text. {_FORMS}")
    return _from_user(text)


def _is_message(entry: object) -> bool:
    return isinstance(entry, dict) and all(
        isinstance(entry.get(key), str) for key in ("role", "content")
    )


def _from_user(text: str) -> Messages:
    return [{"role": "user", "content": text}]


def _bad_prompts(reason: str) -> BadKey:
    return BadKey("bench.prompts", reason)
