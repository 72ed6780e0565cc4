"""What to ask of Vast's search, and reading the offers that it returns."""

import math
import re
from collections.abc import Sequence

from llamalift.clouds.answers import Row, text_of
from llamalift.clouds.protocol import Needs
from llamalift.spec.sections.machine import MachineSpec
from llamalift.values.catalog.cards import ECC_SHARE
from llamalift.values.catalog.gpus import find_card, is_named, split_size
from llamalift.values.machine import Offer

DEFAULT_DISK_GB = 60
"""What an offer is priced with when no model says how large a disk it needs."""
BID_MARGIN = 1.1
"""A bid is this many times the least that would win, so that a cent more does not outbid it."""
_ROWS = 40
_LARGEST_ROWS = 5
_HOURS_A_MONTH = 720
_DATA_CENTRE = 1
_SOUND_HOST = {
    "rentable": {"eq": True},
    "rented": {"eq": False},
    "external": {"eq": False},
    "gpu_arch": {"eq": "nvidia"},
    "cpu_arch": {"eq": "amd64"},
    "compute_cap": {"gte": 600},
    "direct_port_count": {"gte": 1},
    "reliability2": {"gte": 0.95},
    "inet_down": {"gte": 100},
}
_TIERS = {
    "datacenter": {"verified": {"eq": True}, "datacenter": {"eq": True}},
    "verified": {"verified": {"eq": True}},
    "any": {},
}
# Only the first rows come back, so the order decides which offers are seen at all.
_ORDERS = {
    "price": [["dph_total", "asc"]],
    "speed": [["gpu_mem_bw", "desc"], ["dph_total", "asc"]],
    "value": [["dlperf_per_dphtotal", "desc"]],
    "size": [["gpu_total_ram", "desc"], ["dph_total", "asc"]],
}


def make_query(wanted: MachineSpec, needs: Needs, gpu_names: Sequence[str]) -> Row:
    """Return a search's body. `gpu_names` are Vast's names for cards, if the stack names one."""
    disk_gb = math.ceil(needs.disk_gb or DEFAULT_DISK_GB)
    order = "size" if needs.largest_first else wanted.prefer
    query: Row = {
        **_SOUND_HOST,
        **_TIERS[wanted.tier or "verified"],
        **_gpu_filters(wanted.gpu, gpu_names),
        "disk_space": {"gte": disk_gb},
        # A host's offer has an end, at which its instances are stopped.
        "duration": {"gte": math.ceil(max(24, needs.hours or 0) * 3600)},
        "type": "bid" if wanted.spot else "on-demand",
        "allocated_storage": disk_gb,
        "order": _ORDERS[order],
        "limit": _LARGEST_ROWS if needs.largest_first else _ROWS,
    }
    if wanted.gpus != "auto":
        query["num_gpus"] = {"eq": wanted.gpus}
    if needs.gpu_mib:
        query["gpu_total_ram"] = {"gte": needs.gpu_mib}
    if needs.ram_mib:
        query["cpu_ram"] = {"gte": needs.ram_mib}
    if needs.cuda:
        query["cuda_max_good"] = {"gte": float(".".join(needs.cuda.split(".")[:2]))}
    if hosts := sorted(int(host) for host in needs.avoided_hosts if host.isdecimal()):
        query["machine_id"] = {"notin": hosts}
    # In a list of clouds, the other regions are those of other clouds.
    if countries := [region.upper() for region in wanted.region if len(region) == 2]:
        query["geolocation"] = {"in": countries}
    # The cheapest come first anyway, and one above the limit is worth naming.
    if wanted.max_price and order != "price":
        query["dph_total"] = {"lte": wanted.max_price}
    return query


def read_offer(row: Row, wanted: MachineSpec, disk_gb: int) -> list[Offer]:
    """Return a search's row as an offer, or nothing if it is not what was asked for."""
    is_verified = row.get("verification", "verified") == "verified"
    if not (row["dph_total"] > 0 and row["num_gpus"] > 0 and (is_verified or wanted.tier == "any")):
        return []
    offer = describe_machine(row, text_of(row, "id"), disk_gb)
    if wanted.tier == "datacenter":
        offer = offer.model_copy(update={"private_host": False})
    disk = disk_price(row, disk_gb)
    if not wanted.spot:
        # An instance's `dph_total` always holds its whole disk, and an offer's may not.
        price = max(offer.price, (row.get("dph_base") or 0) + disk)
        return [offer.model_copy(update={"price": price})]
    room = (wanted.max_price or math.inf) - disk
    bid = max(row["min_bid"], math.floor(min(BID_MARGIN * row["min_bid"], room) * 1e4) / 1e4)
    return [offer.model_copy(update={"spot": True, "bid": bid, "price": bid + disk})]


def describe_machine(row: Row, offer_id: str, disk_gb: float) -> Offer:
    """Read the fields that an offer and an instance have in common."""
    name = text_of(row, "gpu_name").strip()
    cores = row.get("cpu_cores_effective")
    # `cpu_ram` may be the whole host's, so only the share that the cores have is counted on.
    share = min(1, cores / row["cpu_cores"]) if cores and row.get("cpu_cores") else 1
    cuda = row.get("cuda_max_good")
    return Offer(
        cloud="vast",
        id=offer_id,
        gpu=_slug(name, row["gpu_ram"]),
        gpu_name=name,
        gpus=row["num_gpus"],
        gpu_mib=int(row["gpu_ram"]),
        price=row["dph_total"],
        region=read_country(row),
        cpus=max(1, int(cores)) if cores else None,
        ram_gb=round(row["cpu_ram"] * share / 1000) if row.get("cpu_ram") else None,
        disk_gb=disk_gb,
        spot=bool(row.get("is_bid")),
        architecture="x86_64",
        cuda=str(float(cuda)) if cuda else None,
        host_id=text_of(row, "machine_id"),
        private_host=row.get("hosting_type") != _DATA_CENTRE,
        link_mbit=row.get("inet_down") or None,
        download_price=row.get("inet_down_cost") or 0,
    )


def read_country(row: Row) -> str:
    """Return the country's code from a place such as `Washington, US`."""
    return (row.get("geolocation") or "").rpartition(",")[2].strip().lower() or "unknown"


def disk_price(row: Row, disk_gb: float) -> float:
    """Return the USD an hour of a disk on the row's host."""
    return float(row["storage_cost"]) * disk_gb / _HOURS_A_MONTH


def _slug(name: str, mib: float) -> str:
    """Name a card. Vast has one name for all sizes of a card, and for cards with memory added."""
    sized = f"{name} {round(mib / 1024)}gb"
    return find_card(sized) or re.sub(r"[^a-z0-9]+", "-", sized.lower())


def _gpu_filters(gpu: str, names: Sequence[str]) -> Row:
    """Return the filters for `machine.gpu`. A name that Vast lacks is left for the planner."""
    if gpu == "auto":
        return {}
    model, size = split_size(gpu)
    filters: Row = {}
    if matching := [name for name in names if is_named(find_card(name) or name, model)]:
        filters["gpu_name"] = {"in": sorted(matching)}
    if size:
        filters["gpu_ram"] = {"gte": int(size * 1000 * ECC_SHARE), "lte": (size + 1) * 1024}
    return filters
