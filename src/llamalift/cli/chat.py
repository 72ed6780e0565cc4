"""`chat`: one question, and its answer as it comes."""

import json
import sys
import time
from collections.abc import Iterator
from typing import Any

import httpx

from llamalift.cli.connect import endpoint_at, remote_port
from llamalift.cli.render.clients import Endpoint
from llamalift.cli.render.output import Output, printable
from llamalift.errors import BadInput, LlamaliftError, suggest
from llamalift.plan.plan import Plan
from llamalift.project.project import Project
from llamalift.targets.tunnel import Tunnel
from llamalift.text import decode_output
from llamalift.workflows.stack import StackState

_MAX_PIPED_BYTES = 16 << 20


def chat(
    output: Output,
    project: Project,
    stack: str,
    words: list[str],
    alias: str | None,
    system: str | None,
    max_tokens: int | None,
) -> None:
    piped = "" if "-" not in words else _piped_text()
    question = " ".join(f"\n\n{piped}\n\n" if word == "-" else word for word in words).strip()
    if not question:
        raise BadInput('There is nothing to ask. Write `llamalift chat "a question"`.')
    state = StackState.load(project, stack)
    machine, remote = state.require_machine(), remote_port(state)
    messages = [{"role": "system", "content": system}] * bool(system)
    body: dict[str, Any] = {
        "model": _choose(state.served()[0], alias),
        "messages": [*messages, {"role": "user", "content": question}],
        "stream": True,
        **({"max_tokens": max_tokens} if max_tokens else {}),
    }
    with Tunnel(project, stack).borrowed(machine, state.keys.get("ssh_key", ""), remote) as port:
        found = _relay(output, _events(endpoint_at(state, port), body, stack))
    parts = [
        f"{found['tokens']:,} tokens at {found['tokens_per_second']:,.1f} a second",
        f"the first after {found['first_token_ms']:,} ms",
        found["draft_acceptance"] is not None
        and f"{found['draft_acceptance']:.0%} of the draft accepted",
        found["finish_reason"] == "length" and "cut off at the limit of tokens",
    ]
    output.note(f"[{body['model']}: {', '.join(part for part in parts if part)}]")
    output.result({"model": body["model"], **found})


def _piped_text() -> str:
    content = sys.stdin.buffer.read(_MAX_PIPED_BYTES + 1)
    if len(content) > _MAX_PIPED_BYTES:
        raise BadInput(f"The input is larger than {_MAX_PIPED_BYTES >> 20} MiB. Send a part of it.")
    return decode_output(content)


def _choose(plan: Plan, alias: str | None) -> str:
    aliases = [model.alias for model in plan.models if not model.embedding]
    if not aliases:
        raise BadInput("The stack serves only embeddings. Add a model that chats.")
    if alias and alias not in aliases:
        raise BadInput(f"The stack has no model {alias} that chats. {suggest(alias, aliases)}")
    return alias or aliases[0]


def _events(endpoint: Endpoint, body: dict[str, Any], stack: str) -> Iterator[dict[str, Any]]:
    check = f"Check `llamalift status -s {stack}`."
    try:
        with httpx.stream(
            "POST",
            f"{endpoint.base_url}/chat/completions",
            # Escaped, since an argument may hold bytes that are not UTF-8.
            content=json.dumps(body),
            headers={"Authorization": f"Bearer {endpoint.key}", "Content-Type": "application/json"},
            # A router may have to load the model first.
            timeout=endpoint.plan.timeouts.load,
            trust_env=False,
        ) as reply:
            if reply.status_code != 200:
                said = reply.read().decode(errors="replace")[:400]
                raise LlamaliftError(f"The server answered HTTP {reply.status_code}: {said}")
            rest = b""
            # Only at line feeds: an answer may hold Unicode's other ends of lines.
            for chunk in reply.iter_bytes():
                *lines, rest = (rest + chunk).split(b"\n")
                for line in lines:
                    if line.startswith(b"data: [DONE]"):
                        return
                    if line.startswith(b"data: "):
                        yield json.loads(line[6:].decode(errors="replace"))
    except httpx.TransportError as error:
        raise LlamaliftError(f"The server does not answer ({error}). {check}") from None
    raise LlamaliftError(f"The answer was cut short. {check}")


def _relay(output: Output, events: Iterator[dict[str, Any]]) -> dict[str, Any]:
    """Thoughts go to standard error, so that a pipe gets the answer alone."""
    started, first, pieces, finish = time.monotonic(), None, 0, None
    texts = {"reasoning_content": "", "content": ""}
    streams = {
        "reasoning_content": sys.stderr,
        "content": sys.stderr if output.as_json else sys.stdout,
    }
    timings: dict[str, Any] = {}
    try:
        for event in events:
            if error := event.get("error"):
                raise LlamaliftError(f"The server ended the answer: {error.get('message', error)}")
            choice = (event.get("choices") or [{}])[0]
            timings, finish = event.get("timings", timings), choice.get("finish_reason") or finish
            for kind, stream in streams.items():
                if piece := choice.get("delta", {}).get(kind):
                    if kind == "content" and texts["reasoning_content"] and not texts[kind]:
                        print(file=sys.stderr, flush=True)
                    first, pieces = first or time.monotonic(), pieces + 1
                    texts[kind] += piece
                    print(printable(piece), end="", file=stream, flush=True)
    finally:
        if pieces:
            print(file=streams["content" if texts["content"] else "reasoning_content"], flush=True)
    ended = time.monotonic()
    # The bindings give no timings, and send a token at a time.
    speed = timings.get("predicted_per_second") or pieces / (ended - (first or started))
    drafted = timings.get("draft_n")
    return {
        "answer": texts["content"],
        "reasoning": texts["reasoning_content"] or None,
        "finish_reason": finish,
        "tokens": timings.get("predicted_n", pieces),
        "tokens_per_second": round(speed, 1),
        "first_token_ms": round(((first or ended) - started) * 1000),
        "draft_acceptance": round(timings["draft_n_accepted"] / drafted, 3) if drafted else None,
    }
