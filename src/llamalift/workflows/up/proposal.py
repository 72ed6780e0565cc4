"""What `up` would do about each server's machine. Finding that out rents and erases nothing."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import partial

from llamalift.plan.changes.change import KeyChange, describe_changes
from llamalift.plan.plan import Plan
from llamalift.plan.sizing.session import describe_download, disk_surcharge
from llamalift.planner.warnings import mirror_warnings
from llamalift.project.agreement import terms_of
from llamalift.project.project import DEFAULT_NAME
from llamalift.targets.decide import Action, decide
from llamalift.targets.volumes.choice import check_attached
from llamalift.targets.volumes.records import adopt
from llamalift.values.intent import ApprovedLaunch
from llamalift.values.machine import Machine, Offer
from llamalift.workflows.changes import compare_plan, is_set_up
from llamalift.workflows.stack import Server, Stack
from llamalift.workflows.up.consent import Consent
from llamalift.workflows.up.volume import VolumeQuestion


@dataclass(frozen=True)
class Proposal:
    """What the user is asked to agree to."""

    plans: dict[str, Plan]
    """By the server's name."""
    actions: list[str]
    """What costs money or erases a disk, each as a phrase of the question."""
    launches: dict[str, ApprovedLaunch]
    """What Pulumi may then launch, by the server's name."""
    keeps_machines: bool
    """Every machine stays as it is."""
    warnings: frozenset[str]
    """Those that the user has been shown on the way."""
    changes: dict[str, list[KeyChange]] = field(default_factory=dict)
    """How each server that runs differs from its plan, by its name."""


@dataclass
class _MachineChange:
    """One server's share of a proposal."""

    actions: list[str] = field(default_factory=list)
    launch: ApprovedLaunch | None = None
    price: float = 0
    """USD an hour, once it is done."""
    is_kept: bool = False


def propose_changes(
    stack: Stack, plans: dict[str, Plan], consent: Consent, unplanned: Sequence[KeyChange] = ()
) -> Proposal:
    """Compare each server's plan with its machine, and show the offers and warnings that follow.

    `plans` is by the server's name. A change that needs a flag, such as --replace, is refused here.
    `unplanned` holds the stack file's changes that no plan shows: those to secrets and hooks.
    """
    proposer = _Proposer(stack, consent, unplanned, has_several=len(plans) > 1)
    servers = stack.servers()
    # The provider warns only when it has a machine to change, and a mirror changes none.
    for text in sorted({each for plan in plans.values() for each in mirror_warnings(plan)}):
        consent.console.note(f"warning: {text}")
        proposer.warnings.add(f"warning: {text}")
    changes = {
        name: proposer.find_change(name, plan, servers.get(name)) for name, plan in plans.items()
    }
    # Pulumi deletes what the program has dropped, as far as its own state knows of it.
    dropped = [server for server in servers.values() if server.name not in plans and server.keys]
    for server in dropped:
        proposer.warn_of_drop(server.machine)
    actions = [action for change in changes.values() for action in change.actions]
    prices = [change.price for change in changes.values() if change.price]
    if actions and len(prices) > 1:
        consent.console.note(f"In all: {len(prices)} machines, for ${sum(prices):.2f} an hour.")
    return Proposal(
        plans=plans,
        actions=actions,
        launches={name: change.launch for name, change in changes.items() if change.launch},
        keeps_machines=not dropped and all(change.is_kept for change in changes.values()),
        warnings=frozenset(proposer.warnings),
        changes=proposer.key_changes,
    )


class _Proposer:
    def __init__(
        self, stack: Stack, consent: Consent, unplanned: Sequence[KeyChange], *, has_several: bool
    ) -> None:
        self._stack = stack
        self._consent = consent
        self._intent = consent.intent
        self._console = consent.console
        self._has_several = has_several
        self._unplanned = unplanned
        self.warnings: set[str] = set()
        self.key_changes: dict[str, list[KeyChange]] = {}

    def find_change(self, name: str, plan: Plan, server: Server | None) -> _MachineChange:
        machine = self._identify(server.machine) if server else None
        if machine is None:
            return self._create(name, plan)
        target = self._stack.target(machine, self._intent)
        status = target.status(machine)
        adopt(self._stack.project, machine)
        # Before the decision, so that a user who is refused sees which key is the cause.
        if server and status.alive and is_set_up(server):
            self._show_key_changes(name, [*compare_plan(server, target, plan), *self._unplanned])
        action = decide(target, machine, status, plan)
        if action is Action.CREATE:
            change = self._create(name, plan)
            if status.state == "remnant":
                change.actions.append(f"delete the stopped machine {machine.id} with its disk")
            return change
        if action is Action.REPLACE:
            change = self._create(name, plan)
            if target.traits.metered:
                change.actions.insert(0, target.describe_release(machine))
            return change
        target.require_time_left(machine, plan)
        for warning in check_attached(self._stack.project, machine, plan):
            self._warn(name, plan, warning)
        change = _MachineChange(price=machine.price, is_kept=action is Action.KEEP)
        if action is Action.START:
            self._consent.say_when_it_stops(plan)
            change.actions.append(f"start {machine.id} again, for ${machine.price:.2f} an hour")
        if target.traits.billed and self._intent.yes:
            # Should it end in the next seconds, its successor may cost no more.
            change.launch = ApprovedLaunch(terms=terms_of(plan), price=machine.price)
        return change

    def warn_of_drop(self, machine: Machine) -> None:
        target = self._stack.target(machine, self._intent)
        if target.traits.metered and not target.has_ended(machine):
            self._console.note(
                f"The program no longer declares {machine.name}, so `up` will "
                f"{target.describe_release(machine)}."
            )

    def _show_key_changes(self, name: str, changes: list[KeyChange]) -> None:
        if changes:
            self.key_changes[name] = changes
            whose = f"For {name}: " if self._is_named(name) else ""
            self._console.note(whose + "\n".join(describe_changes(changes)))

    def _identify(self, machine: Machine) -> Machine | None:
        """Look for an unanswered launch's machine, which may have taken the last of the stock."""
        target = self._stack.target(machine, self._intent)
        if not (target.traits.billed and machine.phase == "unanswered"):
            return machine
        with self._console.working():
            return target.identify(machine, self._console.report("machine"))

    def _create(self, name: str, plan: Plan) -> _MachineChange:
        target = self._stack.target(plan, self._intent)
        volume = VolumeQuestion.prepare(self._stack, name, plan, self._consent)
        offers = volume.list_offers(partial(self._warn, name, plan), by_name=self._has_several)
        whose = f" for {name}" if self._is_named(name) else ""
        if target.traits.queued:
            submit = f"submit a job{whose} to {plan.machine.host} ({plan.job})"
            return _MachineChange([submit], ApprovedLaunch(terms=terms_of(plan)))
        if not offers:
            return _MachineChange()
        self._console.note(f"Offer{whose}: {_describe_offer(offers[0])}")
        change = self._rent(name, plan, offers)
        assert change.launch is not None
        actions, launch = volume.settle(offers, change.launch)
        return _MachineChange([*change.actions, *actions], launch, change.price)

    def _rent(self, name: str, plan: Plan, offers: list[Offer]) -> _MachineChange:
        price = offers[0].price
        limit = max(offer.price for offer in offers)
        if self._intent.wait and plan.machine.max_price:
            limit = plan.machine.max_price  # offers may come that are not on today's list
        launch = ApprovedLaunch(terms=terms_of(plan), price=limit)
        if self._consent.is_given(name, plan):
            return _MachineChange([], launch, price)
        self._consent.say_how_many_tries(plan)
        self._consent.say_when_it_stops(plan)
        what = f"{name}'s machine" if self._is_named(name) else "it"
        rent = f"rent {what} for ${price:.2f} an hour"
        if offers[0].download_cost:
            rent += f" and about ${offers[0].download_cost:.2f} of downloads"
        if limit > price:
            rent += f" (should it fail, another for up to ${limit:.2f})"
        return _MachineChange([rent], launch, price)

    def _warn(self, name: str, plan: Plan, warning: str) -> None:
        """Show a warning, unless it comes in a wait for stock, where each try would repeat it."""
        if not self._consent.is_given(name, plan):
            self._console.note(warning)
            self.warnings.add(warning)

    def _is_named(self, name: str) -> bool:
        """Return whether the user needs to be told which server is meant."""
        return self._has_several or name != DEFAULT_NAME


def _describe_offer(offer: Offer) -> str:
    sizes = {"vCPUs": offer.cpus, "GB of RAM": offer.ram_gb, "GB of disk": offer.disk_gb}
    details = ", ".join(f"{amount:g} {unit}" for unit, amount in sizes.items() if amount)
    if link := describe_download(offer):
        details += f"; {link}"
    if disk := disk_surcharge(offer):
        details += f"; the disk adds ${disk:.3f} an hour"
    if offer.bid:
        details += f"; ${offer.bid:.3f} of the price is a bid"
    if offer.price_basis:
        details += f"; by {offer.price_basis}, with disk and traffic on top"
    return f"{offer} ({details})"
