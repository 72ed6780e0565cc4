"""Showing what `up` would rent or erase, and holding Pulumi to what the user agrees to."""

import os
from collections.abc import Callable
from dataclasses import dataclass
from typing import TypeVar

from llamalift.cli.hints import adapt
from llamalift.cli.output import Output
from llamalift.infra.state import StackState
from llamalift.plan.offers import NoStock
from llamalift.plan.plan import Plan
from llamalift.project.adopt import Search
from llamalift.project.boot import has_moved
from llamalift.project.deadline import require_time_left
from llamalift.project.market import is_waiting, when_in_stock
from llamalift.project.preflight import PRICE_VARIABLE, preflight, require_consent, why_replace
from llamalift.project.project import Project
from llamalift.project.release import status_of
from llamalift.project.stop_notice import describe_stop
from llamalift.spec.stack import Spec
from llamalift.values.machine import Offer

T = TypeVar("T")


@dataclass
class Consent:
    output: Output
    project: Project
    spec: Spec
    yes: bool
    to_rent: bool = False
    """Given ahead of a wait for stock."""

    def settle(self, plan: Plan, state: StackState) -> bool:
        """Returns whether the machine stays as it is."""
        machine = state.machine
        if machine and machine.offer and machine.unanswered:
            # Before the stock is asked for: this launch may have taken the last of it.
            key, report = state.keys.get("ssh_key"), self.output.report("machine")
            with self.output.working():
                machine = Search(state.project, machine, key, report).adopt()
        os.environ[PRICE_VARIABLE] = ""
        known = machine and (machine.job or (machine.offer and machine.id))
        status = status_of(machine) if machine and known else None
        if machine and machine.metered and not (status and status.alive):
            machine = None
        reason = machine and why_replace(machine, plan)
        if machine and not reason:
            require_time_left(state.project, machine, plan.guard)
            if machine.offer and status and status.state == "paused":
                price = f"${machine.offer.price:.2f} an hour"
                self._say_when_it_stops()
                self.output.confirm(f"Start {machine.id} again, for {price}?", self.yes)
            # Should it end in the next seconds, its successor may cost no more.
            os.environ[PRICE_VARIABLE] = str(machine.offer.price) if machine.offer else ""
            return not (status and has_moved(machine, status))
        if machine and reason:
            require_consent(machine, reason, plan)
        actions = [f"stop {machine}, which erases its disk"] if machine and machine.offer else []
        offers = self.once_in_stock(lambda: preflight(plan, self._warn_once))
        if offers:
            self._show(offers[0])
            self._say_when_it_stops()
            dearest = max(offer.price for offer in offers)
            # While it waits, offers may come that are not on today's list.
            limit = plan.machine.max_price if is_waiting() and plan.machine.max_price else dearest
            os.environ[PRICE_VARIABLE] = str(limit)
            others = f" (should it fail, another for up to ${limit:.2f})" * (
                limit > offers[0].price
            )
            actions += [f"rent it for ${offers[0].price:.2f} an hour{others}"] * (not self.to_rent)
        actions += [f"cancel {machine}"] if machine and machine.job else []
        actions += [f"submit a job to {plan.machine.host} ({plan.job})"] if plan.job else []
        if actions:
            question = ", and ".join(actions)
            self.output.confirm(f"{question[0].upper()}{question[1:]}?", self.yes)
        return False

    def once_in_stock(self, attempt: Callable[[], T]) -> T:
        try:
            with self.output.working():
                return attempt()
        except NoStock as error:
            if not is_waiting():
                raise
            self.output.note(str(error).splitlines()[0].partition(" Try again")[0])
        limit = self.spec.machine.max_price
        price = f"at most ${limit:.2f} an hour" if limit else "whatever it then costs"
        question = f"Wait for stock, and rent the cheapest fit for {price}?"
        self._say_when_it_stops()
        self.output.confirm(question, self.yes or self.to_rent)
        self.to_rent = True
        with self.output.working():
            return when_in_stock(attempt, self.spec.timeouts.stock, self.output.report("machine"))

    def _say_when_it_stops(self) -> None:
        if not self.to_rent:
            line = describe_stop(self.project, self.spec.machine, self.spec.guard)
            self.output.note(adapt(line, None))

    def _warn_once(self, message: str) -> None:
        if not self.to_rent:
            self.output.note(message)

    def _show(self, offer: Offer) -> None:
        sizes = [(offer.cpus, "vCPUs"), (offer.ram_gb, "GB of RAM"), (offer.disk_gb, "GB of disk")]
        details = ", ".join(f"{n:g} {unit}" for n, unit in sizes if n)
        basis = f"; by {offer.price_basis}, with disk and traffic on top" * bool(offer.price_basis)
        self.output.note(f"Offer: {offer} ({details}{basis})")
