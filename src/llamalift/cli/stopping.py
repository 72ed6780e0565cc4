"""Stopping each machine of one stack. Only then is anything written, or Pulumi told."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial

from llamalift.cli.render.output import Output
from llamalift.clouds import open_cloud
from llamalift.debug import suppress
from llamalift.errors import BadInput, Cancelled, LlamaliftError
from llamalift.infra.driver.ended import tell_pulumi
from llamalift.infra.driver.locks import clear_half_written
from llamalift.infra.driver.running import interrupt, is_changing
from llamalift.infra.driver.workspace import Workspace
from llamalift.project import records
from llamalift.spec.load import load_spec
from llamalift.targets.final_copy import DISCARD_VARIABLE, last_copy
from llamalift.targets.rented import lost_record
from llamalift.targets.rented.release import (
    Ending,
    clean_own_host,
    end_machine,
    has_ended,
    stop,
    tidy,
)
from llamalift.values.machine import Machine
from llamalift.workflows.stack import StackState

_REASON = "it was taken down"


@dataclass
class Stopping:
    output: Output
    state: StackState
    yes: bool
    unprotect: bool
    forget: bool = False
    """Drop a damaged record even if its machine is not found."""
    endings: dict[str, Ending] = field(default_factory=dict)
    """By launch."""
    failures: list[LlamaliftError] = field(default_factory=list)
    """One machine's does not keep the next one running."""
    places: set[tuple[str, str | None]] = field(default_factory=set)
    """The cloud and the region of each rented machine."""
    _agreed: set[str] = field(default_factory=set)

    def machines(self) -> list[Machine]:
        """Return all that Pulumi's state or a record names."""
        state = self.state
        known = [*state.machines.values(), *records.load(state.project, state.stack)]
        return list({_launch_of(machine): machine for machine in known}.values())

    def run(self) -> None:
        """Stop the machines, and end any `up` that would leave another."""
        project, stack = self.state.project, self.state.stack
        if is_changing(project, stack):
            self._agree(self.machines())
            # What bills does not wait for the `up`. A host of the user's own would be set up anew.
            self._stop([machine for machine in self.machines() if machine.offer])
            with self.output.working():
                ended = interrupt(project, stack, self.output.report("pulumi"))
            self.state, self.failures = StackState.load(project, stack), []
            if not ended:
                busy = f"An `up` of {stack} does not end. End it, and run `llamalift down` again."
                self.failures.append(LlamaliftError(busy))
        self._agree(self.machines())
        self._stop(self.machines(), through_pulumi=self.state.foreign)
        self._stop_lost()
        self._tell_pulumi()

    def purge(self) -> None:
        """Destroy all that is left in Pulumi's state."""
        with self.output.working():
            self.state = StackState.load(self.state.project, self.state.stack)
            failure = self.state.unreadable or self._destroy(None)
        if failure:
            raise LlamaliftError(f"No machine is left, but the purge failed. {failure}")

    def _agree(self, machines: list[Machine]) -> None:
        """Refuse a protected machine, and ask once before each disk is erased."""
        new = [each for each in machines if _launch_of(each) not in self._agreed]
        live = [each for each in new if (each.id or each.unanswered) and not has_ended(each)]
        self._require_unprotected(live)
        self._confirm([str(machine) for machine in live if machine.offer])
        self._agreed |= {_launch_of(machine) for machine in live}

    def _confirm(self, rented: list[str]) -> None:
        if rented:
            disks = "their disks" if rented[1:] else "its disk"
            self.output.confirm(f"Stop {', '.join(rented)}? That erases {disks}.", self.yes)

    def _require_unprotected(self, live: list[Machine]) -> None:
        protected = [] if self.unprotect else [machine for machine in live if machine.protect]
        with suppress(BadInput):
            if load_spec(self.state.project.stack_file(self.state.stack)).machine.protect:
                protected = live
        if protected:
            raise BadInput(
                f"{protected[0]} is protected, so it was not stopped. Remove machine.protect from "
                f"the stack file, then run `llamalift down -s {self.state.stack} --unprotect`."
            )

    def _stop(self, machines: list[Machine], *, through_pulumi: bool = False) -> None:
        project, report = self.state.project, self.output.report("machine")
        self.places |= {(each.cloud, each.offer.region) for each in machines if each.offer}
        with self.output.working():
            kept = self._keep(machines)
            # The user's own resources may need the machine in order to be deleted.
            destroyed = self._destroy_machines() if through_pulumi and kept == machines else []
            for machine in (each for each in kept if _launch_of(each) not in destroyed):
                with self._going_on():
                    key = self.state.ssh_key_of(machine)
                    self._take(end_machine(project, machine, report, _REASON, key), machine)

    def _keep(self, machines: list[Machine]) -> list[Machine]:
        """Copy their kept folders. Return those machines that now hold nothing to be lost."""
        project, report, safe = self.state.project, self.output.report("keep"), []
        for machine in machines:
            with self._going_on():
                key = self.state.ssh_key_of(machine)
                if _launch_of(machine) not in self.endings and (
                    note := last_copy(project, machine, key, has_ended, report)
                ):
                    self.output.note(note)
                safe.append(machine)
        return safe

    def _destroy_machines(self) -> list[str]:
        """Have Pulumi delete the machines and what depends on them. Return the launches ended."""
        state = self.state
        if not state.machines:
            return []
        if failure := self._destroy(list(state.machines)):
            self.output.note(f"Pulumi could not do it, so the launch record is used. {failure}")
            return []
        left = {_launch_of(each): each for each in records.load(state.project, state.stack)}
        endings = []
        # Pulumi may have only dropped a machine from its state, as with `retain_on_delete`.
        for machine in state.machines.values():
            record = left.get(_launch_of(machine))
            if record and record.abandoned:
                endings.append(Ending(machine, "unreachable"))
            elif record is None and (not machine.offer or has_ended(machine)):
                endings.append(Ending(machine))
        for ending in endings:
            self._take(ending, ending.machine)
        return [_launch_of(ending.machine) for ending in endings]

    def _destroy(self, targets: list[str] | None) -> str | None:
        """Run `pulumi destroy`. Return why it failed, if it did."""
        project, stack = self.state.project, self.state.stack
        try:
            workspace = Workspace(project)
            workspace.variables[DISCARD_VARIABLE] = "1"  # the kept folders are copied already
            if stack in workspace.stacks():
                workspace.recover(stack, self.state.pending)
                for urn in self.state.protected:
                    workspace.unprotect(stack, urn)
                workspace.destroy(stack, targets, self.output.message)
        except (LlamaliftError, OSError, ValueError) as error:
            clear_half_written(project)
            return str(error)
        return None

    def _stop_lost(self) -> None:
        """Stop the machines of records that cannot be read, where a tag or the stack file tells."""
        project, stack = self.state.project, self.state.stack
        if not (damaged := self.state.lost_records()):
            return
        listing = lost_record.list_billing()
        found = [(lost_record.find_tagged(project, stack, *each), each[1]) for each in listing]
        # One that is known has had its turn, and may have been spared for its kept folders.
        known = [machine.id for machine in self.machines()]
        tagged = [(each, listed.region) for each, listed in found if each and each.id not in known]
        self._require_unprotected([machine for machine, _ in tagged])
        self._confirm([f"{machine.id} on {machine.cloud}" for machine, _ in tagged])
        stopped = [machine for machine, region in tagged if self._stop_tagged(machine, region)]
        others = [str(listed.id) for machine, listed in found if machine not in stopped]
        for record in damaged:
            if len(stopped) >= len(damaged) or self._clean_guessed_host(record):
                self._warn(records.try_to(partial(records.forget_damaged, project, record)))
            elif self.forget and record.file and len(stopped) == len(tagged):
                records.forget_damaged(project, record)
                self.output.note(f"Forgot {record.place}. {_describe_billing(others)}")
            else:
                self.failures.append(LlamaliftError(describe_loss(record, stack, others)))

    def _stop_tagged(self, machine: Machine, region: str | None) -> bool:
        cloud, report = open_cloud(machine.cloud, region), self.output.report("machine")
        self.places.add((machine.cloud, region))
        with self.output.working(), self._going_on():
            if self._has_folders_to_keep():
                raise LlamaliftError(
                    f"The machine {machine.id} was not stopped, since its kept folders cannot be "
                    "copied without its launch record. To stop it without them, add --discard."
                )
            stop(machine, report, cloud)
            self._take(Ending(machine), machine)
            tidy(machine, report, cloud)
        return _launch_of(machine) in self.endings

    def _has_folders_to_keep(self) -> bool:
        with suppress(BadInput):
            if os.environ.get(DISCARD_VARIABLE) != "1":
                return bool(load_spec(self.state.project.stack_file(self.state.stack)).keep)
        return False

    def _clean_guessed_host(self, record: records.Damaged) -> bool:
        if not (machine := lost_record.guess_own_host(self.state.project, record)):
            return False
        self._agree([machine])
        with self.output.working(), self._going_on():
            if self._keep([machine]):
                report = self.output.report("machine")
                self._take(clean_own_host(self.state.project, machine, report), machine)
        # The record may be of another host than the stack file names now.
        ending = self.endings.get(_launch_of(machine))
        return ending is not None and ending.outcome == "stopped"

    def _tell_pulumi(self) -> None:
        state = self.state
        ended = [ending.machine.id for ending in self.endings.values() if ending.machine.id]
        if state.unreadable:
            if self.endings:
                self._warn(f"warning: Pulumi's state was not updated. {state.unreadable}")
        elif state.exists:
            with self.output.working():
                self._warn(tell_pulumi(state.project, state.stack, ended))

    def _take(self, ending: Ending, machine: Machine) -> None:
        self.endings[_launch_of(machine)] = ending
        for warning in ending.warnings:
            self.output.note(warning)

    def _warn(self, warning: str | None) -> None:
        if warning:
            self.output.note(warning)

    @contextmanager
    def _going_on(self) -> Iterator[None]:
        try:
            yield
        except Cancelled:
            raise
        except LlamaliftError as error:
            self.failures.append(error)
        except OSError as error:
            self.failures.append(LlamaliftError(str(error)))


def describe_loss(record: records.Damaged, stack: str, billing: list[str]) -> str:
    """Say what is left to do about a damaged record whose machine was not found."""
    return (
        f"{record} Nothing else names it. {_describe_billing(billing)} `llamalift down --machine "
        "ID` stops a machine, and `scancel` a Slurm job. Then drop the record with "
        f"`llamalift down -s {stack} --forget`."
    )


def _describe_billing(ids: list[str]) -> str:
    return f"Billing now, on the clouds that could be asked: {', '.join(ids) or 'none'}."


def _launch_of(machine: Machine) -> str:
    return machine.token or str(machine.id)
