"""The target of a machine that is rented from a cloud."""

import math
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import TYPE_CHECKING

from llamalift.clouds import open_cloud
from llamalift.clouds.protocol import Status
from llamalift.plan.offers import misfit
from llamalift.plan.plan import Plan
from llamalift.plan.routes.container import why_needs_another_image
from llamalift.plan.server.build_flags import doubtful_flags
from llamalift.plan.work import loss_warning
from llamalift.project import records
from llamalift.remote.agent import Agent
from llamalift.remote.ssh_config import Hop
from llamalift.spec.sections.machine import MachineSpec
from llamalift.targets.access import RemoteTarget, require_address
from llamalift.targets.errors import NotKept, TakenDown
from llamalift.targets.final_copy import copy_kept_folders, find_keeping
from llamalift.targets.protocol import TAKEN_DOWN, FindKept
from llamalift.targets.rented import container, guard
from llamalift.targets.rented.accounts import ask_status, cloud_of, pin_name
from llamalift.targets.rented.boot import finish_boot
from llamalift.targets.rented.launch import preparation_digest
from llamalift.targets.rented.lost_launch import LostLaunchSearch
from llamalift.targets.rented.renting import Renting
from llamalift.targets.rented.stock import keep_affordable, list_stock, rank_stock
from llamalift.targets.rented.stop import end_launch, record_end, record_power, stop_machine
from llamalift.targets.values import AcquireRequest, GuardReport, Released, Traits, Warn
from llamalift.targets.volumes.choice import with_machine_keys
from llamalift.values.machine import Machine, Offer
from llamalift.values.progress import Report

if TYPE_CHECKING:
    from llamalift.remote.ssh import SshHost


class RentedTarget(RemoteTarget):
    """A cloud's machine. It bills until it is stopped, and the stop erases its disk."""

    traits = Traits(
        metered=True,
        billed=True,
        stop_erases_disk=True,
        uses_project_key=True,
        authority="The cloud",
        replacing="erases its disk",
    )

    def stock(
        self, wanted: MachineSpec, warn: Warn | None = None, *, check_keys: bool = False
    ) -> list[Offer]:
        """Return the offers of all the stack's clouds."""
        return list_stock(wanted, warn, check_keys=check_keys)

    def rank_offers(self, plan: Plan, warn: Warn | None = None) -> list[Offer]:
        """Return the offers that fit. With none, raise `NoStock`."""
        return rank_stock(plan, warn, check_keys=False)

    def check_offers(self, plan: Plan) -> list[Offer]:
        """Return the offers that fit, if the engine is published for the first."""
        return _checked_offers(plan, None, check_keys=False)

    def options(
        self, plan: Plan, warn: Warn | None = None, *, agreed: float = math.inf
    ) -> list[Offer]:
        """Check the clouds' keys too, and leave out the offers that are too dear."""
        offers = _checked_offers(plan, warn, check_keys=True)
        if warn:
            # The other warnings come after the user has agreed, and this one may change their mind.
            for doubt in doubtful_flags(plan):
                warn(f"warning: {doubt}")
        if self.intent.agreed_price is not None:
            agreed = min(agreed, self.intent.agreed_price)
        return keep_affordable(offers, agreed, plan.machine.max_price)

    def warnings(self, plan: Plan) -> list[str]:
        """Warn of kept folders that the guard may erase, and add each cloud's own warnings."""
        found = []
        if warning := loss_warning(plan.machine, plan.guard, plan.keep):
            found.append(warning)
        for name in sorted(plan.machine.clouds):
            found += open_cloud(name).warnings(plan.machine, plan.server.public_ports)
        return found

    def why_unsuited(self, machine: Machine, plan: Plan) -> str | None:
        """Compare the machine's offer with the plan. A new price is no reason to replace it."""
        assert machine.offer is not None
        if plan.machine.volume and not (machine.volume or self._goes_without_volume(machine)):
            return "it has no volume, and a machine gets one only at its launch"
        # Its models stay where they are, whatever has become of the key.
        plan = with_machine_keys(plan, volume=bool(machine.volume))
        return (
            cloud_of(machine).why_unsuited(machine, plan.machine)
            or misfit(plan, machine.offer)
            or why_needs_another_image(plan.on(machine))
        )

    def _goes_without_volume(self, machine: Machine) -> bool:
        return machine.without_volume or (self.intent.without_volume and not machine.volume)

    def identify(
        self, machine: Machine, report: Report, cancel: threading.Event | None = None
    ) -> Machine | None:
        """Look in the account's list. If that settles nothing, raise `LaunchInDoubt`."""
        if machine.phase != "unanswered":
            return machine
        return LostLaunchSearch(self, machine, report, cancel).find()

    def acquire(self, request: AcquireRequest, find_kept: FindKept) -> Machine:
        """Use the recorded machine, or else rent the first offer that comes up."""
        return Renting(self, request, find_kept).rent()

    def make_ready(self, request: AcquireRequest, machine: Machine) -> Machine:
        """Wait for the machine's address and for SSH, and arm its guard."""
        return finish_boot(self, request, machine)

    def mark_wanted(self, machine: Machine) -> None:
        """Clear the mark by which a `down` tells an `up` to give the machine up."""
        if records.history_of(self.project, machine).stopping:
            records.update_history(self.project, machine, stopping=False, reason=None)

    def _own_settings(self, machine: Machine, plan: Plan) -> dict[str, object]:
        without_volume = bool(plan.machine.volume) and self._goes_without_volume(machine)
        return {"limits": guard.limits_of(plan.guard), "without_volume": without_volume}

    def is_settled(self, machine: Machine, plan: Plan) -> bool:
        """Return whether the record, the cloud's settings and the guard all follow the plan."""
        return (
            super().is_settled(machine, plan)
            and machine.armed == guard.guard_digest(machine)
            and machine.prepared == preparation_digest(machine, plan)
        )

    def status(self, machine: Machine) -> Status:
        """Ask the machine's cloud."""
        return ask_status(machine)

    def explain_end(self, machine: Machine, status: Status) -> str:
        """Return the reason from the machine's history, writing it there if it is new."""
        before = records.history_of(self.project, machine)
        records.try_to(lambda: record_end(self.project, machine, status, before))
        reason = records.history_of(self.project, machine).reason
        return reason or f"{machine.cloud} says it is {status.detail}"

    def note_power(self, machine: Machine, status: Status) -> None:
        """Begin or end a pause in the machine's history."""
        record_power(self.project, machine, status)

    def ends_at(self, machine: Machine) -> float | None:
        """Return when `max_hours`, with any extension, are up."""
        return machine.deadline(records.history_of(self.project, machine))

    def hops(self, machine: Machine) -> tuple[Hop, ...]:
        """Return the machine alone. ~/.ssh/config has no say."""
        address = require_address(machine)
        return (Hop(address.host, address.port or 22, address.user or "ubuntu", pin_name(machine)),)

    def ssh_host(self, machine: Machine) -> "SshHost":
        """Have a container's host key checked against the cloud's log, unless it is pinned."""
        host = super().ssh_host(machine)
        if container.is_container(machine):
            host.keys.ask_cloud = partial(container.ask_for_fingerprint, machine)
        return host

    @contextmanager
    def open(self, machine: Machine, reconnect_seconds: float = 0) -> Iterator[Agent]:
        """Open the agent, and say so if it fails since a container was restarted."""
        opening = super().open(machine, reconnect_seconds)
        with container.explaining_restart(machine), opening as agent:
            yield agent

    def _ssh_command(self, machine: Machine) -> list[str]:
        with container.explaining_restart(machine):
            return super()._ssh_command(machine)

    def has_lost_disk(self, machine: Machine) -> bool:
        """Compare a container's host key with the one in the cloud's log."""
        return container.has_lost_disk(machine)

    def require_time_left(self, machine: Machine, plan: Plan) -> None:
        """Refuse a `max_hours` that has passed already."""
        guard.require_time_left(self.project, machine, plan.guard)

    def extend(self, machine: Machine, seconds: float) -> str | None:
        """Move the deadline, or with none, keep the machine from counting as idle."""
        if not machine.limits:
            return super().extend(machine, seconds)
        return guard.extend_limits(self, machine, seconds)

    def guard_report(self, machine: Machine) -> GuardReport | None:
        """Ask the host."""
        return guard.ask_guard(self, machine)

    def revive_guard(self, machine: Machine, agent: Agent) -> str | None:
        """Ask the host for its guard's fault, and arm it anew if there is one."""
        return guard.rearm_if_faulty(self, machine, agent)

    def copy_kept(self, machine: Machine, report: Report) -> str | None:
        """Copy the folders. A machine that was never logged in to holds nothing of the user's."""
        if not machine.host_key:
            return None
        self._require_nothing_stranded(machine)
        state = (
            f"The machine {machine.id} was not stopped, and is still billing, at "
            f"${machine.price:.2f} an hour."
        )
        try:
            return copy_kept_folders(self, machine, report, state)
        except NotKept:
            if container.has_lost_disk(machine):
                return f"Nothing was copied, since a restart had emptied the disk of {machine.id}."
            if (moved := container.follow_restart(machine)) == machine:
                raise
        return copy_kept_folders(self, moved, report, state)

    def _require_nothing_stranded(self, machine: Machine) -> None:
        """Raise `NotKept` for a stopped container whose disk still holds kept folders."""
        if self.intent.discard or not container.is_container(machine):
            return
        keeping = find_keeping(self.project, machine)
        if keeping and container.has_stopped_with_disk(machine):
            raise NotKept(
                machine,
                f"Cannot copy {', '.join(keeping.folders)}, since {machine.id} has stopped.",
                "It was not deleted, and its disk still bills. To save what is on it, start it in "
                f"the cloud's console, and run `llamalift up -s {machine.stack}`.",
            )

    def end(
        self, machine: Machine, report: Report, reason: str = TAKEN_DOWN, *, is_latest: bool = True
    ) -> Released:
        """Stop the machine, and wait until the cloud confirms it."""
        if is_latest:
            return end_launch(self, machine, report, reason)
        if not stop_machine(machine, report):
            records.enter_stop(self.project, machine, reason)
        return Released(machine)

    def after_failure(self, machine: Machine, plan: Plan, report: Report) -> str | None:
        """Say so if the failure was that a `down` stopped the machine. Otherwise do as usual."""
        if records.history_of(self.project, machine).stopping and self.has_ended(machine):
            return str(TakenDown(machine))
        return super().after_failure(machine, plan, report)

    def _describe_running(self, machine: Machine) -> str:
        return f"The machine {machine.id} is still billing, at ${machine.price:.2f} an hour."

    def describe_release(self, machine: Machine) -> str:
        """Name the machine and the loss."""
        return f"stop {machine}, which erases its disk"

    def describe_released(self, released: Released) -> str:
        """Say that the cloud has confirmed the stop, or that there was no machine."""
        machine = released.machine
        if machine.id is None:
            return "The launch that got no answer left no machine."
        # One that was found by its tags has no offer to describe it.
        named = machine if machine.offer else machine.id
        return f"Stopped {named}; {machine.cloud} confirms that it has ended."


def _checked_offers(plan: Plan, warn: Warn | None, *, check_keys: bool) -> list[Offer]:
    # An `up` with nothing to do does not need it.
    from llamalift.provision.routes.published import expected_engine

    offers = rank_stock(plan, warn, check_keys=check_keys)
    expected_engine(plan, offers[0])
    return offers
