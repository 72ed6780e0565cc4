"""The GPUs we know by name."""

import re

# What nvidia-smi reports as total memory. Where reports differ (ECC on or off), the lower one.
MEMORY_MIB = {
    "t4": 15360,
    "a10": 23028,
    "a10g": 23028,
    "l4": 23034,
    "l40": 46068,
    "l40s": 46068,
    "rtx-4090": 23028,
    "rtx-5090": 32607,
    "rtx-a6000": 46068,
    "rtx-6000-ada": 46068,
    "rtx-pro-6000-blackwell": 97887,
    "a100-pcie-40gb": 40960,
    "a100-sxm-40gb": 40960,
    "a100-pcie-80gb": 81920,
    "a100-sxm-80gb": 81920,
    "h100-pcie-80gb": 81559,
    "h100-sxm-80gb": 81559,
    "h100-nvl": None,
    "h200-sxm": 143771,
    "h200-nvl": 143771,
    "gh200": 97871,
    "b200": 183359,
}
# A "48 GB" card with ECC on reports 46,068 MiB: the worst ratio in the table.
_USABLE_SHARE = 0.937


def memory_mib(slug: str, nominal_gb: float) -> int:
    return MEMORY_MIB.get(slug) or int(nominal_gb * 1024 * _USABLE_SHARE)


def is_named(slug: str, name: str) -> bool:
    """Whether a name as people write it (`RTX A6000`, `a6000`, `h100-pcie`) means this GPU."""
    wanted, offered = _words(name), _words(slug)
    # A MIG slice carries the name of the whole card.
    return wanted <= offered and ("mig" in wanted) == ("mig" in offered)


def _words(name: str) -> set[str]:
    return set(re.findall(r"[a-z0-9]+", name.lower())) - {"nvidia", "geforce"}
