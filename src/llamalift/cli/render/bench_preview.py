"""What `bench` shows before it spends: the matrix, what is left out, the time and the cost."""

import time
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from llamalift.bench.matrix.budget import (
    granted_hours,
    guard_for,
    left_of,
    wanted_hours,
    working_seconds,
)
from llamalift.bench.matrix.estimate import seconds_for
from llamalift.bench.matrix.planning import Batch, Matrix
from llamalift.bench.matrix.workload import Workload
from llamalift.bench.report.findings import AXIS_TITLES, explained
from llamalift.bench.run.journal import Run
from llamalift.cli.render.bench_report import show_reasons
from llamalift.cli.render.hints import adapt
from llamalift.cli.render.output import Output
from llamalift.errors import BadInput, LlamaliftError
from llamalift.infra.driver.backend import chosen_backend
from llamalift.planner.warnings import cautions
from llamalift.project import records
from llamalift.project.project import Project
from llamalift.spec.stack import Spec
from llamalift.values.progress import duration

_UNGUARDED = (
    "Only this computer keeps the budget. While it sleeps or is off, the machines bill on, and "
    "after a restart until `reap` or the next `bench` runs. A guard with enforce: host has each "
    "machine stop itself."
)


@dataclass(frozen=True)
class _Forecast:
    batch: Batch
    seconds: float
    hours: float
    """Its deadline; 0 when the budget will not reach to it, or nothing is rented."""

    @property
    def runs(self) -> bool:
        return bool(self.hours or not self.batch.offer)

    @property
    def cost(self) -> float:
        return self.batch.price * min(self.seconds / 3600, self.hours)


@dataclass
class Preview:
    output: Output
    project: Project
    stack: str
    spec: Spec
    load: Workload
    matrix: Matrix
    run: Run

    def show(self) -> None:
        output, matrix = self.output, self.matrix
        left_out = [*matrix.unfit, *matrix.unstocked]
        rows = [(cell.place, "measured already") for cell in matrix.measured]
        for each in self._forecasts:
            state = f"on {each.batch.name}" if each.runs else "beyond the budget"
            rows += [(cell.place, state) for cell in each.batch.cells]
        rows += [(place, "cannot run") for place, _ in matrix.unfit]
        rows += [(place, "no offer now") for place, _ in matrix.unstocked]
        axes = matrix.axes
        output.say(f"Stack {self.stack}: {len(rows)} cell{'s' * (len(rows) > 1)}")
        if matrix.measured or self.run.spent:
            since = time.strftime("%Y-%m-%d %H:%M", time.localtime(self.run.started))
            output.say(f"This resumes the run of {since}; --fresh starts anew.")
        output.columns(
            [*(AXIS_TITLES[axis] for axis in axes), "Clients", "Plan"],
            [
                [*(getattr(place, a) or "none" for a in axes), str(place.concurrency), state]
                for place, state in rows
            ],
        )
        show_reasons(output, "Left out", left_out, axes)
        if matrix.batches:
            output.say()
            self._show_machines()
            for warning in self._warnings():
                output.note(adapt(f"warning: {warning}", None))

    def agree(self, yes: bool) -> None:
        matrix, rented = self.matrix, [each for each in self._forecasts if each.hours]
        nothing = " Nothing was rented." * self.spec.machine.rented
        if not matrix.cells:
            kind = LlamaliftError if matrix.unstocked else BadInput
            raise kind(f"No cell can run. {[*matrix.unstocked, *matrix.unfit][0][1]}{nothing}")
        if matrix.batches and not (matrix.measured or any(f.runs for f in self._forecasts)):
            first = self._forecasts[0]
            hours = wanted_hours(self.spec, first.seconds)
            raise BadInput(
                f"The budget has ${self._left:.2f} left, and the cheapest machine may cost "
                f"${first.batch.price * hours:.2f} by its deadline of {duration(hours * 3600)}. "
                f"Raise bench.budget, or lower bench.max_hours.{nothing}"
            )
        if rented:
            count = f"{len(rented)} machine{'s' * (len(rented) > 1)}"
            self.output.confirm(f"Rent {count}, for at most ${self._most:.2f}?", yes)

    def plain(self) -> dict[str, Any]:
        machines = [
            {
                "offer": each.batch.offer and each.batch.offer.plain(),
                "cells": [cell.place.plain() for cell in each.batch.cells],
                "estimated_seconds": round(each.seconds),
                "max_hours": each.hours or None,
                "within_budget": each.runs,
            }
            for each in self._forecasts
        ]
        return {
            "stack": self.stack,
            "machines": machines,
            "measured": [cell.place.plain() for cell in self.matrix.measured],
            "skipped": explained([*self.matrix.unfit, *self.matrix.unstocked]),
            "estimated_seconds": round(self._seconds),
            "estimated_usd": round(sum(each.cost for each in self._forecasts), 4),
            "most_usd": round(self._most, 4),
            "spent_usd": round(self.run.spent, 4),
        }

    @property
    def _left(self) -> float:
        return max(0, left_of(self.spec.bench.budget, self.run.leases))

    @cached_property
    def _forecasts(self) -> list[_Forecast]:
        found, left = [], self._left
        for batch in self.matrix.batches:
            seconds = seconds_for(batch, self.load)
            hours = granted_hours(self.spec, seconds, batch.price, left, True) if batch.offer else 0
            found.append(_Forecast(batch, seconds, hours))
            left -= found[-1].cost
        return found

    @property
    def _most(self) -> float:
        """A machine that seems beyond the budget is still rented if the others leave enough."""
        each = (f.batch.price * wanted_hours(self.spec, f.seconds) for f in self._forecasts)
        return min(self._left, sum(each))

    @property
    def _seconds(self) -> float:
        lanes = [0.0] * self.spec.bench.at_once
        for each in (each for each in self._forecasts if each.runs):
            lanes[lanes.index(min(lanes))] += each.seconds
        return max(lanes)

    def _show_machines(self) -> None:
        estimate = f"Estimate: roughly {_roughly(self._seconds)}"
        if not self.spec.machine.rented:
            self.output.say(f"{estimate}. Nothing is rented.")
            return
        rows = [
            [
                str(each.batch.offer),
                str(len(each.batch.cells)),
                _roughly(each.seconds),
                f"${each.batch.price * each.seconds / 3600:.2f}",
                duration(each.hours * 3600) if each.hours else "beyond the budget",
            ]
            for each in self._forecasts
        ]
        self.output.columns(["Machine", "Cells", "Time", "Cost", "Deadline"], rows)
        cost, budget = sum(each.cost for each in self._forecasts), self.spec.bench.budget
        cap = f"The budget is ${budget:.2f}" if budget else "There is no bench.budget"
        spent = f"; this run has spent ${self.run.spent:.2f} already" if self.run.spent else ""
        self.output.say(f"{estimate} and ${cost:.2f}; at most ${self._most:.2f}. {cap}{spent}.")

    def _warnings(self) -> list[str]:
        plan = self.matrix.batches[0].cells[0].plan
        if plan.machine.rented:
            guarded = plan.model_copy(update={"guard": guard_for(self.spec, 1)})
            found = cautions(self.project, guarded, bool(chosen_backend(self.project)))
            if guarded.guard.enforcer == "reap":
                found = [_UNGUARDED, *(each for each in found if "`reap`" not in each)]
            return found + [
                f"The deadline of {each.batch.name} is shorter than its estimate, so it may be "
                "stopped before its cells are done."
                for each in self._forecasts
                if 0 < working_seconds(each.hours) < each.seconds
            ]
        here = (plan.machine.cloud, str(plan.machine.login))
        return [
            f"The stack {machine.stack} is up on this host, and stays so. Its memory is not free "
            "for the cells, and its work would slow them."
            for machine in records.load(self.project)
            if (machine.cloud, str(machine.address)) == here
        ]


def _roughly(seconds: float) -> str:
    return duration(max(1, round(seconds / 60)) * 60).removesuffix(" 0 s")
