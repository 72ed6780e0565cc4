"""Showing what `up` would rent or erase, and holding Pulumi to what the user agrees to."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import TypeVar

from llamalift.cli.render.hints import adapt
from llamalift.cli.render.output import Output
from llamalift.plan.offers import NoStock
from llamalift.plan.plan import Plan
from llamalift.planner.preflight import preflight, require_consent, why_replace
from llamalift.planner.stop_notice import describe_stop
from llamalift.project.agreement import terms_of
from llamalift.project.logins import known_key
from llamalift.project.project import DEFAULT_NAME, Project
from llamalift.spec.stack import Spec
from llamalift.targets.rented.boot import has_moved
from llamalift.targets.rented.guard import require_time_left
from llamalift.targets.rented.lost_launch import Search
from llamalift.targets.rented.release import has_ended, status_of
from llamalift.targets.rented.stock import is_waiting, when_in_stock
from llamalift.values.intent import Agreement, ApprovedLaunch
from llamalift.values.machine import Machine, Offer
from llamalift.workflows.stack import StackState

T = TypeVar("T")


@dataclass
class _Change:
    """What `up` would do about one server's machine."""

    actions: list[str] = field(default_factory=list)
    """Those that need agreement, each as a phrase of the question."""
    launch: ApprovedLaunch | None = None
    price: float = 0
    """USD an hour, once it is done."""
    kept: bool = False


@dataclass
class Consent:
    output: Output
    project: Project
    yes: bool
    _awaited: dict[str, object] = field(default_factory=dict)
    """What was agreed to ahead of a wait for stock, by the server's name."""
    _several: bool = False

    def settle(self, plans: dict[str, Plan], state: StackState) -> tuple[Agreement, bool]:
        """Ask one question about all the servers that the program declares.

        Returns what was agreed to, and whether every machine stays as it is.
        """
        servers = state.servers()
        machines = {server.name: server.machine for server in servers}
        self._several = len(plans) > 1
        changes = {
            name: self._change(name, plan, self._identified(machines.get(name), state))
            for name, plan in plans.items()
        }
        # Pulumi deletes what the program has dropped, as far as its own state knows of it.
        dropped = [s.machine for s in servers if s.name not in plans and s.keys and s.machine]
        for machine in dropped:
            if machine.metered and not has_ended(machine):
                why = f"The program no longer declares {machine.name}"
                self.output.note(f"{why}, so `up` will {_ending(machine)}.")
        actions = [action for change in changes.values() for action in change.actions]
        prices = [change.price for change in changes.values() if change.price]
        if actions and len(prices) > 1:
            self.output.note(f"In all: {len(prices)} machines, for ${sum(prices):.2f} an hour.")
        if actions:
            question = ", and ".join(actions)
            self.output.confirm(f"{question[0].upper()}{question[1:]}?", self.yes)
        launches = {name: change.launch for name, change in changes.items() if change.launch}
        agreement = Agreement(
            project=self.project.id, stack=state.stack, launches=launches, any_other=self.yes
        )
        return agreement, not dropped and all(change.kept for change in changes.values())

    def once_in_stock(self, attempt: Callable[[], T], name: str, wish: Spec | Plan) -> T:
        """Run `attempt`. With --wait, ask for agreement and repeat it while there is no stock."""
        try:
            with self.output.working():
                return attempt()
        except NoStock as error:
            if not is_waiting():
                raise
            self.output.note(str(error).splitlines()[0].partition(" Try again")[0])
        limit = wish.machine.max_price
        price = f"at most ${limit:.2f} an hour" if limit else "whatever it then costs"
        whose = f" of {name}" if self._several else ""
        if not self._is_awaited(name, wish):
            self._say_when_it_stops(wish)
            question = f"Wait for stock, and rent the cheapest fit{whose} for {price}?"
            self.output.confirm(question, self.yes)
            self._awaited[name] = _wished(wish)
        with self.output.working():
            return when_in_stock(attempt, wish.timeouts.stock, self.output.report("machine"))

    def _identified(self, machine: Machine | None, state: StackState) -> Machine | None:
        """Look for an unanswered launch's machine, which may have taken the last of the stock."""
        if not (machine and machine.offer and machine.unanswered):
            return machine
        key = state.ssh_key_of(machine) or known_key(self.project, machine)
        with self.output.working():
            return Search(self.project, machine, key, self.output.report("machine")).adopt()

    def _change(self, name: str, plan: Plan, machine: Machine | None) -> _Change:
        known = machine and (machine.job or (machine.offer and machine.id))
        status = status_of(machine) if machine and known else None
        if machine is None or (machine.metered and not (status and status.alive)):
            return self._new_machine(name, plan)
        if reason := why_replace(machine, plan):
            require_consent(machine, reason, plan)
            change = self._new_machine(name, plan)
            if machine.metered:
                change.actions.insert(0, _ending(machine))
            return change
        require_time_left(self.project, machine, plan.guard)
        change = _Change(kept=not (status and has_moved(machine, status)))
        if machine.offer:
            change.price = machine.offer.price
            if status and status.state == "paused":
                self._say_when_it_stops(plan)
                change.actions.append(f"start {machine.id} again, for ${change.price:.2f} an hour")
            if self.yes:
                # Should it end in the next seconds, its successor may cost no more.
                change.launch = ApprovedLaunch(terms=terms_of(plan), price=change.price)
        return change

    def _new_machine(self, name: str, plan: Plan) -> _Change:
        def warn(message: str) -> None:
            if not self._is_awaited(name, plan):
                self.output.note(message)

        offers = self.once_in_stock(lambda: preflight(plan, warn), name, plan)
        whose = f" for {name}" if self._several or name != DEFAULT_NAME else ""
        if plan.job:
            submit = f"submit a job{whose} to {plan.machine.host} ({plan.job})"
            return _Change([submit], ApprovedLaunch(terms=terms_of(plan)))
        if not offers:
            return _Change()
        price, limit = offers[0].price, max(offer.price for offer in offers)
        if is_waiting() and plan.machine.max_price:
            limit = plan.machine.max_price  # offers may come that are not on today's list
        self.output.note(f"Offer{whose}: {_describe(offers[0])}")
        change = _Change(launch=ApprovedLaunch(terms=terms_of(plan), price=limit), price=price)
        if not self._is_awaited(name, plan):
            self._say_when_it_stops(plan)
            what = f"{name}'s machine" if whose else "it"
            others = f" (should it fail, another for up to ${limit:.2f})" if limit > price else ""
            change.actions.append(f"rent {what} for ${price:.2f} an hour{others}")
        return change

    def _is_awaited(self, name: str, wish: Spec | Plan) -> bool:
        return self._awaited.get(name) == _wished(wish)

    def _say_when_it_stops(self, wish: Spec | Plan) -> None:
        self.output.note(adapt(describe_stop(self.project, wish.machine, wish.guard), None))


def _wished(wish: Spec | Plan) -> object:
    return wish.machine.model_dump(mode="json"), wish.guard.model_dump(mode="json")


def _ending(machine: Machine) -> str:
    return f"cancel {machine}" if machine.job else f"stop {machine}, which erases its disk"


def _describe(offer: Offer) -> str:
    sizes = [(offer.cpus, "vCPUs"), (offer.ram_gb, "GB of RAM"), (offer.disk_gb, "GB of disk")]
    details = ", ".join(f"{n:g} {unit}" for n, unit in sizes if n)
    basis = f"; by {offer.price_basis}, with disk and traffic on top" if offer.price_basis else ""
    return f"{offer} ({details}{basis})"
