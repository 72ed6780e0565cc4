"""What RunPod has in stock. One call covers one tier and one number of GPUs."""

import re
from functools import partial

from llamalift.clouds.answers import Row, as_rows, read_offers, reading, text_of
from llamalift.clouds.runpod.api import NAME, RunPodApi
from llamalift.spec.sections.machine import MachineSpec
from llamalift.values.catalog.gpus import find_card, memory_mib
from llamalift.values.machine import Offer

ANYWHERE = "anywhere"
"""The region of stock for which no data centre is named, as on the Community Cloud."""
_USUAL_COUNTS = (1, 2, 4, 8)
# Its name tells the form only by the kind of memory.
_SLUGS = {"NVIDIA H100 80GB HBM3": "h100-sxm-80gb"}


def list_offers(api: RunPodApi, wanted: MachineSpec, cuda: str | None) -> list[Offer]:
    """Return an offer for each GPU, count, tier and data centre that has stock."""
    # A stack that names no count is told when several GPUs would cost less than one.
    is_open = wanted.gpus == "auto" or "gpus" not in wanted.model_fields_set
    counts = _USUAL_COUNTS if is_open else (wanted.gpu_count,)
    offers = []
    for tier in ("secure", "community") if wanted.tier == "any" else ("secure",):
        offers += _list_tier(api, tier, counts, cuda)
    return offers


def gpu_slug(gpu_id: str, nominal_gb: float | None = None) -> str:
    """Return llamalift's name for one of RunPod's GPUs."""
    if gpu_id in _SLUGS:
        return _SLUGS[gpu_id]
    sized = find_card(f"{gpu_id} {nominal_gb:g}gb") if nominal_gb else None
    words = re.findall(r"[a-z0-9]+", gpu_id.lower().removeprefix("nvidia"))
    return sized or find_card(gpu_id) or "-".join(words).replace("-server-edition", "")


def gpu_name(gpu_id: str) -> str:
    """Return a GPU's id without the maker's words."""
    return re.sub(r"^(NVIDIA|AMD|Tesla) (GeForce )?", "", gpu_id)


def _list_tier(api: RunPodApi, tier: str, counts: tuple[int, ...], cuda: str | None) -> list[Offer]:
    query = {"include": "AVAILABILITY", "product": "POD", "cloud": tier.upper()}
    if cuda:
        query["minCudaVersion"] = cuda
    offers: list[Offer] = []
    largest = counts[0]
    for count in counts:
        if count > largest:
            break
        with reading(NAME, "list of offers"):
            rows = as_rows(api.get("/catalog/gpus", **query, count=count)["gpus"])
        found = read_offers(NAME, rows, partial(_read_offers, tier=tier, count=count))
        offers += found
        # What is sold out at this count is so at any larger one.
        in_stock = {offer.id for offer in found}
        sizes = [row["maxCount"][tier] for row in rows if row.get("id") in in_stock]
        largest = max(sizes, default=0)
    return offers


def _read_offers(row: Row, tier: str, count: int) -> list[Offer]:
    # A tier that does not sell a card shows a price for it all the same, of 0 or 0.5.
    if row["id"] == "unknown" or not row[tier] or (row["maxCount"][tier] or 0) < count:
        return []
    if row["availability"] == "NONE" or not row["memory"] or not row["price"][tier]:
        return []
    drivers = as_rows(row.get("cudaVersions") or [])
    versions = [text_of(each, "version") for each in drivers if each["available"]]
    centres = as_rows(row.get("dataCenters") or [{"id": ANYWHERE}])
    gpu_id = text_of(row, "id")
    slug = gpu_slug(gpu_id, row["memory"])
    return [
        Offer(
            cloud="runpod",
            id=gpu_id,
            gpu=slug,
            gpu_name=gpu_name(gpu_id),
            gpus=count,
            gpu_mib=memory_mib(slug, row["memory"]),
            price=round(row["price"][tier] * count, 4),
            region=text_of(centre, "id").lower(),
            cuda=max(versions, key=lambda each: [*map(int, each.split("."))], default=None),
            private_host=tier == "community",
        )
        for centre in centres
        if centre.get("availability") != "NONE"
    ]
