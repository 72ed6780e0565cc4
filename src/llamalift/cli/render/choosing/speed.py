"""The ceiling on tokens a second, as `fit`, `plan` and `offers` show it."""

from collections.abc import Mapping
from typing import Any

from llamalift.plan.model import ModelPlan
from llamalift.plan.offers import offer_bandwidth, offer_ceiling
from llamalift.plan.plan import Plan
from llamalift.plan.sizing.speed import active_weights, ceiling
from llamalift.values.machine import Offer
from llamalift.values.progress import size

_OLD_LOCK = (
    "no ceiling, since the lock file does not say how many experts a token uses; "
    "`llamalift lock` reads that"
)


def speed_rows(model: ModelPlan, bandwidth: int | None) -> list[tuple[str, str]]:
    """Return the row on a model's ceiling at so many GB a second, if there is something to say."""
    if model.embedding or not bandwidth:
        return []
    if not (tokens := ceiling(model, bandwidth)):
        return [("Speed", _OLD_LOCK)]
    first = f"a ceiling of {format_ceiling(tokens)} tokens a second, at {bandwidth:,} GB/s"
    return [("Speed", "\n".join([first, *explain_ceiling(model)]))]


def speed_rows_by_card(
    model: ModelPlan, bandwidths: Mapping[str, int | None]
) -> list[tuple[str, str]]:
    """Return the row on a model's ceiling on each of several cards."""
    ceilings = {card: ceiling(model, bandwidth) for card, bandwidth in bandwidths.items()}
    known = [f"{card} {format_ceiling(tokens)}" for card, tokens in ceilings.items() if tokens]
    if not known:
        return []
    first = f"ceilings in tokens a second: {', '.join(known)}"
    return [("Speed", "\n".join([first, *explain_ceiling(model)]))]


def explain_ceiling(model: ModelPlan) -> list[str]:
    """Return the sentences that say what a model's ceiling comes from, and what it leaves out."""
    if not (weights := active_weights(model)):
        return []
    shape = model.locked.shape
    experts = f" ({shape.used_experts} of {shape.experts} experts)" if shape.experts else ""
    lines = [f"Each token reads {size(weights.total)} of weights{experts}. Real speeds are lower."]
    if weights.in_ram:
        lines.append(f"{size(weights.in_ram)} of them lie in RAM, so expect far less.")
    if model.draft_type or model.ngram_types:
        lines.append("A draft that guesses well can pass the ceiling.")
    return lines


def speed_json(model: ModelPlan, bandwidth: int | None) -> dict[str, Any]:
    """Return what `speed_rows` shows, for --json."""
    weights = active_weights(model)
    return {
        "active_bytes": weights.total if weights else None,
        "active_bytes_in_ram": weights.in_ram if weights else None,
        "bandwidth_gb_per_second": bandwidth,
        "ceiling_tokens_per_second": ceiling(model, bandwidth),
    }


def describe_ranked_offer(plan: Plan, offer: Offer) -> str:
    """Return an offer in words, with the ceiling of the plan's slowest model on it."""
    tokens = offer_ceiling(plan, offer)
    text = f"{offer}, ceiling {format_ceiling(tokens)} tokens a second" if tokens else str(offer)
    if offer.link_mbit:
        text += f", {offer.link_mbit:,.0f} Mbit/s, ${offer.download_cost:.2f} for downloads"
    return text


def offer_json(plan: Plan | None, offer: Offer) -> dict[str, Any]:
    """Return an offer for --json, with the ceiling of the plan's slowest model on it."""
    return {
        **offer.plain(),
        "bandwidth_gb_per_second": offer_bandwidth(offer),
        "ceiling_tokens_per_second": offer_ceiling(plan, offer) if plan else None,
    }


def format_ceiling(tokens: float) -> str:
    """Return tokens a second as a whole number, unless there are very few."""
    return f"{tokens:,.0f}" if tokens >= 10 else f"{tokens:.1f}"
