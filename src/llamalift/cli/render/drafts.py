"""What `plan` and `fit` say of a model's draft, and of those that it could have."""

from collections.abc import Sequence
from typing import Any

from llamalift.models.drafts import OfferedDraft
from llamalift.plan.model import ModelPlan
from llamalift.values.progress import size


def drafting_rows(model: ModelPlan, offers: Sequence[OfferedDraft]) -> list[tuple[str, str]]:
    """Return the row that says how the model drafts and what is offered, if there is either."""
    ways = []
    if model.draft_type:
        where = "inside the model's file" if model.own_head else "of the draft's file"
        what = f"the {model.head} head {where}" if model.head else "the draft model"
        ways.append(f"{model.draft_tokens} tokens at a time by {what}")
    if model.ngram_types:
        ways.append(f"repeated text by {' and '.join(model.ngram_types)}")
    lines = ["; ".join(ways)] if ways else []
    lines += map(_offer_line, offers)
    return [("Drafting", "\n".join(lines))] if lines else []


def drafting_json(model: ModelPlan, offers: Sequence[OfferedDraft]) -> dict[str, Any]:
    """Return what `drafting_rows` shows, for --json."""
    headless = "model" if model.draft else "ngram"
    draft = {
        "type": model.head or headless,
        "source": model.locked.draft.source if model.locked.draft else None,
        "tokens": model.draft_tokens,
        "ngram": bool(model.ngram_types),
    }
    return {
        "draft": draft if model.draft_type or model.ngram_types else None,
        "drafts_offered": [
            {
                "type": each.type,
                "source": each.source,
                "bytes": each.size,
                "edition": each.is_edition,
            }
            for each in offers
        ],
    }


def _offer_line(offer: OfferedDraft) -> str:
    if offer.is_edition:
        return f"Offered: {offer.source} has an mtp head inside. Name it, with `draft: mtp`."
    if offer.source:
        head = f"the {offer.type} head {offer.source}, {size(offer.size)}"
    else:
        head = "the mtp head inside the model's file"
    return f"Offered: `draft: {offer.type}` drafts with {head}."
