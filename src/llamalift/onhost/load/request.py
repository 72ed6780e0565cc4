"""One streamed request, and when each of its tokens came."""

import http.client
import json
import time
from contextlib import closing
from dataclasses import dataclass, field
from typing import Any

from llamalift.onhost.server.api import Api

_GREEDY_AND_UNCACHED = {"temperature": 0, "ignore_eos": True, "cache_prompt": False, "stream": True}


@dataclass
class Answer:
    """How one request went."""

    first: float = 0
    """Seconds from the request to the first token."""
    gaps: list[float] = field(default_factory=list)
    """Seconds from each token to the next."""
    timings: dict[str, float] = field(default_factory=dict)
    """The server's own."""
    error: str | None = None


def time_request(api: Api, prompt: list[int], length: int) -> Answer:
    """Ask for `length` tokens, and time each. A failure is the answer's `error`."""
    asked = {"prompt": prompt, "n_predict": length, **_GREEDY_AND_UNCACHED, **api.lift_grammar()}
    body = json.dumps(asked)
    headers = {"Content-Type": "application/json", "Authorization": f"Bearer {api.key}"}
    connection = http.client.HTTPConnection("127.0.0.1", api.settings["port"], timeout=api.timeout)
    try:
        with closing(connection):
            sent = time.perf_counter()
            connection.request("POST", "/completion", body, headers)
            response = connection.getresponse()
            if response.status != 200:
                said = response.read(300).decode(errors="replace")
                return Answer(error=f"HTTP {response.status}: {said}")
            answer = _read_events(response, sent)
    except (OSError, ValueError, http.client.HTTPException) as error:
        return Answer(error=f"the request broke off ({error})")
    if not answer.error:
        answer.error = _why_not_comparable(answer.timings, len(prompt), length)
    return answer


def _read_events(response: http.client.HTTPResponse, sent: float) -> Answer:
    answer = Answer()
    count = 0
    last = sent
    for line in response:
        now = time.perf_counter()
        kind, _, text = line.decode(errors="replace").partition(":")
        if kind not in ("data", "error"):
            continue
        event: dict[str, Any] = json.loads(text)
        if kind == "error" or "error" in event:
            return Answer(error=json.dumps(event.get("error", event))[:300])
        # Tokens that are only part of a character come together with the one that completes it.
        if new := event.get("tokens_predicted", count) - count:
            if count:
                answer.gaps += [(now - last) / new] * new
            else:
                answer.first = now - sent
            count += new
            last = now
        if event.get("stop"):
            answer.timings = event["timings"]
            return answer
    return Answer(error="the stream ended before the answer did")


def _why_not_comparable(timings: dict[str, float], prompt: int, length: int) -> str | None:
    if timings["prompt_n"] < prompt:
        return f"{prompt - timings['prompt_n']} tokens of the prompt came from the cache"
    if timings["predicted_n"] != length:
        return f"the answer had {timings['predicted_n']} tokens, not {length}"
    return None
