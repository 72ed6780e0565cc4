"""What `up` would do about each server's machine. Finding that out rents and erases nothing."""

import time
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import partial

from llamalift.clouds.protocol import Status
from llamalift.plan.changes.change import KeyChange
from llamalift.plan.plan import Plan
from llamalift.planner.warnings import mirror_warnings
from llamalift.project.agreement import terms_of
from llamalift.project.project import DEFAULT_NAME
from llamalift.targets.decide import Action, decide
from llamalift.targets.kinds import traits_of
from llamalift.targets.polling import side_by_side
from llamalift.targets.protocol import Target
from llamalift.targets.volumes.choice import check_attached
from llamalift.targets.volumes.records import adopt
from llamalift.values.intent import ApprovedLaunch, OfferListing
from llamalift.values.machine import Machine, Offer, split_replica_name
from llamalift.workflows.changes import compare_count, compare_plan, is_set_up
from llamalift.workflows.stack import Stack
from llamalift.workflows.up import phrases
from llamalift.workflows.up.consent import Consent
from llamalift.workflows.up.replicas import Surplus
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
    surplus: list[Machine] = field(default_factory=list)
    """The replicas that `up` must stop itself, before Pulumi runs."""
    listing: OfferListing | None = None
    """The offers on which `launches` rest."""


def propose_changes(
    stack: Stack, plans: dict[str, Plan], consent: Consent, unplanned: Sequence[KeyChange] = ()
) -> Proposal:
    """Compare each server's plan with its machine, and show the offers and warnings that follow.

    `plans` is by the server's name. A change that needs a flag, such as --replace, is refused here.
    `unplanned` holds the stack file's changes that no plan shows: those to secrets and hooks.
    """
    # The provider warns only when it has a machine to change, and a mirror changes none.
    warnings = {f"warning: {each}" for plan in plans.values() for each in mirror_warnings(plan)}
    for warning in sorted(warnings):
        consent.console.note(warning)
    by_server: dict[str, dict[str, Plan]] = {}
    for name, plan in plans.items():
        by_server.setdefault(split_replica_name(name)[0], {})[name] = plan
    started = time.time()
    surplus = Surplus.find(stack, plans, consent.intent)
    shares = [
        _ServerShare(stack, consent, own, warnings, is_one_of_several=len(by_server) > 1)
        for own in by_server.values()
    ]
    actions = [each for share in shares for each in share.work_out(surplus.running, unplanned)]
    # Pulumi deletes what the program has dropped, as far as its own state knows of it.
    dropped = [each for each in stack.servers().values() if each.name not in plans and each.keys]
    for server in dropped:
        if server.machine.server_name not in by_server:
            _warn_of_drop(stack, server.machine, consent)
    prices = [price for share in shares for price in share.prices if price]
    if actions and len(prices) > 1:
        consent.console.note(f"In all: {len(prices)} machines, for ${sum(prices):.2f} an hour.")
    return Proposal(
        plans=plans,
        actions=actions,
        launches={name: each for share in shares for name, each in share.launches.items()},
        keeps_machines=not dropped and sum(share.kept for share in shares) == len(plans),
        warnings=frozenset(warnings),
        changes={name: each for share in shares for name, each in share.changes.items() if each},
        surplus=surplus.unknown_to_pulumi,
        listing=OfferListing(
            listed_at=started,
            offers={name: each for share in shares for name, each in share.offers.items()},
        ),
    )


def _warn_of_drop(stack: Stack, machine: Machine, consent: Consent) -> None:
    target = stack.target(machine, consent.intent)
    if target.traits.metered and not target.has_ended(machine):
        consent.console.note(
            f"The program no longer declares {machine.name}, so `up` will "
            f"{target.describe_release(machine)}."
        )


class _ServerShare:
    """One server's share of a proposal. `plans` and the results are by its replicas' names."""

    def __init__(
        self,
        stack: Stack,
        consent: Consent,
        plans: dict[str, Plan],
        warnings: set[str],
        *,
        is_one_of_several: bool,
    ) -> None:
        self._stack = stack
        self._consent = consent
        self._intent = consent.intent
        self._console = consent.console
        self._plans = plans
        self._warnings = warnings
        """Those that have been shown, for this server or another."""
        self._is_one_of_several = is_one_of_several
        self._name = split_replica_name(next(iter(plans)))[0]
        self._is_named = is_one_of_several or self._name != DEFAULT_NAME
        """The user needs to be told which server is meant."""
        self._new: list[str] = []
        self._stopped: list[Machine] = []
        self._started: list[Machine] = []
        self._remnants: list[Machine] = []
        self.launches: dict[str, ApprovedLaunch] = {}
        self.offers: dict[str, tuple[Offer, ...]] = {}
        self.changes: dict[str, list[KeyChange]] = {}
        self.prices: list[float] = []
        """USD an hour of each machine, once `up` is done."""
        self.kept = 0
        """How many machines stay as they are."""

    def work_out(self, surplus: list[Machine], unplanned: Sequence[KeyChange]) -> list[str]:
        """Decide what becomes of each replica, and return the server's phrases of the question."""
        surplus = [each for each in surplus if each.server_name == self._name]
        found = self._find_machines()
        # Before the decision, so that a user who is refused sees which key is the cause.
        running = [machine for machine, status in found.values() if status.alive]
        self._show_changes(running, len(surplus), unplanned)
        for name in self._plans:
            if name in found:
                self._decide(*found[name])
            else:
                self._new.append(name)
        self._stopped += [each for each in surplus if traits_of(each).metered]
        return [
            *self._describe_stops(),
            *phrases.describe_starts(self._started),
            *(each for group in self._group_new() for each in self._create(group)),
            *(f"delete the stopped machine {each.id} with its disk" for each in self._remnants),
        ]

    def _find_machines(self) -> dict[str, tuple[Machine, Status]]:
        """Return the machine of each replica that has one, and what its cloud says of it."""
        own = [each.machine for name, each in self._stack.servers().items() if name in self._plans]
        machines = [machine for each in own if (machine := self._identify(each))]
        answers = side_by_side(lambda each: self._target(each).status(each), machines)
        found = {}
        for machine, answer in zip(machines, answers, strict=True):
            found[machine.name] = (machine, answer.result())
            adopt(self._stack.project, machine)
        return found

    def _identify(self, machine: Machine) -> Machine | None:
        """Look for an unanswered launch's machine, which may have taken the last of the stock."""
        target = self._target(machine)
        if not (target.traits.billed and machine.phase == "unanswered"):
            return machine
        with self._console.working():
            return target.identify(machine, self._console.report("machine"))

    def _show_changes(
        self, running: list[Machine], surplus: int, unplanned: Sequence[KeyChange]
    ) -> None:
        """Work out and show how the replicas that are set up differ from their plans."""
        of_front = [each for each in unplanned if each.key.startswith("front.")]
        of_each = [each for each in unplanned if each not in of_front]
        servers = self._stack.servers()
        for machine in running:
            name = machine.name
            if name in servers and is_set_up(servers[name]):
                own = compare_plan(servers[name], self._target(machine), self._plans[name])
                self.changes[name] = [*own, *of_each]
        if not self.changes:
            return
        common = [*compare_count(len(running) + surplus, len(self._plans)), *of_front]
        whose = f"For {self._name}: " if self._is_named else ""
        for text in phrases.describe_key_changes(self.changes, common):
            self._console.note(whose + text)
        # The result lists them once, with the first replica's.
        self.changes[next(iter(self.changes))] += common

    def _decide(self, machine: Machine, status: Status) -> None:
        name = machine.name
        plan = self._plans[name]
        target = self._target(machine)
        action = decide(target, machine, status, plan)
        if action in (Action.CREATE, Action.REPLACE):
            self._new.append(name)
            if status.state == "remnant":
                self._remnants.append(machine)
            elif action is Action.REPLACE and target.traits.metered:
                self._stopped.append(machine)
            return
        target.require_time_left(machine, plan)
        for warning in check_attached(self._stack.project, machine, plan):
            self._warn([name], plan, warning)
        self.prices.append(machine.price)
        if action is Action.KEEP:
            self.kept += 1
        if action is Action.START:
            self._consent.say_when_it_stops(plan)
            self._started.append(machine)
        if target.traits.billed and self._intent.yes:
            # Should it end in the next seconds, its successor may cost no more.
            self.launches[name] = ApprovedLaunch(terms=terms_of(plan), price=machine.price)

    def _describe_stops(self) -> list[str]:
        """Return the phrase for the stops. Several are shown a line each, and then counted."""
        stops = [self._target(each).describe_release(each) for each in self._stopped]
        if len(stops) < 2:
            return stops
        for machine, stop in zip(self._stopped, stops, strict=True):
            self._console.note(f"Replica {machine.replica}: `up` will {stop}.")
        traits = traits_of(self._stopped[0])
        loss = ", which erases their disks" if traits.stop_erases_disk else ""
        return [f"stop {len(stops)} {traits.noun}s{loss}"]

    def _group_new(self) -> list[VolumeQuestion]:
        """Return the replicas that need a machine, in groups that can take the same offers."""
        groups: list[VolumeQuestion] = []
        for name in self._new:
            own = VolumeQuestion.prepare(self._stack, name, self._plans[name], self._consent)
            if not any(group.join(own) for group in groups):
                groups.append(own)
        return groups

    def _create(self, group: VolumeQuestion) -> list[str]:
        """Find and show the offers for a group's machines, and return its phrases."""
        names = group.names
        plan = self._plans[names[0]]
        warn = partial(self._warn, names, plan)
        offers = group.list_offers(warn, by_name=self._is_one_of_several)
        whose = f" for {self._name}" if self._is_named else ""
        if group.target.traits.queued:
            self.launches |= dict.fromkeys(names, ApprovedLaunch(terms=terms_of(plan)))
            jobs = "a job" if len(names) == 1 else f"{len(names)} jobs"
            return [f"submit {jobs}{whose} to {plan.machine.host} ({plan.job})"]
        if not offers:
            return []
        for line in phrases.describe_offers(group.expected, whose):
            self._console.note(line)
        limit = max(offer.price for offer in offers)
        if self._intent.wait and plan.machine.max_price:
            limit = plan.machine.max_price  # offers may come that are not on today's list
        rent = []
        if not self._consent.is_given(names, plan):
            self._consent.say_how_many_tries(plan)
            self._consent.say_when_it_stops(plan)
            what = phrases.name_new_machines(
                len(group.expected),
                self._name if self._is_named else None,
                replicas=len(self._plans),
                has_others=bool(self.prices),
            )
            rent.append(phrases.describe_rent(what, group.expected, limit, self.prices))
        self.prices += [offer.price for offer in group.expected]
        of_volume, launch = group.settle(offers, ApprovedLaunch(terms=terms_of(plan), price=limit))
        self.launches |= dict.fromkeys(names, launch)
        self.offers |= dict.fromkeys(names, tuple(offers))
        return [*rent, *of_volume]

    def _warn(self, names: list[str], plan: Plan, warning: str) -> None:
        """Show a warning once, unless it comes in a wait for stock."""
        if not (warning in self._warnings or self._consent.is_given(names, plan)):
            self._console.note(warning)
            self._warnings.add(warning)

    def _target(self, machine: Machine) -> Target:
        return self._stack.target(machine, self._intent)
