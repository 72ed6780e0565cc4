"""The route, as far as it can be told before there is a host to look at."""

from collections.abc import Mapping

from llamalift.errors import LlamaliftError
from llamalift.plan.backend import choose_backend
from llamalift.plan.plan import Plan
from llamalift.plan.routes.choice import Choice, choose_route
from llamalift.plan.routes.docker import needs_new_driver
from llamalift.spec.sections.engine import Route
from llamalift.values.facts import Driver, Facts, Gpu
from llamalift.values.gpus import capability
from llamalift.values.machine import Offer

# Taken for a card that we do not know, since every route serves it.
_ORDINARY_CARD = "8.9"
# What each route downloads for CUDA, by its makers' figures, in bytes.
_DOWNLOADS = {"prebuilt": 0.35e9, "docker": 2.6e9, "wheel": 1.3e9, "minimal": 1.0e9, "full": 3.7e9}


def rented_facts(offer: Offer) -> Facts:
    """No offer names its driver, so this has the newest, which rules out the least."""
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
    ordinary = ordinary_facts()
    driver = ordinary.driver.model_copy(update={"gpus": (card,) * offer.gpus})
    return ordinary.model_copy(update={**offered, "driver": driver})


def ordinary_facts() -> Facts:
    """Return what a rented machine is taken to be, apart from its size and its cards."""
    return Facts(
        system="ubuntu",
        system_version="22.04",
        distribution="ubuntu2204",
        arch="x86_64",
        glibc="2.35",
        cores=1,
        ram_mib=0,
        user="ubuntu",
        root=True,
        systemd=True,
        apt=True,
        docker="closed",
        driver=Driver(version="610", cuda="13.3"),
    )


def forecast(plan: Plan, offer: Offer, failed: Mapping[Route, str] | None = None) -> Choice:
    facts = rented_facts(offer)
    return choose_route(plan, facts, choose_backend(plan, facts), plan.preferred_install, failed)


def engine_bytes(plan: Plan, route: str) -> int | None:
    """Roughly what a rented machine downloads beside the models, where we know it."""
    engine = plan.engine
    on_cuda = plan.machine.rented and engine.backend in ("auto", "cuda") and not engine.rpc
    known = _DOWNLOADS.get(engine.toolkit if route == "source" else route)
    return int(known) if known and on_cuda else None


def route_obstacle(plan: Plan, offer: Offer) -> str | None:
    """Why no driver would let the stack's route serve this offer."""
    try:
        forecast(plan, offer)
    except LlamaliftError as error:
        return str(error).rstrip(".")
    return None


def driver_risk(plan: Plan, offer: Offer) -> str | None:
    """Return a warning if a driver that clouds still install would end the stack's only route."""
    if plan.engine.install != "docker" or not needs_new_driver(rented_facts(offer)):
        return None
    return (
        f"On the {offer.gpu_name}, install: docker needs driver 570 or newer, and no offer names "
        "its driver. With install: auto, an older one only changes the route."
    )
