"""Sending one launch, so that whenever llamalift is cut off, the record tells what may be billing.

The record is written before anything is prepared, again with the time before the launch is sent,
and again with the id once it is answered. Keep that order.
"""

import secrets
import time

from llamalift.clouds import open_cloud
from llamalift.clouds.protocol import (
    OWNER_TAG,
    STACK_TAG,
    TIME_TAG,
    CloudRefusal,
    LaunchRequest,
    ListedMachine,
    NoCloudAnswer,
)
from llamalift.debug import log_swallowed
from llamalift.errors import BadInput, Cancelled
from llamalift.files import fingerprint, locked
from llamalift.plan.offers import with_disk
from llamalift.plan.plan import Plan
from llamalift.project import records
from llamalift.project.agreement import PermitFiles
from llamalift.project.keys import public_key
from llamalift.project.lockfile import lock_machine_image, read_lock
from llamalift.targets.errors import TakenDown
from llamalift.targets.protocol import Target
from llamalift.targets.rented.accounts import cloud_of
from llamalift.targets.rented.guard import first_boot_script, launch_deadline, launch_idle_seconds
from llamalift.targets.rented.lost_launch import is_tagged_as, launch_turn
from llamalift.targets.rented.stock import PRIVATE_HOST_WARNING
from llamalift.targets.values import AcquireRequest
from llamalift.values.clouds import CLOUDS
from llamalift.values.machine import ContainerImage, Machine, Offer, Volume
from llamalift.values.progress import Progress

_UNKNOWN_IMAGE = ContainerImage(name="unknown")


def launch(
    target: Target, request: AcquireRequest, offer: Offer, volume: Volume | None = None
) -> Machine | None:
    """Rent the offer, and return its machine, which has yet to boot.

    Return None when the launch got no answer, and has proved to have rented nothing.
    """
    project = request.project
    machine = _new_machine(target, request, offer, volume, _choose_container(request, offer))
    cloud = cloud_of(machine)
    if offer.private_host:
        request.warn(PRIVATE_HOST_WARNING)  # for plain Pulumi, since `up` has said it
    request.report(Progress(f"launching {offer}"))
    order = make_launch_request(machine, request.plan, machine.token, _choose_image(request, offer))
    records.save(project, machine, strict=True)
    # The project's stacks share an SSH key, which must be registered only once.
    with locked(project.ensure_state() / "preparing"):
        prepared = cloud.prepare(order)
    known = {
        "account": cloud.account(),
        "prepared": preparation_digest(machine, request.plan),
        # If the stack drops its guard before that is armed, this timer must still be removed.
        "armed": "at the first boot" if order.first_boot or order.deadline else None,
    }
    with launch_turn(offer.cloud):
        sent = _send(request, machine.model_copy(update=known), order, prepared)
    return sent if sent.id else _look_for_launch(target, request, sent)


def _send(
    request: AcquireRequest, machine: Machine, order: LaunchRequest, prepared: str
) -> Machine:
    """Record and send the launch. Return its machine, which has no id if no answer came."""
    project = request.project
    cloud = cloud_of(machine)
    others = () if cloud.info.has_tags else tuple(each.id for each in cloud.billing())
    if request.cancel.is_set():
        raise Cancelled
    sent = machine.model_copy(update={"others": others, "launched_at": time.time()})
    records.save(project, sent, strict=True)
    try:
        if sent.by_front:
            # A `down` ends the permit and then reads the records, so one of the two sees the other.
            PermitFiles(project, request.stack).require_in_force()
        machine_id = cloud.launch(order, prepared)
    except (CloudRefusal, BadInput):
        records.save(project, sent.model_copy(update={"launched_at": 0}))
        raise
    except NoCloudAnswer as error:
        log_swallowed(error)
        request.warn(f"{error} The launch may have taken effect, so llamalift looks for it.")
        return sent
    launched = sent.model_copy(update={"id": machine_id, "others": ()})
    # It bills from now on, so the caller must hear of it. The record of `sent` leads to it too.
    records.try_to_save(project, launched)
    return launched


def record_tagged(
    target: Target, request: AcquireRequest, offers: list[Offer], volume: Volume | None = None
) -> Machine | None:
    """Record and return a machine that bears this stack's tag, looking where the offers are.

    One that is beside the stack's volume is taken to have it.
    """
    places = {(o.cloud, o.region if CLOUDS[o.cloud].regional else None) for o in offers}
    for name, region in places:
        cloud = open_cloud(name, region)
        if not cloud.info.has_tags:
            continue
        for listed in cloud.billing():
            offer = _find_offer(name, listed, offers)
            if not (offer and listed.status.alive):
                continue
            had = volume if volume and volume.region == offer.region else None
            unknown = _UNKNOWN_IMAGE if cloud.info.rents_containers else None
            machine = _new_machine(target, request, with_disk(request.plan, offer), had, unknown)
            if is_tagged_as(listed, machine):
                known = {
                    "id": listed.id,
                    "account": cloud.account(),
                    "launched_at": listed.launched_at or time.time(),
                }
                return records.save(request.project, machine.model_copy(update=known))
    return None


def make_launch_request(
    machine: Machine, plan: Plan, token: str = "", image: str | None = None
) -> LaunchRequest:
    """Return what the cloud needs to launch the machine, or to update one that has an id."""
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
        image=str(machine.container) if machine.container else image,
        cuda=machine.container.cuda if machine.container else None,
        first_boot=first_boot_script(machine),
        deadline=launch_deadline(machine),
        idle_seconds=launch_idle_seconds(machine),
        volume=machine.volume,
        machine_id=machine.id,
    )


def preparation_digest(machine: Machine, plan: Plan) -> str | None:
    """Return a digest of the settings that the cloud can change for a running machine."""
    info = CLOUDS.get(machine.cloud)
    if not (info and info.updates_running_machine):
        return None
    stops_itself = plan.guard.enforcer == "host"
    return fingerprint([plan.machine.allow_ssh_from, plan.server.public_ports, stops_itself])


def _look_for_launch(target: Target, request: AcquireRequest, sent: Machine) -> Machine | None:
    project = request.project
    # The lag counts from now: the call itself may have taken long.
    late = sent.model_copy(update={"lag": sent.lag + time.time() - sent.launched_at})
    records.try_to_save(project, late)
    if found := target.identify(late, request.report, request.cancel):
        return found
    # A `down` may have found the machine first, and stopped it.
    if records.history_of(project, sent).stopping:
        records.forget(project, sent)
        raise TakenDown(sent) from None
    records.save(project, sent.model_copy(update={"launched_at": 0}))
    return None


def _find_offer(cloud: str, listed: ListedMachine, offers: list[Offer]) -> Offer | None:
    if listed.offer:
        return listed.offer
    # A type whose price is known only live is listed with no offer.
    place = (cloud, listed.region, listed.kind)
    return next((each for each in offers if (each.cloud, each.region, each.id) == place), None)


def _new_machine(
    target: Target,
    request: AcquireRequest,
    offer: Offer,
    volume: Volume | None,
    container: ContainerImage | None,
) -> Machine:
    wanted = request.plan.machine
    known = {
        "offer": offer,
        "token": secrets.token_hex(16),
        "public_key": public_key(request.private_key),
        "subnet": wanted.subnet_on(offer.cloud),
        "image": wanted.image_on(offer.cloud),
        "container": container,
        "volume": volume,
        "without_volume": bool(wanted.volume) and volume is None,
    }
    machine = request.new_machine(offer.cloud).model_copy(update=known)
    return target.with_settings(machine, request.plan)


def _choose_container(request: AcquireRequest, offer: Offer) -> ContainerImage | None:
    if not CLOUDS[offer.cloud].rents_containers:
        return None
    # Late, since it brings the routes, which `status` and `down` can spare.
    from llamalift.provision.routes.images import lock_image

    locked = request.intent.locked
    return lock_image(request.plan, offer, request.lock_file, request.warn, locked=locked)


def _choose_image(request: AcquireRequest, offer: Offer) -> str | None:
    """Return the stack's own image; else the locked one; else the newest, which is then locked."""
    wanted = request.plan.machine
    lock_file = request.lock_file
    place = f"{offer.cloud}/{offer.region}"
    images = read_lock(lock_file).machine_images if lock_file else {}
    if known := wanted.image_on(offer.cloud) or images.get(place):
        return known
    newest = open_cloud(offer.cloud, offer.region).image(offer, wanted)
    if newest and request.intent.locked:
        raise BadInput(
            f"The lock file has no image for {place}.", remedy="Run `up` without --locked."
        )
    if newest and lock_file:
        return lock_machine_image(lock_file, place, newest)
    return newest
