"""The GPUs we know by name."""

import re
from collections.abc import Sequence

from llamalift.errors import suggest

# Memory is what nvidia-smi reports as the total. Where reports differ (ECC on or off), the lower.
_CARDS = {
    "v100": (16130, "7.0"),
    "t4": (15360, "7.5"),
    "a10": (23028, "8.6"),
    "a10g": (23028, "8.6"),
    "l4": (23034, "8.9"),
    "l40": (46068, "8.9"),
    "l40s": (46068, "8.9"),
    "rtx-4090": (23028, "8.9"),
    "rtx-5090": (32607, "12.0"),
    "rtx-a6000": (46068, "8.6"),
    "rtx-6000-ada": (46068, "8.9"),
    "rtx-pro-4500": (32623, "12.0"),
    "rtx-pro-6000-blackwell": (97887, "12.0"),
    "a100-pcie-40gb": (40960, "8.0"),
    "a100-sxm-40gb": (40960, "8.0"),
    "a100-pcie-80gb": (81920, "8.0"),
    "a100-sxm-80gb": (81920, "8.0"),
    "h100-pcie-80gb": (81559, "9.0"),
    "h100-sxm-80gb": (81559, "9.0"),
    "h100-nvl": (90191, "9.0"),  # No report was found, so this is the usable share of 94 GB.
    "h200-sxm": (143771, "9.0"),
    "h200-nvl": (143771, "9.0"),
    "gh200": (97871, "9.0"),
    "b200": (183359, "10.0"),
    "b300": (275040, "10.3"),
}
# Lambda's names for three cards, which stack files and launch records may hold.
_ALIASES = {"v100-n": "v100", "b200-1800gib-e": "b200", "h100-sxm5gdr": "h100-sxm-80gb"}
MEMORY_MIB = {slug: mib for slug, (mib, _) in _CARDS.items()}
COMMON = (
    "t4",
    "l4",
    "rtx-5090",
    "rtx-a6000",
    "h100-pcie-80gb",
    "rtx-pro-6000-blackwell",
    "h200-nvl",
    "b200",
)
"""One card of each usual size, smallest first."""
# A "48 GB" card with ECC on reports 46,068 MiB: the worst ratio in the table.
_USABLE_SHARE = 0.937
_FILLER = {"nvidia", "geforce", "tesla", "generation", "edition", "server", "workstation", "hbm3"}


def memory_mib(slug: str, nominal_gb: float) -> int:
    return MEMORY_MIB.get(slug) or int(nominal_gb * 1024 * _USABLE_SHARE)


def capability(slug: str) -> str | None:
    """The compute capability. A slice has that of its card."""
    card = _CARDS.get(re.split("-mig-|-vgpu-", slug)[0])
    return card[1] if card else None


def suggest_gpu(name: str, slugs: Sequence[str]) -> str:
    """People leave the `rtx-` out, and so must the comparison."""
    short = {slug.removeprefix("rtx-"): slug for slug in slugs}
    return suggest(name.replace(" ", "-"), slugs if name.startswith("rtx") else ["auto", *short])


def is_slice(slug: str) -> bool:
    """Whether it is part of a card, by MIG or as a virtual GPU."""
    return bool({"mig", "vgpu"} & _words(slug))


def is_named(slug: str, name: str) -> bool:
    """Whether a name as people write it (`RTX A6000`, `a6000`, `h100-pcie`) means this GPU."""
    slug, name = _ALIASES.get(slug, slug), _ALIASES.get(name, name)
    wanted, offered = _words(name), _words(slug)
    if slug in MEMORY_MIB and not any(word.endswith("gb") for word in offered):
        # `A6000 48GB`: the slug leaves out a size that the card always has.
        sizes = range(MEMORY_MIB[slug] // 1024, int(MEMORY_MIB[slug] / 1024 / _USABLE_SHARE) + 2)
        wanted = wanted - {f"{size}gb" for size in sizes} or wanted
    # A MIG slice carries the name of the whole card.
    return bool(wanted) and wanted <= offered and is_slice(name) == is_slice(slug)


def find(name: str) -> tuple[str, int] | None:
    """The slug and MiB of the smallest card that a name may mean. `24gb` is any of that size."""
    if size := re.fullmatch(r"(?i)(\d{1,4}) ?gi?b?", name.strip()):
        return f"{size[1]}gb", memory_mib("", int(size[1]))
    cards = [(slug, mib) for slug, mib in MEMORY_MIB.items() if is_named(slug, name)]
    return min(cards, key=lambda card: card[1], default=None)


def _words(name: str) -> set[str]:
    name = re.sub(r"(?<=\d) ?gi?b?\b", "gb", name.lower())
    name = re.sub(r"sxm\d", "sxm", name).replace("rtx", "rtx ")
    return set(re.findall(r"[a-z0-9]+", name)) - _FILLER
