"""What `chat` prints."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict

from llamalift.cli.render.output import Output
from llamalift.text import printable
from llamalift.workflows.serving.chat import INTERRUPTED, ChatResult, OnPiece, PieceKind


@contextmanager
def printing_pieces(output: Output) -> Iterator[OnPiece]:
    """Yield a callback that prints an answer as it comes, and end its line after the block.

    Reasoning goes to standard error, so that a pipe gets the answer alone.
    """
    streams = {"reasoning": sys.stderr, "answer": sys.stderr if output.as_json else sys.stdout}
    begun: set[PieceKind] = set()

    def print_piece(kind: PieceKind, text: str) -> None:
        if kind == "answer" and begun == {"reasoning"}:
            print(file=streams["reasoning"], flush=True)
        begun.add(kind)
        print(printable(text), end="", file=streams[kind], flush=True)

    try:
        yield print_piece
    finally:
        if begun:
            print(file=streams["answer" if "answer" in begun else "reasoning"], flush=True)


def show_speed(output: Output, result: ChatResult) -> None:
    """Print how fast the answer came, and for --json the whole of it."""
    output.note(describe_speed(result))
    output.result(asdict(result))


def describe_speed(result: ChatResult) -> str:
    """Return the line that follows an answer: its speed, and whether it was cut off."""
    parts = [
        f"{result.tokens:,} tokens at {result.tokens_per_second:,.1f} a second",
        f"the first after {result.first_token_ms:,} ms",
    ]
    if result.draft_acceptance is not None:
        parts.append(f"{result.draft_acceptance:.0%} of the draft accepted")
    if result.finish_reason == "length":
        parts.append("cut off at the limit of tokens")
    if result.finish_reason == INTERRUPTED:
        parts.append("stopped")
    return f"[{result.model}: {', '.join(parts)}]"
