"""Which offer to rent."""

from collections.abc import Sequence

from llamalift.errors import BadInput, LlamaliftError, suggest
from llamalift.plan.memory import needed_mib
from llamalift.plan.plan import Plan
from llamalift.values.gpus import MEMORY_MIB, is_named
from llamalift.values.machine import Offer

# The system, the CUDA toolkit and the build.
_OTHER_DISK_GB = 20


def misfit(plan: Plan, offer: Offer) -> str | None:
    """Why the plan cannot run on the offer, its price aside."""
    wanted = plan.machine
    if offer.cloud != wanted.cloud:
        return f"it is on {offer.cloud}, not {wanted.cloud}"
    if not _is_wanted_gpu(wanted.gpu, offer):
        return f"its GPU is {offer.gpu}, not {wanted.gpu}"
    if offer.gpus != wanted.gpus:
        return f"it has {offer.gpus} GPU(s), not {wanted.gpus}"
    return _too_small(plan, offer)


def rank(plan: Plan, offers: Sequence[Offer]) -> list[Offer]:
    """The offers that will do, cheapest first. Raises when there is none."""
    offers = sorted(offers, key=lambda offer: offer.price)
    limit = plan.machine.max_price
    fitting = [offer for offer in offers if not misfit(plan, offer)]
    if affordable := [offer for offer in fitting if limit is None or offer.price <= limit]:
        return affordable
    if fitting:
        raise LlamaliftError(
            f"The cheapest machine that fits is {fitting[0]}, above max_price (${limit:.2f}). "
            "Raise max_price, or try again later."
        )
    raise _nothing_fits(plan, offers)


def _is_wanted_gpu(name: str, offer: Offer) -> bool:
    return "-mig-" not in offer.gpu if name == "auto" else is_named(offer.gpu, name)


def _too_small(plan: Plan, offer: Offer) -> str | None:
    model, need, have = plan.models[0], needed_mib(plan, offer.gpus), offer.gpus * offer.gpu_mib
    if plan.engine.backend in ("auto", "cuda") and not plan.engine.rpc and need > have:
        return (
            f"{model.alias} at {model.context:,} tokens needs {need / 1024:.1f} GiB, and "
            f"{offer.gpus} x {offer.gpu_name} has {have / 1024:.1f}"
        )
    disk = sum(model.size for model in plan.models) / 1e9 + _OTHER_DISK_GB
    if offer.disk_gb and disk > offer.disk_gb:
        return f"{model.alias} needs {disk:.0f} GB of disk, and the machine has {offer.disk_gb:.0f}"
    return None


def _nothing_fits(plan: Plan, offers: Sequence[Offer]) -> LlamaliftError:
    wanted = plan.machine
    slugs = sorted({*MEMORY_MIB, *(offer.gpu for offer in offers)})
    if wanted.gpu != "auto" and not any(is_named(slug, wanted.gpu) for slug in slugs):
        return BadInput(f"machine.gpu: {wanted.gpu} is not a GPU. {suggest(wanted.gpu, slugs)}")
    roomy = [o for o in offers if _is_wanted_gpu("auto", o) and not _too_small(plan, o)]
    instead = (
        f"What fits: gpu {roomy[0].gpu} with gpus {roomy[0].gpus}, "
        f"at ${roomy[0].price:.2f} an hour."
        if roomy
        else "Nothing else in stock fits either."
    )
    asked = [o for o in offers if _is_wanted_gpu(wanted.gpu, o) and o.gpus == wanted.gpus]
    if not asked:
        name = "GPU" if wanted.gpu == "auto" else wanted.gpu
        return LlamaliftError(
            f"{wanted.cloud} has no machine with {wanted.gpus} x {name} in stock. "
            f"Try again later. {instead}"
        )
    largest = max(asked, key=lambda offer: offer.gpu_mib)
    return BadInput(
        f"{_too_small(plan, largest)}. {instead} A shorter context, kv_type q8_0 or a smaller "
        "quantisation needs less."
    )
