"""Which cells are the best for each number of clients, and when that is a tie."""

from collections.abc import Sequence
from dataclasses import dataclass

from llamalift.bench.results import Result
from llamalift.spec.sections.bench import LatencyTarget

# A few rounds in a row can agree more closely than two runs ever would.
_LEAST_DEVIATION = 0.01
# Of a cell with one round, whose own is not known.
_ASSUMED_DEVIATION = 0.05


@dataclass(frozen=True)
class BestForClients:
    """The best of the cells that had one number of clients."""

    concurrency: int
    cells: list[Result]
    """The first of the ranking, then those that tie with it. Empty if none meets the target."""

    @property
    def is_tie(self) -> bool:
        """Whether the measurement cannot tell several apart."""
        return len(self.cells) > 1


def best_by_clients(ranked: Sequence[Result], target: LatencyTarget) -> list[BestForClients]:
    """Return the best for each number of clients, from the fewest up."""
    return [
        BestForClients(count, leaders([r for r in ranked if r.concurrency == count], target))
        for count in sorted({result.concurrency for result in ranked})
    ]


def leaders(ranked: Sequence[Result], target: LatencyTarget) -> list[Result]:
    """Return the first result that meets the target, and then those that tie with it.

    Two tie if their tokens for a dollar, each give or take its deviation, overlap.
    """
    eligible = [result for result in ranked if result.meets(target)]
    if not eligible:
        return []
    first, *others = eligible
    lowest = _merit(first) * (1 - _deviation(first))
    return [first, *(each for each in others if _merit(each) * (1 + _deviation(each)) >= lowest)]


def _merit(result: Result) -> float:
    return result.tokens_per_second / (result.usd_per_hour or 1)


def _deviation(result: Result) -> float:
    """Return how much a result's throughput varies, as a share of it."""
    if result.deviation is None:
        return _ASSUMED_DEVIATION
    return max(_LEAST_DEVIATION, result.deviation)
