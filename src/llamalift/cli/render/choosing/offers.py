"""What `offers` prints."""

from typing import Any

from llamalift.cli.render.choosing.speed import (
    explain_ceiling,
    format_ceiling,
    offer_json,
    speed_json,
)
from llamalift.cli.render.output import Output
from llamalift.plan.offers import offer_bandwidth, offer_ceiling
from llamalift.plan.plan import Plan
from llamalift.values.progress import size
from llamalift.workflows.offers import ListedOffer, OffersResult


def show_offers(output: Output, result: OffersResult) -> None:
    """Print a row for each offer, what the columns mean, and the clouds that are left out."""
    plan = result.plan
    if plan:
        model = plan.models[0]
        output.say(f"{model.locked.source}, {size(model.size)}, at {model.context:,} tokens")
    if result.offers:
        titles = ["Machine", "GiB", "Cloud", "Region", "$/hour", "Stock"]
        titles += ["Fits", "Ceiling"] if plan else ["GB/s"]
        output.columns(titles, [_offer_row(plan, each) for each in result.offers])
        for line in _explain_columns(result):
            output.say(line)
    else:
        output.say("Nothing like that is in stock.")
    for name, reason in result.left_out.items():
        output.advise(f"{name} is left out. {reason}")
    output.result(_offers_json(result))


def _offer_row(plan: Plan | None, listed: ListedOffer) -> list[str]:
    offer = listed.offer
    row = [
        f"{offer.gpus} x {offer.gpu_name}",
        f"{offer.gpus * offer.gpu_mib / 1024:.0f}",
        offer.cloud,
        offer.region,
        f"{offer.price:.2f}",
        "yes" if listed.in_stock else "unknown",
    ]
    if plan is None:
        bandwidth = offer_bandwidth(offer)
        return [*row, f"{bandwidth:,}" if bandwidth else "-"]
    tokens = offer_ceiling(plan, offer) if listed.longest_context else None
    return [*row, _describe_fit(listed), format_ceiling(tokens) if tokens else "-"]


def _describe_fit(listed: ListedOffer) -> str:
    if not listed.why_not:
        return "yes"
    return f"to {listed.longest_context:,}" if listed.longest_context else "no"


def _explain_columns(result: OffersResult) -> list[str]:
    lines = [""]
    if result.plan is None:
        lines.append("GB/s is one card's memory bandwidth. Name a model to see where it fits.")
    elif sentences := explain_ceiling(result.plan.models[0]):
        lines.append("Ceiling is the most tokens a second that the card's memory bandwidth allows.")
        lines += sentences
    if any(each.why_not and each.longest_context for each in result.offers):
        lines.append("A number under Fits is the longest context that does.")
    for each in result.offers:
        offer = each.offer
        if not each.in_stock:
            lines.append(f"{offer.cloud} tells of its stock only at the launch.")
        if offer.price_basis:
            lines.append(f"Prices by {offer.price_basis} leave out disk and traffic.")
    return list(dict.fromkeys(lines))


def _offers_json(result: OffersResult) -> dict[str, Any]:
    plan = result.plan
    model = None
    if plan:
        active_bytes = speed_json(plan.models[0], None)["active_bytes"]
        model = {**plan.models[0].summary(), "active_bytes": active_bytes}
    offers = [
        {
            **offer_json(plan, each.offer),
            "in_stock": each.in_stock,
            "fits": not each.why_not if plan else None,
            "why_not": each.why_not,
            "longest_context": each.longest_context,
        }
        for each in result.offers
    ]
    left_out = [{"cloud": name, "reason": reason} for name, reason in result.left_out.items()]
    return {"model": model, "offers": offers, "left_out": left_out}
