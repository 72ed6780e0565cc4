"""A session on a rented machine: the disk that it takes, and its cost with the download."""

import math

from llamalift.plan.plan import Plan
from llamalift.plan.sizing.capacity import disk_bytes
from llamalift.plan.sizing.conversion import conversion_need
from llamalift.values.clouds import CLOUDS
from llamalift.values.machine import Offer
from llamalift.values.progress import duration, size

OTHER_DISK_GB = 20
"""For the system, the CUDA toolkit and the build."""
_SPARE_DISK_GB = 30
_HOURS_A_MONTH = 720
DEFAULT_HOURS = 4
"""The stay that offers are compared over, when the stack has no `guard.max_hours`."""
_USUAL_MBIT = 1000
"""The link of a machine whose cloud names none."""


def size_disk(plan: Plan, *, on_volume: bool = False) -> int:
    """Return the GB of a disk that is made for the plan. The models may lie on a volume instead.

    They count twice, since a changed model is fetched before the old one goes.
    """
    making = conversion_need(plan.parts_made_on_machine).disk_bytes
    models = 0 if on_volume else 2 * disk_bytes(plan.models) + making
    return OTHER_DISK_GB + math.ceil(models / 1e9) + _SPARE_DISK_GB


def disk_surcharge(offer: Offer) -> float:
    """Return the USD an hour that an offer's disk adds to its price, where that is known."""
    return CLOUDS[offer.cloud].disk_price * (offer.disk_gb or 0) / _HOURS_A_MONTH


def model_transfer_bytes(plan: Plan) -> int:
    """Return the bytes of models that reach a new machine. One made there comes as its source."""
    sources = sum(part.source_size - part.size for part in plan.parts_made_on_machine)
    return disk_bytes(plan.models) + sources


def session_price(offer: Offer, hours: float | None) -> float:
    """Return the hourly price at which a usual machine's session would cost what this one's does.

    A session is the download, at the host's link and its price for bytes, and then a stay of
    `hours`. For an offer that tells of neither, this is its own price.
    """
    stay = hours or DEFAULT_HOURS
    own = stay + _download_seconds(offer, offer.link_mbit or _USUAL_MBIT) / 3600
    usual = stay + _download_seconds(offer, _USUAL_MBIT) / 3600
    return offer.price * (own / usual) + offer.download_cost / usual


def describe_download(offer: Offer) -> str | None:
    """Return an offer's link and its price for bytes, and what they come to for the plan."""
    if not offer.link_mbit:
        return None
    text = f"{offer.link_mbit:,.0f} Mbit/s at ${offer.download_price:.3f} a GB"
    if offer.download_gb:
        time = duration(_download_seconds(offer, offer.link_mbit))
        text += f", so {size(int(offer.download_gb * 1e9))} take {time}"
        text += f" and cost ${offer.download_cost:.2f}"
    return text


def _download_seconds(offer: Offer, mbit: float) -> float:
    return offer.download_gb * 8000 / mbit
