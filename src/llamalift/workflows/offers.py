"""`offers`: what the clouds have now, and how a model fits it. It needs no project."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

from llamalift.clouds import open_cloud
from llamalift.clouds.protocol import Needs
from llamalift.debug import log_swallowed, redact
from llamalift.errors import BadInput, LlamaliftError
from llamalift.plan.offers import (
    describe_unlisted_regions,
    is_wanted,
    offer_capacity,
    require_gpu_name,
    sort_offers,
    why_unusable,
    with_disk,
)
from llamalift.plan.plan import Plan
from llamalift.plan.routes.versions import PINNED_SOURCE
from llamalift.plan.sizing.capacity import shortage
from llamalift.plan.sizing.conversion import conversion_shortage
from llamalift.plan.sizing.fitting import longest_context
from llamalift.provision.routes.forecast import route_obstacle
from llamalift.spec.fields import words
from llamalift.spec.sections.engine import EngineSpec
from llamalift.spec.sections.machine import MachineSpec
from llamalift.spec.sections.server import ServerSpec
from llamalift.spec.stack import Mirrors, Timeouts
from llamalift.targets.rented.stock import needs_of, search_cloud, with_download
from llamalift.values.catalog.gpus import is_slice
from llamalift.values.clouds import CLOUDS, kind_of
from llamalift.values.console import Console
from llamalift.values.facts import Capacity
from llamalift.values.machine import Offer
from llamalift.workflows.fit import FitRequest, flag_of, naming_flags, parse_flags, size_model


@dataclass(frozen=True)
class OffersRequest:
    """The keys of a stack file's `machine` and of its model. Both may be empty."""

    machine_keys: dict[str, str]
    model_keys: dict[str, str]
    base: Path
    """Where paths start."""


@dataclass(frozen=True)
class ListedOffer:
    """An offer, and how the model fits it, if there is a model."""

    offer: Offer
    why_not: str | None = None
    """Why the model cannot run on it."""
    longest_context: int | None = None
    """0 if the model cannot run on it at any."""
    lacks: str | None = None
    """`why_not` in a word or two."""

    @property
    def in_stock(self) -> bool | None:
        """True, or None where the cloud tells only at the launch."""
        return True if CLOUDS[self.offer.cloud].tells_stock else None


@dataclass(frozen=True)
class OffersResult:
    """What `offers` found."""

    offers: list[ListedOffer]
    """Those that the model fits come first, and each kind in the order of `prefer`."""
    plan: Plan | None
    """Of a stack with that model and no other settings."""
    left_out: dict[str, str]
    """Why a cloud's offers are missing, by its name."""
    unnamed_slices: list[str]
    """The listed GPUs that are part of a card, and that `up` rents only if `gpu` names them."""
    region_doubt: str | None
    """What is to be said of a region that was asked for, and that no cloud lists."""
    cuda: str | None = None
    """The CUDA that the clouds of containers were asked for, if any of them answered."""


def list_offers(request: OffersRequest, console: Console) -> OffersResult:
    """Ask the clouds side by side. One that cannot be asked is an error only if all are."""
    wanted = _parse_machine(request.machine_keys)
    plan = _plan_model(request, wanted, console)
    with console.working():
        console.status("offers: checking")
        needs = needs_of(plan) if plan else Needs()
        stock, left_out = _ask_clouds(wanted, needs)
    with naming_flags():
        require_gpu_name(wanted.gpu, stock)
    shown = [with_download(plan, o) if plan else o for o in stock if _is_shown(wanted, o)]
    offers = sort_offers(shown, wanted.prefer)
    listed = [_judge_fit(plan, offer) if plan else ListedOffer(offer) for offer in offers]
    slices = {offer.gpu for offer in offers if is_slice(offer.gpu) and wanted.gpu == "auto"}
    answered = [row for row in wanted.cloud_rows if row.name not in left_out]
    return OffersResult(
        offers=sorted(listed, key=lambda each: bool(each.why_not)),
        plan=plan,
        left_out=left_out,
        unnamed_slices=sorted(slices),
        region_doubt=describe_unlisted_regions(wanted, stock),
        cuda=needs.cuda if any(row.rents_containers for row in answered) else None,
    )


def _parse_machine(keys: dict[str, str]) -> MachineSpec:
    for name in words(keys.get("cloud", ())):
        if not kind_of(name.lower()).has_offers:
            raise BadInput(
                f"--cloud: nothing is rented on {name}, so it has no offers.",
                remedy=f"Name one of {', '.join(CLOUDS)}, or size a model with `llamalift fit`.",
            )
    return parse_flags(MachineSpec, {"cloud": tuple(CLOUDS), "gpus": "auto", **keys})


def _plan_model(request: OffersRequest, wanted: MachineSpec, console: Console) -> Plan | None:
    keys = request.model_keys
    if not keys:
        return None
    if "source" not in keys:
        flag = flag_of(next(iter(keys)))
        raise BadInput(f"{flag} sizes a model.", remedy="Name one: `llamalift offers MODEL`.")
    model = size_model(FitRequest(keys, request.base, wanted.gpu, wanted.gpu_count), console)
    return Plan(
        machine=wanted,
        engine=EngineSpec(),
        source=PINNED_SOURCE,
        models=(model,),
        server=ServerSpec(),
        mirrors=Mirrors(),
        timeouts=Timeouts(),
    )


def _ask_clouds(wanted: MachineSpec, needs: Needs) -> tuple[list[Offer], dict[str, str]]:
    """Return the offers of the clouds that answer, and why each of the others did not."""
    with ThreadPoolExecutor(len(wanted.clouds)) as pool:
        answers = {name: pool.submit(_ask_cloud, name, wanted, needs) for name in wanted.clouds}
    stock: list[Offer] = []
    left_out = {}
    for name, answer in answers.items():
        try:
            stock += answer.result()
        except LlamaliftError as error:
            log_swallowed(error)
            # A cloud's refusal may quote the key.
            left_out[name] = redact(str(error))
    if len(left_out) == len(answers):
        failure = LlamaliftError("No cloud's offers can be listed.")
        for name, reason in left_out.items():
            failure.note(f"{name}: {reason}")
        raise failure
    return stock, left_out


def _ask_cloud(name: str, wanted: MachineSpec, needs: Needs) -> list[Offer]:
    cloud = open_cloud(name)
    if not (cloud.info.has_public_offers or cloud.has_key()):
        raise BadInput("It has no credentials.", remedy=cloud.info.how_to_get_access)
    return search_cloud(cloud, wanted, needs)


def _is_shown(wanted: MachineSpec, offer: Offer) -> bool:
    if wanted.max_price is not None and offer.price > wanted.max_price:
        return False
    if wanted.gpu == "auto":
        # A slice of a card is listed too, though `gpu: auto` would never rent it.
        wanted = wanted.model_copy(update={"gpu": offer.gpu})
    return is_wanted(wanted, offer)


def _judge_fit(plan: Plan, offer: Offer) -> ListedOffer:
    offer = with_disk(plan, offer)
    if reason := why_unusable(plan, offer, lambda each: route_obstacle(plan, each)):
        return ListedOffer(offer, reason, 0, "support")
    capacity = offer_capacity(offer, plan.engine, plan.machine)
    longest = longest_context(plan.models, capacity)
    if longest and (reason := conversion_shortage(plan, capacity)):
        return ListedOffer(offer, reason, 0, "room to convert")
    if reason := shortage(plan.models, capacity):
        return ListedOffer(offer, reason, longest, _name_lack(plan, capacity))
    return ListedOffer(offer, None, longest)


def _name_lack(plan: Plan, capacity: Capacity) -> str:
    """Return what a machine that is too small has too little of."""
    if shortage(plan.models, Capacity(name=capacity.name, gpu_mib=capacity.gpu_mib)):
        return "GPU memory"
    if shortage(plan.models, capacity.model_copy(update={"disk_bytes": None})):
        return "RAM"
    return "disk"
