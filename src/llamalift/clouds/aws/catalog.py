"""EC2's GPU types, since the API overstates their memory, and prices for when AWS gives none."""

from llamalift.clouds.aws.prices import Prices
from llamalift.values.catalog.gpus import MEMORY_MIB
from llamalift.values.machine import Offer

PRICES_OF = "2026-09-24"
"""Linux on demand in us-east-1. Those of g7e and p6 are of October 2026."""

_CARDS = {
    "g4dn": ("t4", "T4"),
    "g5": ("a10g", "A10G"),
    "g6": ("l4", "L4"),
    "g6e": ("l40s", "L40S"),
    "gr6": ("l4", "L4"),
    "g7": ("rtx-pro-4500", "RTX PRO 4500"),
    "g7e": ("rtx-pro-6000-blackwell", "RTX PRO 6000"),
    "p4d": ("a100-sxm-40gb", "A100 40GB"),
    "p4de": ("a100-sxm-80gb", "A100 80GB"),
    "p5": ("h100-sxm-80gb", "H100"),
    "p5e": ("h200-sxm", "H200"),
    "p5en": ("h200-sxm", "H200"),
    "p6-b200": ("b200", "B200"),
    "p6-b300": ("b300", "B300"),
}
# These hold a part of an L4, which works only with NVIDIA's GRID driver: nominal GB, and MiB.
SLICES = {
    "g6f.large": (3, 2861),
    "g6f.xlarge": (3, 2861),
    "g6f.2xlarge": (6, 5722),
    "g6f.4xlarge": (12, 11444),
    "gr6f.4xlarge": (12, 11444),
}
# GPUs, vCPUs, GiB of RAM, and USD an hour. A type with no price is offered only at a live one.
TYPES: dict[str, tuple[int, int, int, float | None]] = {
    "g4dn.xlarge": (1, 4, 16, 0.526),
    "g4dn.2xlarge": (1, 8, 32, 0.752),
    "g4dn.4xlarge": (1, 16, 64, 1.204),
    "g4dn.8xlarge": (1, 32, 128, 2.176),
    "g4dn.12xlarge": (4, 48, 192, 3.912),
    "g4dn.16xlarge": (1, 64, 256, 4.352),
    "g4dn.metal": (8, 96, 384, 7.824),
    "g5.xlarge": (1, 4, 16, 1.006),
    "g5.2xlarge": (1, 8, 32, 1.212),
    "g5.4xlarge": (1, 16, 64, 1.624),
    "g5.8xlarge": (1, 32, 128, 2.448),
    "g5.12xlarge": (4, 48, 192, 5.672),
    "g5.16xlarge": (1, 64, 256, 4.096),
    "g5.24xlarge": (4, 96, 384, 8.144),
    "g5.48xlarge": (8, 192, 768, 16.288),
    "g6.xlarge": (1, 4, 16, 0.8048),
    "g6.2xlarge": (1, 8, 32, 0.9776),
    "g6.4xlarge": (1, 16, 64, 1.3232),
    "g6.8xlarge": (1, 32, 128, 2.0144),
    "g6.12xlarge": (4, 48, 192, 4.6016),
    "g6.16xlarge": (1, 64, 256, 3.3968),
    "g6.24xlarge": (4, 96, 384, 6.6752),
    "g6.48xlarge": (8, 192, 768, 13.3504),
    "g6e.xlarge": (1, 4, 32, 1.861),
    "g6e.2xlarge": (1, 8, 64, 2.24208),
    "g6e.4xlarge": (1, 16, 128, 3.00424),
    "g6e.8xlarge": (1, 32, 256, 4.52856),
    "g6e.12xlarge": (4, 48, 384, 10.49264),
    "g6e.16xlarge": (1, 64, 512, 7.57719),
    "g6e.24xlarge": (4, 96, 768, 15.06559),
    "g6e.48xlarge": (8, 192, 1536, 30.13118),
    "g7e.2xlarge": (1, 8, 64, 3.36312),
    "g7e.4xlarge": (1, 16, 128, 3.9982),
    "g7e.8xlarge": (1, 32, 256, 5.2682),
    "g7e.12xlarge": (2, 48, 512, 8.2861),
    "g7e.24xlarge": (4, 96, 1024, 16.5722),
    "g7e.48xlarge": (8, 192, 2048, 33.14432),
    "p4d.24xlarge": (8, 96, 1152, 21.957642),
    "p5.4xlarge": (1, 16, 256, 6.88),
    "p5.48xlarge": (8, 192, 2048, 55.04),
    "p4de.24xlarge": (8, 96, 1152, 27.44705),
    "p5en.48xlarge": (8, 192, 2048, 63.296),
    "p6-b200.48xlarge": (8, 192, 2048, 113.9328),
    "gr6.4xlarge": (1, 16, 128, None),
    "gr6.8xlarge": (1, 32, 256, None),
    "g6f.large": (1, 2, 8, None),
    "g6f.xlarge": (1, 4, 16, None),
    "g6f.2xlarge": (1, 8, 32, None),
    "g6f.4xlarge": (1, 16, 64, None),
    "gr6f.4xlarge": (1, 16, 128, None),
    "g7.2xlarge": (1, 8, 32, None),
    "g7.4xlarge": (1, 16, 64, None),
    "g7.8xlarge": (1, 32, 128, None),
    "g7.12xlarge": (2, 48, 192, None),
    "g7.24xlarge": (4, 96, 384, None),
    "g7.48xlarge": (8, 192, 768, None),
    "g7.metal": (8, 192, 768, None),
    "p5e.48xlarge": (8, 192, 2048, None),
    "p6-b300.48xlarge": (8, 192, 4096, None),
}


def list_price(kind: str) -> float | None:
    """Return a type's USD an hour in the table, if it has a price there."""
    return TYPES[kind][3] if kind in TYPES else None


def card(kind: str) -> tuple[str, str, int]:
    """Return the slug, name and MiB of a type's GPU."""
    if kind in SLICES:
        nominal, mib = SLICES[kind]
        return f"l4-vgpu-{nominal}gb", f"{nominal} GB of an L4", mib
    slug, name = _CARDS[kind.partition(".")[0]]
    return slug, name, MEMORY_MIB[slug]


def offer(kind: str, region: str, live: Prices, *, spot: bool) -> Offer | None:
    """Describe a type at its live price, or else the table's. None if it has neither."""
    price = live.usd.get(kind)
    basis = live.basis
    if not price:
        price = list_price(kind)
        basis = f"us-east-1's price of {PRICES_OF}"
        if live.failure:
            basis += f" ({live.failure})"
    if not price or kind not in TYPES:
        return None
    (gpus, cpus, ram, _) = TYPES[kind]
    (slug, name, mib) = card(kind)
    return Offer(
        cloud="aws",
        id=kind,
        gpu=slug,
        gpu_name=f"{name} ({kind}, spot)" if spot else f"{name} ({kind})",
        gpus=gpus,
        gpu_mib=mib,
        price=price,
        price_basis=basis,
        region=region,
        cpus=cpus,
        ram_gb=round(ram * 2**30 / 1e9),
        spot=spot,
    )
