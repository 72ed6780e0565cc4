"""Getting a stack its machine."""

import threading
import time
from collections.abc import Iterator
from contextlib import closing
from dataclasses import dataclass, field
from importlib import import_module

from llamalift.clouds import open_cloud
from llamalift.clouds.protocol import NoAnswer, Refused, SoldOut
from llamalift.errors import BadInput, Cancelled, LlamaliftError
from llamalift.plan.plan import Plan
from llamalift.project import records
from llamalift.project.access import ssh_host
from llamalift.project.keys import public_key
from llamalift.project.preflight import (
    before_renting,
    own_address,
    preflight,
    require_consent,
    why_replace,
)
from llamalift.project.project import Project
from llamalift.project.release import (
    billing_notice,
    pauses,
    release,
    require_no_new_machine,
    status_of,
)
from llamalift.provision.host import Unreachable
from llamalift.storage import mirror
from llamalift.values.machine import Machine, Offer
from llamalift.values.progress import Progress, Report, duration


class StillBilling(LlamaliftError):
    """A machine was rented and is not ready."""

    def __init__(self, machine: Machine, error: Exception) -> None:
        super().__init__(f"{error}\n{billing_notice(machine)}")
        self.machine = machine


@dataclass
class Acquisition:
    project: Project
    stack: str
    name: str
    plan: Plan
    private_key: str = field(repr=False)
    report: Report
    cancel: threading.Event

    def acquire(self) -> Machine:
        """The recorded machine if it still serves, as after a crash; otherwise a new one."""
        recorded = records.find(self.project, self.stack, self.name)
        if recorded and recorded.id and not recorded.abandoned:
            if not recorded.offer or status_of(recorded).alive:
                reason = why_replace(recorded, self.plan)
                if reason is None:
                    return self.finish(recorded)
                require_consent(recorded, reason)
                preflight(self.plan)
            release(self.project, recorded, self.report)
        elif recorded and recorded.offer:
            release(self.project, recorded, self.report)
        label = self.project.label(self.stack, self.name)
        new = Machine(stack=self.stack, name=self.name, label=label, cloud=self.plan.machine.cloud)
        rented = self.plan.machine.rented
        return self.finish(self._launch(new) if rented else new.model_copy(update={"id": label}))

    def finish(self, machine: Machine) -> Machine:
        """Wait until we can run commands on the machine."""
        machine = with_settings(machine, self.plan)
        if machine.offer:
            if machine.public_key != public_key(self.private_key):
                raise LlamaliftError(
                    f"The SSH key that opens {machine} was lost with the state, and the machine is "
                    f"still billing. Stop it with `llamalift down -s {self.stack}`, then run `up`."
                )
            # While it boots, there is time to load what the set-up needs.
            import_module("llamalift.provision.steps")
            try:
                machine = self._await_address(machine)
                machine = self._await_ssh(machine)
            except _Ended:
                records.forget(self.project, machine)
                raise
            except Exception as error:
                raise StillBilling(machine, error) from None
        elif machine.address:
            machine = self._log_in(machine)
        return records.save(self.project, machine.model_copy(update={"ready": True}))

    def _launch(self, machine: Machine) -> Machine:
        cloud = open_cloud(machine.cloud)
        with before_renting():
            offers = preflight(self.plan)
            # Before the meter runs. It may take long enough for the stock to change.
            parts = [part for model in self.plan.models for part in model.parts]
            if sum(
                mirror.upload_own(self.plan, part, self._report_unless_cancelled) for part in parts
            ):
                offers = preflight(self.plan)
            key = public_key(self.private_key)
            key_id = cloud.register_key(key)
            known = {"account": cloud.account(), "public_key": key, "others": (*cloud.billing(),)}
        machine = with_settings(machine.model_copy(update=known), self.plan)
        # With plain Pulumi and no max_price nothing else bounds what the next offer costs.
        *others, last = [offer for offer in offers if self._is_agreed(offer, offers[0])]
        for offer in others:
            try:
                return self._launch_offer(machine, offer, key_id)
            except SoldOut:
                continue
        return self._launch_offer(machine, last, key_id)

    def _report_unless_cancelled(self, progress: Progress) -> None:
        if self.cancel.is_set():
            raise Cancelled
        self.report(progress)

    def _is_agreed(self, offer: Offer, shown: Offer) -> bool:
        return self.plan.machine.max_price is not None or offer.price <= shown.price

    def _launch_offer(self, machine: Machine, offer: Offer, key_id: str) -> Machine:
        if self.cancel.is_set():
            raise Cancelled
        self.report(Progress(f"launching {offer}"))
        machine = machine.model_copy(update={"offer": offer, "launched_at": time.time()})
        records.save(self.project, machine)
        try:
            machine_id = open_cloud(machine.cloud).launch(offer, key_id)
        except (Refused, BadInput):
            records.forget(self.project, machine)
            with before_renting():
                raise
        except NoAnswer as error:
            # A second try could rent a second machine. The record stays until that is settled.
            require_no_new_machine(self.project, machine)
            raise LlamaliftError(
                f"{error}\nNo machine has appeared so far, but one may yet start billing. Run "
                f"`llamalift up -s {self.stack}` or `llamalift down -s {self.stack}`: "
                "both look again."
            ) from None
        known = {"id": machine_id, "others": ()}
        return records.save(self.project, machine.model_copy(update=known))

    def _await_address(self, machine: Machine) -> Machine:
        detail = "no answer"
        for waited in self._ticks(self.plan.timeouts.boot):
            try:
                status = status_of(machine)
            except (NoAnswer, Refused):
                continue
            if status.address:
                known = machine.model_copy(update={"address": status.address})
                return records.save(self.project, known)
            if status.state == "gone":
                raise _Ended(
                    f"{machine} ended before it was ready ({status.detail}), and no longer bills. "
                    "Run `llamalift up` to launch another."
                )
            detail = status.detail
            self.report(Progress(f"{machine.id} is {detail}, {duration(waited)}"))
        raise LlamaliftError(
            f"The machine is not up after {duration(self.plan.timeouts.boot)} ({detail})."
        )

    def _await_ssh(self, machine: Machine) -> Machine:
        failure = None
        for waited in self._ticks(self.plan.timeouts.ssh, longest=1):
            self.report(Progress(f"waiting for SSH on {machine.address}, {duration(waited)}"))
            try:
                return self._log_in(machine)
            except Unreachable as error:
                failure = error
        raise LlamaliftError(f"No SSH after {duration(self.plan.timeouts.ssh)}. {failure}")

    def _log_in(self, machine: Machine) -> Machine:
        with closing(ssh_host(self.project, machine, self.private_key)) as host:
            try:
                host.connection()
            except Unreachable:
                # A new machine may show its image's host key before cloud-init makes its own.
                if machine.offer and not machine.host_key:
                    host.keys.pin(host.route[-1].pin, None)
                raise
        return machine.model_copy(update={"host_key": host.keys.pinned(host.route[-1].pin)})

    def _ticks(self, limit: float, longest: float = 10) -> Iterator[float]:
        started = time.monotonic()
        for pause in pauses(limit, longest):
            if self.cancel.wait(pause):
                raise Cancelled
            yield time.monotonic() - started


class _Ended(LlamaliftError):
    """The cloud says that the machine is gone."""


def with_settings(machine: Machine, plan: Plan) -> Machine:
    """The machine, carrying what `down` needs to know when the stack file is broken."""
    return machine.model_copy(
        update={
            "connect_timeout": plan.timeouts.connect,
            "stop_timeout": plan.timeouts.stop,
            "address": machine.address if machine.offer else own_address(plan),
        }
    )
