"""The prompts of a load, as the running model's tokens, so that their length is exact."""

import random
from typing import Any

from llamalift.onhost.runtime.wire import HostError
from llamalift.onhost.server.api import Api

Messages = list[dict[str, str]]

# Prose, since random tokens would keep a draft model from ever guessing right.
_SUBJECTS = (
    "The harbour master",
    "A young engineer",
    "The old baker",
    "Her brother",
    "A traveller",
)
_DEEDS = (
    "walked along the river until the lights of the town came into view",
    "wrote down every figure and then checked the sums a second time",
    "opened the window and listened to the rain on the roof",
    "explained why the bridge had been closed for most of the winter",
    "carried the boxes up the stairs and left them by the door",
    "asked the neighbours what they remembered of the great storm",
)
_TIMES = ("that morning", "before the market opened", "on the following day", "late in the year")
# No sentence above has fewer.
_SENTENCE_TOKENS = 12


def make_up_prompt(api: Api, number: int, length: int) -> list[int]:
    """Return `length` tokens of prose, the same text for the same number on every machine."""
    pick = random.Random(number).choice
    sentences = range(length // _SENTENCE_TOKENS + 1)
    text = " ".join(f"{pick(_SUBJECTS)} {pick(_DEEDS)} {pick(_TIMES)}." for _ in sentences)
    return _tokenise(api, f"Chapter {number + 1}. {text}")[:length]


def tokenise_chat(api: Api, messages: Messages) -> list[int]:
    """Return the tokens of the messages in the model's chat template."""
    return _tokenise(api, _ask(api, "/apply-template", messages=messages)["prompt"])


def cut_tokens(tokens: list[int], length: int) -> list[int]:
    """Return at most `length` of the tokens. The middle goes, so the chat form stays whole."""
    if len(tokens) <= length:
        return tokens
    return tokens[: length - length // 2] + tokens[-(length // 2) :]


def _tokenise(api: Api, text: str) -> list[int]:
    return list(_ask(api, "/tokenize", content=text, add_special=True)["tokens"])


def _ask(api: Api, path: str, **body: object) -> Any:
    status, reply = api.ask(path, body)
    if status != 200:
        said = f"HTTP {status}: {str(reply)[:300]}" if status else "no answer"
        raise HostError(f"The server did not take a prompt at {path} ({said}).")
    return reply
