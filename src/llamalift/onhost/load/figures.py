"""From a load's answers to its figures."""

import math
from collections.abc import Sequence
from statistics import mean, median, stdev
from typing import TypedDict

from llamalift.onhost.load.request import Answer

Round = tuple[float, Sequence[Answer]]
"""The seconds from its first request to its last token, and its answers."""


class FigureSpread(TypedDict):
    """How one figure varied between the rounds."""

    min: float
    max: float
    stdev: float | None


class Figures(TypedDict):
    """The figures of a load. Where a name does not say otherwise, it is a median."""

    tokens_per_second: float
    ttft_ms: float
    inter_token_ms: float
    prompt_tokens_per_second: float
    generation_tokens_per_second: float
    ttft_p95_ms: float
    inter_token_p95_ms: float
    prompt_tokens: float
    """The mean."""
    draft_acceptance: float | None
    requests: int
    errors: int
    first_error: str | None
    spread: dict[str, FigureSpread]


def compute_figures(rounds: Sequence[Round]) -> Figures:
    """Return the figures of rounds that hold at least one good answer.

    A failed request counts for its time and nothing else.
    """
    answers = [answer for _, each in rounds for answer in each]
    good = _good(answers)
    overall = _summarise(answers, 1)
    by_round = [_summarise(each, seconds) for seconds, each in rounds]
    drafted = sum(answer.timings.get("draft_n", 0) for answer in good)
    accepted = sum(answer.timings.get("draft_n_accepted", 0) for answer in good)
    return {
        "tokens_per_second": rounded(median(each["tokens_per_second"] for each in by_round)),
        "ttft_ms": rounded(overall["ttft_ms"]),
        "inter_token_ms": rounded(overall["inter_token_ms"]),
        "prompt_tokens_per_second": rounded(overall["prompt_tokens_per_second"]),
        "generation_tokens_per_second": rounded(overall["generation_tokens_per_second"]),
        "ttft_p95_ms": rounded(1000 * _percentile([answer.first for answer in good], 95)),
        "inter_token_p95_ms": rounded(1000 * _percentile(_gaps(good), 95)),
        "prompt_tokens": rounded(mean(answer.timings["prompt_n"] for answer in good)),
        "draft_acceptance": rounded(accepted / drafted) if drafted else None,
        "requests": len(answers),
        "errors": len(answers) - len(good),
        "first_error": next((answer.error for answer in answers if answer.error), None),
        "spread": {
            name: _spread([each[name] for each in by_round if name in each]) for name in overall
        },
    }


def rounded(value: float) -> float:
    """Return the value with five significant digits."""
    return float(f"{value:.5g}")


def _percentile(values: Sequence[float], percent: float) -> float:
    """Return it by nearest rank, so that it is a time that some request really saw."""
    return sorted(values)[math.ceil(len(values) * percent / 100) - 1]


def _summarise(answers: Sequence[Answer], seconds: float) -> dict[str, float]:
    good = _good(answers)
    total = {"tokens_per_second": sum(each.timings["predicted_n"] for each in good) / seconds}
    if not good:
        return total
    return {
        **total,
        "ttft_ms": 1000 * median(each.first for each in good),
        "inter_token_ms": 1000 * median(_gaps(good)),
        "prompt_tokens_per_second": median(each.timings["prompt_per_second"] for each in good),
        "generation_tokens_per_second": median(_generation_speed(each.timings) for each in good),
    }


def _generation_speed(timings: dict[str, float]) -> float:
    # The server's clock starts after the first token, yet older builds' own figure counts it.
    return 1000 * (timings["predicted_n"] - 1) / timings["predicted_ms"]


def _good(answers: Sequence[Answer]) -> list[Answer]:
    return [answer for answer in answers if not answer.error]


def _gaps(answers: Sequence[Answer]) -> list[float]:
    # A short answer may come in one piece.
    return [gap for answer in answers for gap in answer.gaps] or [0]


def _spread(values: Sequence[float]) -> FigureSpread:
    deviation = rounded(stdev(values)) if len(values) > 1 else None
    return {"min": rounded(min(values)), "max": rounded(max(values)), "stdev": deviation}
