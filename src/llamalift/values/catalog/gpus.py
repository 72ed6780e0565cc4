"""Which card a name means, as nvidia-smi, clouds and people write it."""

import re
from collections.abc import Sequence
from functools import cache

from llamalift.errors import nearest_word
from llamalift.values.catalog.cards import CARDS, ECC_SHARE, OTHER_WORDS, USUAL

MEMORY_MIB = {slug: card.mib for slug, card in CARDS.items()}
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
# Lambda's names for three cards, which stack files and launch records may hold.
_ALIASES = {"v100-n": "v100", "b200-1800gib-e": "b200", "h100-sxm5gdr": "h100-sxm-80gb"}
_SPELLINGS = (
    (r"[_\u00ae\u2122]|\((r|tm|radv \w+)\)", " "),
    (r"(?<=\d)( ?gi?b?|q)\b", "gb"),
    (r"\bhbm\d?e?\b|\bgddr\dx?\b|\bnvl\d+\b", " "),
    (r"\bpci[ -]e\b", "pcie"),
    (r"\bsxm\d\b", "sxm"),
    (r"(rtx|gtx|\brx)(?=\w)", r"\1 "),
    (r"\b(pro|titan)(?=\d|rtx|xp?\b|v\b)", r"\1 "),
    (r"\bmi[ -](?=\d)", "mi"),
    (r"(?<=\d\d\d)(ti|ada|super|xtx?|gre|nvl|sxm|pcie)(super|\d)?\b", r" \1 \2"),
    (r"\b(sxm) \d\b", r"\1"),
    (r"\b([2-5]0[6-8]0) ?s\b", r"\1 super"),
    (r"\b([45]090|6000)d\b", r"\1 d"),
    (r"\bq[ -]rtx", "quadro rtx"),
    (r"\ba(\d{4})[ -]ada\b", r"\1 ada"),
    (r"\b(mobile|notebook)\b", "laptop"),
    (r"\b(with )?max-?q( design)?\b", " "),
)
_FILLER = {
    *("nvidia", "geforce", "tesla", "generation", "edition", "server", "workstation", "desktop"),
    *("gpu", "graphics", "tensor", "core", "superchip", "founders", "fe", "oc", "lhr", "oem"),
    *("sff", "fhhl", "dgxs", "nvlink", "hgx", "oam", "vf", "vws", "ls"),
}
_SERIES = {"rtx", "gtx", "rx", "quadro", "radeon", "ai", "jetson"}
_FORMS = {"sxm", "pcie", "nvl"}
# A name without one of these words never means a card with it.
_OTHER_CARD = {"ti", "super", "d", "v2", "laptop"}
_VARIANTS = {*_OTHER_CARD, "xt", "xtx", "gre", "pro"}
_GENERATIONS = {
    "7.0": "volta",
    "7.5": "turing",
    **dict.fromkeys(("6.0", "6.1"), "pascal"),
    **dict.fromkeys(("8.0", "8.6"), "ampere"),
    "8.9": "ada lovelace",
    "9.0": "hopper",
    **dict.fromkeys(("10.0", "12.0", "12.1"), "blackwell"),
    "10.3": "blackwell ultra",
}
_AMD = "amd radeon instinct"
_GENERAL = {*_SERIES, *_FORMS, *_VARIANTS, *" ".join([*_GENERATIONS.values(), _AMD]).split()}
_GB = re.compile(r"([1-9]\d{0,3})gb")


def memory_mib(slug: str, nominal_gb: float) -> int:
    """Return the memory of a cloud's card. Its word on the size counts where the card is new."""
    if known := find_card(f"{slug} {nominal_gb:g}gb"):
        return MEMORY_MIB[known]
    return USUAL[slug].mib if slug in USUAL else int(nominal_gb * 1024 * ECC_SHARE)


def capability(slug: str) -> str | None:
    """Return the compute capability of an NVIDIA card. A slice has that of its card."""
    known = find_card(re.split("-mig-|-vgpu-", slug)[0])
    return CARDS[known].capability if known else None


def is_amd(slug: str) -> bool:
    """Return whether a cloud's card is AMD's."""
    known = find_card(slug)
    if known:
        return not CARDS[known].capability
    return bool(_words(slug) & {"amd", "radeon"})


def suggest_gpu(name: str, slugs: Sequence[str]) -> str:
    """Return a sentence that offers the nearest name, or else some usual ones."""
    if near := nearest_gpu(name, slugs):
        return f"Did you mean {near}?"
    return f"Usual ones are {', '.join(COMMON)}."


def nearest_gpu(name: str, slugs: Sequence[str]) -> str | None:
    """Return what a name that means no card may be a slip for."""
    if re.fullmatch(r"[1-9]\d?|1\d\d", name):
        return f"{name}gb"
    counted = re.fullmatch(r"(\d{1,2}) ?[x*\u00d7] ?(.+)", name)
    if counted and find_gpu(counted[2]):
        return f"gpu {counted[2]} with gpus {counted[1]}"
    # People leave out the `rtx-`, the form and the size, and so must the comparison.
    short = ["auto", *(slug.removeprefix("rtx-") for slug in slugs)]
    short += [re.split("-pcie|-sxm|-nvl", slug)[0] for slug in short]
    return nearest_word(name.replace(" ", "-"), slugs if name.startswith("rtx") else short)


def is_slice(slug: str) -> bool:
    """Return whether it is part of a card, by MIG or as a virtual GPU."""
    return bool({"mig", "vgpu"} & _words(slug))


def is_named(slug: str, name: str) -> bool:
    """Return whether a name (`RTX A6000`, `a6000`, `h100-pcie`) may mean a cloud's card."""
    slug = _ALIASES.get(slug, slug)
    name = _ALIASES.get(name, name)
    wanted = _words(name)
    # A MIG slice carries the name of the whole card.
    if not wanted or is_slice(name) != is_slice(slug):
        return False
    known = find_card(slug)
    return wanted <= _words(slug) or bool(known and _describes(wanted, known))


def split_size(name: str) -> tuple[str, int | None]:
    """Return a name without its size, and that size in GB. A slice's is the last of several."""
    words = _ordered_words(name)
    sizes = [int(size[1]) for size in map(_GB.fullmatch, words) if size]
    rest = " ".join(word for word in words if not _GB.fullmatch(word))
    return rest, sizes[-1] if sizes else None


def has_size(mib: int, gb: int) -> bool:
    """Return whether a card of so many MiB may be sold as one of so many GB."""
    return f"{gb}gb" in _sizes(mib)


@cache
def find_card(name: str) -> str | None:
    """Return the slug of the card in the table that a name means.

    Of several, it is the plain one (an RX 9070 is no 9070 XT), and then the smallest.
    """
    if name in CARDS:
        return name
    wanted = _words(_ALIASES.get(name, name))
    if usual := [slug for slug in USUAL if wanted and _describes(wanted, slug)]:
        return min(usual, key=MEMORY_MIB.__getitem__)
    if not _names_a_model(wanted):
        return None
    cards = [slug for slug in CARDS if _describes(wanted, slug)]
    cards = [slug for slug in cards if not (_words(slug) - wanted) & _OTHER_CARD]
    return min(cards, key=lambda slug: (_unsaid(wanted, slug), MEMORY_MIB[slug]), default=None)


def find_gpu(name: str) -> tuple[str, int] | None:
    """Return the slug and MiB of the card that a name means.

    A size (`24gb`, `24564 MiB`) stands for any card, and makes the name of an unknown one usable.
    """
    name = name.strip()
    if size := re.fullmatch(r"(?i)(\d{1,4}) ?gi?b?", name):
        return f"{size[1]}gb", int(int(size[1]) * 1024 * ECC_SHARE)
    if known := find_card(name):
        return known, MEMORY_MIB[known]
    # `2 x 3090 24GB` must not pass for one card.
    if re.match(r"(?i)\d{1,2} ?[x*\u00d7]", name):
        return None
    if exact := re.fullmatch(r"(?i)(.*?)\b([1-9]\d{2,6}) ?mi?b", name):
        return "-".join([*_ordered_words(exact[1]), f"{exact[2]}mib"]), int(exact[2])
    model, gb = split_size(name)
    # A card of the table in a size that it never had is a slip.
    if gb is None or find_card(model):
        return None
    return "-".join(_ordered_words(name)), int(gb * 1024 * ECC_SHARE)


def _describes(wanted: frozenset[str], slug: str) -> bool:
    """Return whether each word of a name is true of a card in the table."""
    own = _words(slug)
    if wanted <= own:
        return True
    rest = wanted - _sizes(MEMORY_MIB[slug]) - {f"{CARDS[slug].nominal_gb}gb"}
    if _names_a_model(rest):
        return rest <= own | _implied(slug)
    return bool(rest) and rest <= own and not any(map(_GB.fullmatch, own))


@cache
def _implied(slug: str) -> frozenset[str]:
    """Return the words that are true of a card, and that its slug leaves out."""
    compute = CARDS[slug].capability
    family = _GENERATIONS.get(compute, "") if compute else _AMD
    # A slug names the form only where a card comes in several.
    forms = set() if _words(slug) & _FORMS else _FORMS
    return frozenset({*family.split(), *OTHER_WORDS.get(slug, "").split(), *forms})


def _names_a_model(words: frozenset[str]) -> bool:
    return any(len(word) > 1 and not _GB.fullmatch(word) for word in words - _GENERAL)


def _unsaid(wanted: frozenset[str], slug: str) -> int:
    """Return how many words that set a card apart from a plainer one are not in a name."""
    words = _words(slug)
    return 0 if words & _FORMS else len(words - wanted - _SERIES)


def _sizes(mib: int) -> set[str]:
    """Return the sizes that a card of so many MiB may be sold as."""
    return {f"{gb}gb" for gb in range(mib // 1024, int(mib / 1024 / ECC_SHARE) + 2)}


@cache
def _words(name: str) -> frozenset[str]:
    return frozenset(_ordered_words(name))


def _ordered_words(name: str) -> list[str]:
    name = name.lower()
    for written, meant in _SPELLINGS:
        name = re.sub(written, meant, name)
    return [word for word in re.findall(r"[a-z0-9]+", name) if word not in _FILLER]
