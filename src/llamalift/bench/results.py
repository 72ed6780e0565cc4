"""What was measured of a cell, and which cell is the best."""

from collections.abc import Iterable, Sequence
from typing import Any

from llamalift.bench.matrix.cells import Place
from llamalift.onhost.load.figures import rounded
from llamalift.spec.sections.bench import LatencyTarget
from llamalift.values.base import Value

_AXES = {
    "gpu": "{}",
    "model": "{}",
    "alias": "as {}",
    "version": "{}",
    "kv_type": "KV {}",
    "draft": "draft {}",
}


class Spread(Value):
    """Of a figure, from round to round."""

    min: float
    max: float
    stdev: float | None


class Result(Place):
    key: str
    measured_at: str
    tokens_per_second: float
    """Output, of all clients together."""
    usd_per_million_tokens: float | None = None
    usd_per_hour: float | None = None
    ttft_ms: float
    ttft_p95_ms: float
    inter_token_ms: float
    inter_token_p95_ms: float
    prompt_tokens_per_second: float
    generation_tokens_per_second: float
    """These two are of one request, by the server's clock."""
    spread: dict[str, Spread]
    requests: int
    errors: int
    first_error: str | None
    prompt_tokens: float
    output_tokens: int
    prompts_cut: int
    draft_acceptance: float | None
    peak_gpu_memory_mib: int | None
    boot_seconds: float
    setup_seconds: float
    """Of this cell alone: the first on a machine pays for what the later ones share."""
    verdict: str
    context: int
    parallel: int
    kv: str
    files: tuple[dict[str, Any], ...]
    engine: dict[str, Any]
    machine: dict[str, Any]
    stack_file: str

    def priced(self, usd_per_hour: float | None) -> "Result":
        cost = usd_per_hour and rounded(usd_per_hour / 3600 / self.tokens_per_second * 1e6)
        return self.model_copy(
            update={"usd_per_hour": usd_per_hour, "usd_per_million_tokens": cost}
        )

    def meets(self, target: LatencyTarget) -> bool:
        limits = {"ttft_p95_ms": target.ttft_ms, "inter_token_p95_ms": target.inter_token_ms}
        slow = (limit and getattr(self, name) > limit for name, limit in limits.items())
        return not (self.errors or any(slow))


def ranked(results: Iterable[Result]) -> list[Result]:
    """The cheapest first. On one host with no price, that is the one with the most throughput."""
    return sorted(results, key=lambda r: (r.usd_per_million_tokens or 0, -r.tokens_per_second))


def varying(places: Sequence[Place]) -> list[str]:
    """The axes, concurrency aside, that it takes to tell these cells apart."""
    axes = [axis for axis in _AXES if len({getattr(place, axis) for place in places}) > 1]
    if len({(place.model, place.alias) for place in places}) == len({p.model for p in places}):
        axes = [axis for axis in axes if axis != "alias"]
    return axes or ["model"]


def series_name(place: Place, axes: Sequence[str]) -> str:
    values = {axis: getattr(place, axis) for axis in axes}
    return ", ".join(_AXES[a].format(value) if value else f"no {a}" for a, value in values.items())


def cell_name(place: Place, axes: Sequence[str]) -> str:
    return f"{series_name(place, axes)}, {place.concurrency} client{'s' * (place.concurrency > 1)}"
