"""Sending one launch, so that whatever happens to us, the record tells what may be billing."""

import secrets
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

from llamalift.clouds import open_cloud
from llamalift.clouds.protocol import (
    OWNER_TAG,
    STACK_TAG,
    TIME_TAG,
    LaunchRequest,
    NoAnswer,
    Refused,
)
from llamalift.errors import BadInput, Cancelled, LlamaliftError
from llamalift.files import fingerprint, locked
from llamalift.plan.offers import with_disk
from llamalift.plan.plan import Plan
from llamalift.project import records
from llamalift.project.keys import public_key
from llamalift.project.lockfile import is_strict, read_lock, update_lock
from llamalift.project.project import Project
from llamalift.remote.host import local_folder
from llamalift.targets.rented.accounts import cloud_of
from llamalift.targets.rented.guard import backstop, limits_of
from llamalift.targets.rented.lost_launch import Search, is_tagged_as
from llamalift.values.machine import Machine, Offer
from llamalift.values.progress import Progress, Report


class TakenDown(LlamaliftError):
    def __init__(self, machine: Machine) -> None:
        super().__init__(f"{machine} was taken down while this `up` waited for it.")


@dataclass
class Request:
    """A stack's wish for a machine."""

    project: Project
    stack: str
    name: str
    plan: Plan
    private_key: str = field(repr=False)
    report: Report
    cancel: threading.Event
    lock_file: Path | None = None
    warn: Callable[[str], None] = lambda message: None

    def blank(self, cloud: str) -> Machine:
        label = self.project.label(self.stack, self.name)
        folder = str(local_folder(label)) if cloud == "local" else None
        return Machine(stack=self.stack, name=self.name, label=label, cloud=cloud, folder=folder)

    def search(self, machine: Machine) -> Machine | None:
        return Search(self.project, machine, self.private_key, self.report, self.cancel).adopt()


def launch(request: Request, offer: Offer) -> Machine | None:
    """None when the launch got no answer, and has proved to have rented nothing."""
    project, machine = request.project, _new(request, offer)
    cloud = cloud_of(machine)
    request.report(Progress(f"launching {offer}"))
    order = order_for(machine, request.plan, machine.token, _image(request, offer))
    records.save(project, machine, strict=True)
    # The project's stacks share an SSH key, which must be registered only once.
    with locked(project.state / "preparing"):
        prepared = cloud.prepare(order)
    known = {
        "account": cloud.account(),
        "others": () if cloud.has_tags else tuple(each.id for each in cloud.billing()),
        "prepared": preparation(machine, request.plan),
        # Should the guard be removed before it is armed, that timer has yet to be.
        "armed": order.first_boot and "at the first boot",
    }
    if request.cancel.is_set():
        raise Cancelled
    sent = machine.model_copy(update={**known, "launched_at": time.time()})
    records.save(project, sent, strict=True)
    try:
        machine_id = cloud.launch(order, prepared)
    except (Refused, BadInput):
        records.save(project, sent.model_copy(update={"launched_at": 0}))
        raise
    except NoAnswer as error:
        request.warn(f"{error} The launch may have taken effect, so we look for its machine.")
        # The lag counts from now: the call itself may have taken long.
        late = sent.model_copy(update={"lag": sent.lag + time.time() - sent.launched_at})
        records.try_to_save(project, late)
        if found := request.search(late):
            return found
        # A `down` may have found the machine first, and stopped it.
        if records.history_of(project, sent).stopping:
            records.forget(project, sent)
            raise TakenDown(sent) from None
        records.save(project, sent.model_copy(update={"launched_at": 0}))
        return None
    launched = sent.model_copy(update={"id": machine_id, "others": ()})
    # It bills from now on, so the caller must hear of it. The record of `sent` leads to it too.
    records.try_to_save(project, launched)
    return launched


def find_unrecorded(request: Request, offers: list[Offer]) -> Machine | None:
    """A machine that bears this stack's tag although every record of it is lost."""
    # Only AWS has a list for each region.
    for name, region in {(o.cloud, o.region if o.cloud == "aws" else None) for o in offers}:
        cloud = open_cloud(name, region)
        for listed in cloud.billing() if cloud.has_tags else ():
            # A type whose price is known only live is listed with no offer.
            place = (name, listed.region, listed.kind)
            same = (each for each in offers if (each.cloud, each.region, each.id) == place)
            if (offer := listed.offer or next(same, None)) and listed.status.alive:
                machine = _new(request, with_disk(request.plan, offer))
                if is_tagged_as(listed, machine):
                    known = {"id": listed.id, "account": cloud.account()}
                    dated = {**known, "launched_at": listed.launched_at or time.time()}
                    return records.save(request.project, machine.model_copy(update=dated))
    return None


def order_for(
    machine: Machine, plan: Plan, token: str = "", image: str | None = None
) -> LaunchRequest:
    assert machine.offer is not None
    assert machine.public_key is not None
    return LaunchRequest(
        offer=machine.offer,
        wanted=plan.machine,
        label=machine.label,
        public_key=machine.public_key,
        token=token,
        tags={OWNER_TAG: machine.owner, STACK_TAG: machine.label, TIME_TAG: str(int(time.time()))},
        ports=plan.server.public_ports,
        image=image,
        first_boot=backstop(machine),
        machine_id=machine.id,
    )


def preparation(machine: Machine, plan: Plan) -> str | None:
    """Changes with what must be set anew at the cloud for a machine that is running."""
    asked = [plan.machine.allow_ssh_from, plan.server.public_ports, plan.guard.enforcer == "host"]
    return fingerprint(asked) if machine.cloud == "aws" else None


def with_settings(machine: Machine, plan: Plan) -> Machine:
    """The machine, carrying what `down` and `reap` need to know without the stack file."""
    times, wanted, job = plan.timeouts, plan.machine, machine.job
    if job and plan.job:
        kept = job.plan.model_copy(update={"exposed": plan.job.exposed})
        job = job.model_copy(update={"plan": kept})
    return machine.model_copy(
        update={
            "job": job,
            "connect_timeout": times.connect,
            "stop_timeout": times.stop,
            "boot_timeout": times.boot + times.ssh,
            "lag": times.lag,
            "protect": wanted.protect,
            "keep": plan.keep.folders if plan.keep else (),
            "bucket": plan.keep and plan.keep.bucket,
            "private": wanted.address == "private",
            "limits": limits_of(plan.guard) if machine.offer else None,
            "address": machine.address if machine.offer else wanted.login,
        }
    )


def _new(request: Request, offer: Offer) -> Machine:
    wanted = request.plan.machine
    known = {
        "offer": offer,
        "token": secrets.token_hex(16),
        "public_key": public_key(request.private_key),
        "subnet": wanted.subnet if offer.cloud == "aws" else None,
        "image": wanted.image_on(offer.cloud),
    }
    return with_settings(request.blank(offer.cloud).model_copy(update=known), request.plan)


def _image(request: Request, offer: Offer) -> str | None:
    """The stack's own; else the locked one; else the newest, which is then locked."""
    wanted, path, place = request.plan.machine, request.lock_file, f"{offer.cloud}/{offer.region}"
    locked = read_lock(path).machine_images if path else {}
    if known := wanted.image_on(offer.cloud) or locked.get(place):
        return known
    newest = open_cloud(offer.cloud, offer.region).image(offer, wanted)
    if newest and is_strict():
        raise BadInput(f"The lock file has no image for {place}. Run `up` without --locked.")
    if newest and path:
        update_lock(path, machine_images={**locked, place: newest})
    return newest
