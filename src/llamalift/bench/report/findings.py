"""A run's findings, in the form that the terminal, JSON, CSV and the page all start from."""

from dataclasses import dataclass
from datetime import datetime, timezone
from functools import cached_property
from importlib.metadata import version
from typing import Any, Literal

from llamalift.bench.matrix.place import Reasons, cell_name, count_of, series_name
from llamalift.bench.matrix.workload import Workload
from llamalift.bench.report.best import BestForClients, best_by_clients, leaders
from llamalift.bench.results import Result, rank_results
from llamalift.spec.sections.bench import BenchSpec

Standing = Literal["best", "tie"]


@dataclass(frozen=True)
class BenchFindings:
    """What became of each cell of a run."""

    stack: str
    bench: BenchSpec
    load: Workload
    started: float
    spent: float
    varied: list[str]
    """The axes along which the matrix's cells differ."""
    measured: list[Result]
    skipped: Reasons
    """Cells that do not fit, or whose GPU cannot be had."""
    failed: Reasons
    unfinished: Reasons

    @cached_property
    def results(self) -> list[Result]:
        """The measured cells, the best first, at `bench.price` if the stack names one."""
        price = self.bench.price
        return rank_results(each.priced(price) if price else each for each in self.measured)

    @cached_property
    def axes(self) -> list[str]:
        """Those that name a result. Which GPU was rented is always worth saying."""
        if any(each.machine["offer"] for each in self.results):
            return list(dict.fromkeys(["gpu", *self.varied]))
        return self.varied

    @property
    def priced(self) -> bool:
        """Whether the results have a cost."""
        return any(each.usd_per_hour for each in self.results)

    @property
    def best(self) -> Result | None:
        """The first of the ranking that meets the target."""
        return next((each for each in self.results if each.meets(self.bench.target)), None)

    @cached_property
    def best_by_clients(self) -> list[BestForClients]:
        """The best for each number of clients, which is the user's load and not a choice."""
        return best_by_clients(self.results, self.bench.target)

    def standing(self, result: Result) -> Standing | None:
        """Return whether a result is the best for its number of clients, or in a tie for that."""
        for best in self.best_by_clients:
            if any(each is result for each in best.cells):
                return "tie" if best.is_tie else "best"
        return None

    @property
    def date(self) -> datetime:
        """When the run started."""
        return datetime.fromtimestamp(self.started, timezone.utc)

    def describe_target(self) -> str:
        """Return the latency target in words, or nothing if there is none."""
        target = self.bench.target
        limits = {"to the first token": target.ttft_ms, "between tokens": target.inter_token_ms}
        return " and ".join(f"{ms:,g} ms {what}" for what, ms in limits.items() if ms)

    def verdict(self) -> str:
        """Return the sentence that names the best cell of all, and those that tie with it."""
        limits = self.describe_target()
        target = f" within {limits} (p95)" if limits else ""
        if not self.best:
            return f"No cell answered every request{target}."
        best, *tied = leaders(self.results, self.bench.target)
        name = cell_name(best, self.axes)
        speed = f"{format_figure(best.tokens_per_second)} tokens a second"
        tie = ""
        if tied:
            others = "; ".join(cell_name(each, self.axes) for each in tied)
            tie = f" Within the spread, that is a tie with {others}."
        if best.usd_per_million_tokens is None:
            unpriced = "bench.price would give its cost."
            return f"Most throughput{target}: {name}, at {speed}.{tie} {unpriced}"
        cost = f"${format_figure(best.usd_per_million_tokens)} a million output tokens"
        return f"Cheapest{target}: {name}, at {cost} and {speed}.{tie}"

    def describe_best_by_clients(self) -> list[tuple[str, str]]:
        """Return each number of clients with its best cell in words, or those of a tie."""
        rows = []
        for best in self.best_by_clients:
            lines = [self._describe_cell(each) for each in best.cells]
            if best.is_tie:
                lines.insert(0, "a tie between")
            if not lines:
                within = " within the target" if self.describe_target() else ""
                lines = [f"no cell answered every request{within}"]
            rows.append((count_of(best.concurrency, "client"), "\n".join(lines)))
        return rows

    def _describe_cell(self, result: Result) -> str:
        speed = f"{format_figure(result.generation_tokens_per_second)} tokens a second each"
        price = f", ${result.usd_per_hour:,.2f} an hour" if result.usd_per_hour else ""
        return f"{series_name(result, self.axes)}: {speed}{price}"

    def describe_load(self) -> str:
        """Return the load in words."""
        load = self.load
        prompts = f"your {len(load.prompts):,} prompts, of up to" if load.prompts else "prompts of"
        return (
            f"{prompts} {load.prompt_tokens:,} tokens, and answers of {load.output_tokens:,}; a "
            f"warm-up, then {load.repeats} x {load.requests} requests from each client"
        )

    def warnings(self) -> list[str]:
        """Return what casts doubt on the figures."""
        found = [
            f"{cell_name(each, self.axes)}: {each.errors} of {each.requests} requests failed; the "
            f"first: {each.first_error}"
            for each in self.results
            if each.errors
        ]
        if cut := max((each.prompts_cut for each in self.results), default=0):
            found.append(
                f"{cut} of your prompts had more than {self.load.prompt_tokens:,} tokens, and lost "
                "their middle. Raise bench.prompt_tokens to keep them whole."
            )
        return found

    def unmeasured(self) -> dict[str, Reasons]:
        """Return the cells that have no result, by their key in the JSON."""
        return {"skipped": self.skipped, "failed": self.failed, "unfinished": self.unfinished}

    def plain(self) -> dict[str, Any]:
        """Return the JSON, which is also results.json."""
        target = self.bench.target
        best = self.best
        results = [
            {
                "rank": rank,
                **each.plain(),
                "meets_target": each.meets(target),
                "standing": self.standing(each),
            }
            for rank, each in enumerate(self.results, 1)
        ]
        by_clients = [
            {
                "concurrency": each.concurrency,
                "tie": each.is_tie,
                "best": [results[self.results.index(cell)] for cell in each.cells],
            }
            for each in self.best_by_clients
        ]
        return {
            "format": 1,
            "stack": self.stack,
            "llamalift": version("llamalift"),
            "started": self.date.isoformat("T", "seconds"),
            "load": self.load.summary(),
            "target": target.model_dump(),
            "budget_usd": self.bench.budget,
            "spent_usd": round(self.spent, 4),
            "results": results,
            "best": results[self.results.index(best)] if best else None,
            "best_by_clients": by_clients,
            **{name: plain_reasons(reasons) for name, reasons in self.unmeasured().items()},
            "warnings": self.warnings(),
        }

    def table(self) -> tuple[list[str], list[list[str]]]:
        """Return the ranking's titles and rows. What all cells have in common is left out."""
        titles = ["#", *(AXIS_TITLES[axis] for axis in self.axes), "Clients", "$/M tokens"]
        titles += ["Tokens/s", "First ms (p95)", "Between ms (p95)", "Prompt/s", "Generated/s"]
        titles += ["Errors", "GPU MiB", "Set-up s", "Best"]
        rows = [[str(rank), *self._row(each)] for rank, each in enumerate(self.results, 1)]
        if self.describe_target():
            titles.append("Target")
            for row, each in zip(rows, self.results, strict=True):
                row.append("met" if each.meets(self.bench.target) else "missed")
        return titles, rows

    def _row(self, result: Result) -> list[str]:
        share = "" if result.deviation is None else f" ±{result.deviation:.0%}"
        return [
            *result.columns(self.axes),
            format_figure(result.usd_per_million_tokens),
            format_figure(result.tokens_per_second) + share,
            f"{format_figure(result.ttft_ms)} ({format_figure(result.ttft_p95_ms)})",
            f"{format_figure(result.inter_token_ms)} ({format_figure(result.inter_token_p95_ms)})",
            format_figure(result.prompt_tokens_per_second),
            format_figure(result.generation_tokens_per_second),
            str(result.errors),
            format_figure(result.peak_gpu_memory_mib),
            format_figure(result.setup_seconds),
            self.standing(result) or "",
        ]


AXIS_TITLES = {
    "gpu": "GPU",
    "model": "Model",
    "alias": "Alias",
    "version": "Engine",
    "kv_type": "KV",
    "draft": "Draft",
}


def plain_reasons(reasons: Reasons) -> list[dict[str, Any]]:
    """Return the cells and their reasons as JSON."""
    return [{**place.plain(), "reason": reason} for place, reason in reasons]


def group_by_reason(reasons: Reasons, axes: list[str]) -> dict[str, list[str]]:
    """Return the names of the cells that each reason holds for."""
    found: dict[str, list[str]] = {}
    for place, reason in reasons:
        found.setdefault(reason, []).append(cell_name(place, axes))
    return found


def format_figure(value: float | None) -> str:
    """Return three digits, or the whole number, and never an exponent."""
    if value is None:
        return "-"
    if not value:
        return "0"
    exponent = int(f"{value:.2e}".partition("e")[2])
    decimals = min(6, max(0, 2 - exponent))
    return f"{value:,.{decimals}f}"
