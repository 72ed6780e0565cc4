"""What to expect of a rented machine, before there is a host to look at."""

from llamalift.plan.plan import Plan
from llamalift.plan.routes.choice import likely_backend
from llamalift.spec.routes import ROUTE_TABLE
from llamalift.values.catalog.gpus import capability
from llamalift.values.clouds import CLOUDS, ubuntu_image_facts
from llamalift.values.facts import Facts, Gpu
from llamalift.values.machine import Offer

# Taken for an unknown card, since every route serves it.
_ORDINARY_CARD = "8.9"
_FULL_TOOLKIT_BYTES = 3_700_000_000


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
    return image.model_copy(update={**offered, "driver": driver})


def ordinary_facts(gpus: int, *, in_job: bool) -> Facts:
    """Return the facts of an Ubuntu machine with cards that every route serves."""
    image = ubuntu_image_facts()
    card = Gpu(name="GPU", memory_mib=None, capability=_ORDINARY_CARD)
    driver = image.driver.model_copy(update={"gpus": (card,) * gpus})
    return image.model_copy(update={"driver": driver, "in_job": in_job})


def engine_bytes(plan: Plan, route: str) -> int | None:
    """Return roughly what a rented machine downloads beside the models, if that is known."""
    info = ROUTE_TABLE.get(route)
    if info is None or not plan.machine.kind.has_offers or likely_backend(plan) != "cuda":
        return None
    if info.compiles and plan.engine.toolkit == "full":
        return _FULL_TOOLKIT_BYTES
    return info.cuda_download_bytes
