"""What to expect of a rented machine, before there is a host to look at."""

from llamalift.plan import cuda
from llamalift.plan.plan import Plan
from llamalift.plan.routes.choice import likely_backend
from llamalift.plan.routes.container import in_container
from llamalift.spec.routes import ROUTE_TABLE
from llamalift.values.catalog.gpus import capability
from llamalift.values.clouds import CLOUDS, container_image_facts, ubuntu_image_facts
from llamalift.values.facts import Facts, Gpu
from llamalift.values.machine import Offer

# Taken for an unknown card, since every route serves it.
_ORDINARY_CARD = "8.9"
_FULL_TOOLKIT_BYTES = 3_700_000_000
# Each of NVIDIA's images, with what the routes that use it download afterwards.
_IN_CONTAINER_BYTES = {"runtime": 2_900_000_000, "devel": 5_200_000_000}
_BASE_IMAGE_BYTES = 100_000_000


def on_offer(plan: Plan, offer: Offer | None) -> Plan:
    """Return the plan as it is taken to be on an offer's machine, which may be a container."""
    return in_container(plan) if offer and CLOUDS[offer.cloud].rents_containers else plan


def rented_facts(offer: Offer) -> Facts:
    """Return the facts that an offer's machine is taken to have."""
    card = Gpu(
        name=offer.gpu_name,
        memory_mib=offer.gpu_mib,
        capability=capability(offer.gpu) or _ORDINARY_CARD,
    )
    offered = {
        "arch": "aarch64" if offer.arm else "x86_64",
        "cores": offer.cpus or 1,
        "ram_mib": int((offer.ram_gb or 0) * 1024),
    }
    image = CLOUDS[offer.cloud].image_facts()
    driver = image.driver.model_copy(update={"gpus": (card,) * offer.gpus})
    facts = image.model_copy(update={**offered, "driver": driver})
    return with_driver(facts, offer.cuda) if offer.cuda else facts


def with_driver(facts: Facts, newest_cuda: str) -> Facts:
    """Return the facts with a driver that runs no newer CUDA than that."""
    driver = cuda.driver_with(newest_cuda).model_copy(update={"gpus": facts.driver.gpus})
    return facts.model_copy(update={"driver": driver})


def ordinary_facts(gpus: int, *, in_job: bool, in_container: bool = False) -> Facts:
    """Return the facts of an Ubuntu machine with cards that every route serves."""
    image = container_image_facts() if in_container else ubuntu_image_facts()
    card = Gpu(name="GPU", memory_mib=None, capability=_ORDINARY_CARD)
    driver = image.driver.model_copy(update={"gpus": (card,) * gpus})
    return image.model_copy(update={"driver": driver, "in_job": in_job})


def engine_bytes(plan: Plan, route: str, offer: Offer | None = None) -> int | None:
    """Return roughly what a rented machine downloads beside the models, if that is known.

    With the offer of a container, that includes its image.
    """
    info = ROUTE_TABLE.get(route)
    if info and offer and on_offer(plan, offer).container and not plan.machine.container_image:
        if info.cuda_image is None:
            return info.cuda_download_bytes
        if likely_backend(plan) == "cuda" and info.cuda_image in _IN_CONTAINER_BYTES:
            return _IN_CONTAINER_BYTES[info.cuda_image]
        own = engine_bytes(plan, route)
        return own + _BASE_IMAGE_BYTES if own else None
    if info is None or not plan.machine.kind.has_offers or likely_backend(plan) != "cuda":
        return None
    if info.compiles and plan.engine.toolkit == "full":
        return _FULL_TOOLKIT_BYTES
    return info.cuda_download_bytes
