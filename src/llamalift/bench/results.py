"""What was measured of a cell, and which cell is the best."""

from collections.abc import Iterable
from typing import Any

from llamalift.bench.matrix.place import CellPlace
from llamalift.onhost.load.figures import rounded
from llamalift.spec.sections.bench import LatencyTarget
from llamalift.values.base import Value


class Spread(Value):
    """Of a figure, from round to round."""

    min: float
    max: float
    stdev: float | None


class Result(CellPlace):
    """One cell's figures, with all that it takes to repeat them."""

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

    @property
    def deviation(self) -> float | None:
        """That of its throughput from round to round, as a share of it. One round has none."""
        stdev = self.spread["tokens_per_second"].stdev
        return None if stdev is None else stdev / self.tokens_per_second

    def priced(self, usd_per_hour: float | None) -> "Result":
        """Return it with the cost of its tokens on a machine of that price."""
        cost = usd_per_hour  # unknown, or free
        if usd_per_hour:
            cost = rounded(usd_per_hour / 3600 / self.tokens_per_second * 1e6)
        return self.model_copy(
            update={"usd_per_hour": usd_per_hour, "usd_per_million_tokens": cost}
        )

    def meets(self, target: LatencyTarget) -> bool:
        """Return whether every request was answered, and 95 in 100 of them within the target."""
        if self.errors:
            return False
        if target.ttft_ms and self.ttft_p95_ms > target.ttft_ms:
            return False
        return not (target.inter_token_ms and self.inter_token_p95_ms > target.inter_token_ms)


def rank_results(results: Iterable[Result]) -> list[Result]:
    """Return the cheapest first. With no price, that is the one with the most throughput."""
    return sorted(results, key=lambda r: (r.usd_per_million_tokens or 0, -r.tokens_per_second))
