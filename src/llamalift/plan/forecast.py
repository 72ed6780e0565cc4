"""The route, as far as it can be told before there is a host to look at."""

from llamalift.errors import LlamaliftError
from llamalift.plan.backend import choose_backend
from llamalift.plan.plan import Plan
from llamalift.plan.routes import Choice, choose_route
from llamalift.values.facts import Driver, Facts, Gpu
from llamalift.values.gpus import capability
from llamalift.values.machine import Offer

# Taken for a card that we do not know, since every route serves it.
_ORDINARY_CARD = "8.9"
# What each route downloads for CUDA, by its makers' figures, in bytes.
_DOWNLOADS = {"docker": 2.6e9, "wheel": 1.3e9, "minimal": 1.0e9, "full": 3.7e9}


def rented_facts(offer: Offer) -> Facts:
    """No offer names its driver, so this has the newest, which rules out the least."""
    card = Gpu(
        name=offer.gpu_name,
        memory_mib=offer.gpu_mib,
        capability=capability(offer.gpu) or _ORDINARY_CARD,
    )
    return Facts(
        system="ubuntu",
        system_version="22.04",
        distribution="ubuntu2204",
        arch="aarch64" if offer.arm else "x86_64",
        glibc="2.35",
        cores=offer.cpus or 1,
        ram_mib=int((offer.ram_gb or 0) * 1024),
        user="ubuntu",
        root=True,
        systemd=True,
        apt=True,
        docker="closed",
        driver=Driver(gpus=(card,) * offer.gpus, version="610", cuda="13.3"),
    )


def forecast(plan: Plan, offer: Offer) -> Choice:
    facts = rented_facts(offer)
    return choose_route(plan, facts, choose_backend(plan, facts), plan.preferred_install)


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
