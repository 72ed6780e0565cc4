"""What `machine.volume` means for a server's next machine: where it may be, and what is made."""

from collections.abc import Callable
from dataclasses import dataclass

from llamalift.clouds import open_cloud
from llamalift.debug import log_swallowed
from llamalift.errors import BadInput
from llamalift.plan.offers import NoStock
from llamalift.plan.plan import Plan
from llamalift.plan.sizing.volume import least_volume_gb, new_volume_gb
from llamalift.project.agreement import approved_launch
from llamalift.project.project import Project
from llamalift.targets.values import Warn
from llamalift.targets.volumes.finding import clouds_with_volumes, find_volumes
from llamalift.targets.volumes.names import is_of_server
from llamalift.values.intent import SWITCH_VARIABLES, Intent
from llamalift.values.machine import Machine, Offer, Volume

Rank = Callable[[Plan, Warn | None], list[Offer]]
"""Returns a plan's offers, the best first, or raises."""

GO_WITHOUT = (
    "`llamalift up --without-volume` rents without it, and downloads the models again "
    f"({SWITCH_VARIABLES['without_volume']}=1 for plain Pulumi)."
)


class NoStockBeside(NoStock):
    """Nothing that will do can be rented beside the stack's volume."""

    def __init__(self, volume: Volume, elsewhere: Offer | None = None) -> None:
        message = f"No machine that will do is in stock beside the volume {volume}."
        if elsewhere:
            message += f" Elsewhere there is {elsewhere}."
        super().__init__(message, remedy=f"`llamalift up --wait` waits for one. {GO_WITHOUT}")
        self.elsewhere = elsewhere


@dataclass(frozen=True)
class VolumeChoice:
    """The volume of a server's next machine: one that exists, one to be made, or none."""

    plan: Plan
    existing: Volume | None = None
    new_gb: int | None = None
    """The size of the one to be made."""
    notes: tuple[str, ...] = ()
    """What the user should know before they agree."""

    def list_offers(self, rank: Rank, warn: Warn | None = None) -> list[Offer]:
        """Return the offers that can have the volume, or with none chosen, all that will do."""
        if warn:
            for note in self.notes:
                warn(note)
        if self.existing:
            return self._list_beside(self.existing, rank, warn)
        if not self.new_gb:
            return rank(without_volume(self.plan), warn)
        plan = _narrowed(self.plan, clouds_with_volumes(self.plan.machine))
        if offers := [offer for offer in rank(plan, warn) if self.quote(offer)]:
            return offers
        raise NoStock(
            "The machines that will do are all in places that have no volumes.",
            remedy=f"`llamalift up --wait` waits for another. {GO_WITHOUT}",
        )

    def quote(self, offer: Offer) -> Volume | None:
        """Return the volume that would be made beside an offer. It has no id or name yet."""
        if not self.new_gb:
            return None
        price = open_cloud(offer.cloud, offer.region).quote_volume(offer, self.new_gb)
        if price is None:
            return None
        place = {"cloud": offer.cloud, "region": offer.region}
        return Volume(id="", name="", size_gb=self.new_gb, price=price, **place)

    def _list_beside(self, volume: Volume, rank: Rank, warn: Warn | None) -> list[Offer]:
        try:
            return rank(_narrowed(self.plan, (volume.cloud,), volume.region), warn)
        except (NoStock, BadInput) as error:
            log_swallowed(error)
            failure = error
        # Only the stock of all places tells whether the volume is the cause.
        try:
            elsewhere = rank(without_volume(self.plan), None)[0]
        except (NoStock, BadInput) as error:
            if not isinstance(failure, NoStock):
                raise failure from None
            nowhere = NoStockBeside(volume)
            nowhere.note(f"Nor is there one elsewhere. {error.message}")
            raise nowhere from None
        raise NoStockBeside(volume, elsewhere)


def choose_volume(
    project: Project, stack: str, server: str, plan: Plan, intent: Intent
) -> VolumeChoice:
    """Return the volume for a server's next machine. One that cannot serve is refused."""
    wanted = plan.machine
    approved = approved_launch(project, stack, server, intent.agreement)
    if not wanted.volume or intent.without_volume or (approved and approved.without_volume):
        return VolumeChoice(plan)
    found = find_volumes(project, stack, wanted)
    if own := [volume for volume in found.own if is_of_server(volume, server)]:
        _require_within_reach(own[0], plan, stack)
        return VolumeChoice(plan, existing=own[0], notes=tuple(check_size(own[0], plan, stack)))
    if intent.lease and intent.lease.stack == stack:
        note = (
            "A `with` block makes no volume, which would bill after it has ended. It uses one "
            f"that `llamalift up -s {stack}` has made."
        )
        return VolumeChoice(plan, notes=(note,))
    notes = [
        f"warning: another project's stack of this name has the volume {volume}. If that was an "
        "earlier clone of this one, delete it in the cloud's console."
        for volume in found.namesakes
    ]
    if others := [name for name in wanted.clouds if name not in clouds_with_volumes(wanted)]:
        notes.append(f"Left out, for having no volumes: {', '.join(others)}.")
    return VolumeChoice(plan, new_gb=new_volume_gb(plan), notes=tuple(notes))


def check_attached(project: Project, machine: Machine, plan: Plan) -> list[str]:
    """Do what `check_size` does for the volume of a machine that stays, if it has one."""
    volume = machine.volume
    if volume is None:
        return []
    needed = max(least_volume_gb(plan), plan.machine.volume_gb or 0)
    if volume.size_gb and volume.size_gb < needed:
        # It may have been enlarged since the launch.
        listed = find_volumes(project, machine.stack, plan.machine).own
        volume = next((each for each in listed if each.id == volume.id), volume)
    return check_size(volume, plan, machine.stack)


def check_size(volume: Volume, plan: Plan, stack: str) -> list[str]:
    """Refuse a volume that has become too small. Return a note if its size is not as written."""
    if volume.size_gb is None:
        return []
    remedy = (
        f"Enlarge it in the cloud's console, or run `llamalift down -s {stack} --purge`, after "
        "which `up` makes another."
    )
    if volume.size_gb < (least := least_volume_gb(plan)):
        raise BadInput(
            f"The volume {volume} is too small: the models and the engine take {least} GB.",
            remedy=remedy,
        )
    if volume.size_gb < (plan.machine.volume_gb or 0):
        return [f"The volume keeps the {volume.size_gb} GB it was made with. {remedy}"]
    return []


def describe_new(volume: Volume) -> str:
    """Describe a volume that is yet to be made, with its price and what that rests on."""
    basis = open_cloud(volume.cloud).volume_price_basis
    text = f"a volume of {volume.size_gb} GB for ${volume.price:.2f} a month"
    return f"{text} ({basis})" if basis else text


def without_volume(plan: Plan) -> Plan:
    """Return the plan for a machine whose own disk holds the models."""
    return with_machine_keys(plan, volume=False) if plan.machine.volume else plan


def with_machine_keys(plan: Plan, **keys: object) -> Plan:
    """Return the plan with those keys of `machine` changed."""
    return plan.model_copy(update={"machine": plan.machine.model_copy(update=keys)})


def _narrowed(plan: Plan, clouds: tuple[str, ...], region: str | None = None) -> Plan:
    """Return the plan as if it named only those clouds and that region."""
    wanted = plan.machine
    return with_machine_keys(
        plan,
        cloud=clouds if len(clouds) > 1 else clouds[0],
        region=(region,) if region else wanted.region,
        tier=None if wanted.tier == "any" else wanted.tier,  # a private host reaches no volume
    )


def _require_within_reach(volume: Volume, plan: Plan, stack: str) -> None:
    wanted = plan.machine
    if volume.cloud in wanted.clouds and wanted.allows_region(volume.region):
        return
    raise BadInput(
        f"The stack's cloud or region rules out a machine beside its volume {volume}.",
        remedy=f"Undo that change; or run `llamalift down -s {stack} --purge`, after which `up` "
        f"makes another. {GO_WITHOUT}",
    )
