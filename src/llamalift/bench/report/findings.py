"""A run's findings, in the form that the terminal, JSON, CSV and the page all start from."""

from collections.abc import Iterable
from dataclasses import dataclass
from datetime import datetime, timezone
from functools import cached_property
from importlib.metadata import version
from typing import Any

from llamalift.bench.matrix.cells import Place
from llamalift.bench.matrix.workload import Workload
from llamalift.bench.results import Result, cell_name, ranked
from llamalift.spec.sections.bench import BenchSpec

Reasons = list[tuple[Place, str]]


@dataclass(frozen=True)
class Report:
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
        price = self.bench.price
        return ranked(each.priced(price) if price else each for each in self.measured)

    @cached_property
    def axes(self) -> list[str]:
        """Those that name a result. Which GPU was rented is always worth saying."""
        rented = any(each.machine["offer"] for each in self.results)
        return list(dict.fromkeys(["gpu"] * rented + self.varied))

    @property
    def priced(self) -> bool:
        return any(each.usd_per_hour for each in self.results)

    @property
    def best(self) -> Result | None:
        return next((each for each in self.results if each.meets(self.bench.target)), None)

    @property
    def date(self) -> datetime:
        return datetime.fromtimestamp(self.started, timezone.utc)

    def target_words(self) -> str:
        target = self.bench.target
        limits = {"to the first token": target.ttft_ms, "between tokens": target.inter_token_ms}
        return " and ".join(f"{ms:,g} ms {what}" for what, ms in limits.items() if ms)

    def verdict(self) -> str:
        target = self.target_words() and f" within {self.target_words()} (p95)"
        if not (best := self.best):
            return f"No cell answered every request{target}."
        name, speed = (
            cell_name(best, self.axes),
            f"{figure(best.tokens_per_second)} tokens a second",
        )
        if best.usd_per_million_tokens is None:
            return f"Most throughput{target}: {name}, at {speed}. bench.price would give its cost."
        cost = f"${figure(best.usd_per_million_tokens)} a million output tokens"
        return f"Cheapest{target}: {name}, at {cost} and {speed}."

    def load_words(self) -> str:
        load = self.load
        prompts = f"your {len(load.prompts):,} prompts, of up to" if load.prompts else "prompts of"
        return (
            f"{prompts} {load.prompt_tokens:,} tokens, and answers of {load.output_tokens:,}; a "
            f"warm-up, then {load.repeats} x {load.requests} requests from each client"
        )

    def warnings(self) -> list[str]:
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
        return {"skipped": self.skipped, "failed": self.failed, "unfinished": self.unfinished}

    def plain(self) -> dict[str, Any]:
        target, best = self.bench.target, self.best
        results = [
            {"rank": rank, **each.plain(), "meets_target": each.meets(target)}
            for rank, each in enumerate(self.results, 1)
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
            **{name: explained(reasons) for name, reasons in self.unmeasured().items()},
            "warnings": self.warnings(),
        }

    def table(self) -> tuple[list[str], list[list[str]]]:
        """The ranking's titles and rows. What all cells have in common is left out."""
        titles = ["#", *(AXIS_TITLES[axis] for axis in self.axes), "Clients", "$/M tokens"]
        titles += ["Tokens/s", "First ms (p95)", "Between ms (p95)", "Prompt/s", "Generated/s"]
        titles += ["Errors", "GPU MiB", "Set-up s"]
        rows = [[str(rank), *self._row(each)] for rank, each in enumerate(self.results, 1)]
        if self.target_words():
            titles.append("Target")
            for row, each in zip(rows, self.results, strict=True):
                row.append("met" if each.meets(self.bench.target) else "missed")
        return titles, rows

    def _row(self, result: Result) -> list[str]:
        deviation = result.spread["tokens_per_second"].stdev
        share = "" if deviation is None else f" ±{deviation / result.tokens_per_second:.0%}"
        return [
            *(getattr(result, axis) or "none" for axis in self.axes),
            str(result.concurrency),
            figure(result.usd_per_million_tokens),
            figure(result.tokens_per_second) + share,
            f"{figure(result.ttft_ms)} ({figure(result.ttft_p95_ms)})",
            f"{figure(result.inter_token_ms)} ({figure(result.inter_token_p95_ms)})",
            figure(result.prompt_tokens_per_second),
            figure(result.generation_tokens_per_second),
            str(result.errors),
            figure(result.peak_gpu_memory_mib),
            figure(result.setup_seconds),
        ]


AXIS_TITLES = {
    "gpu": "GPU",
    "model": "Model",
    "alias": "Alias",
    "version": "Engine",
    "kv_type": "KV",
    "draft": "Draft",
}


def explained(reasons: Iterable[tuple[Place, str]]) -> list[dict[str, Any]]:
    return [{**place.plain(), "reason": reason} for place, reason in reasons]


def grouped(reasons: Reasons, axes: list[str]) -> dict[str, list[str]]:
    """The names of the cells that each reason holds for."""
    found: dict[str, list[str]] = {}
    for place, reason in reasons:
        found.setdefault(reason, []).append(cell_name(place, axes))
    return found


def figure(value: float | None) -> str:
    """Three digits, or the whole number, and never an exponent."""
    if value is None:
        return "-"
    exponent = int(f"{value:.2e}".partition("e")[2])
    return f"{value:,.{min(6, max(0, 2 - exponent))}f}" if value else "0"
