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
from llamalift.plan.sizing.session import DEFAULT_HOURS
from llamalift.values.machine import Offer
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
        rows = [_offer_row(result, each) for each in result.offers]
        if any(each.offer.link_mbit for each in result.offers):
            titles += ["Mbit/s", "$/GB"]
            for row, each in zip(rows, result.offers, strict=True):
                row += _link_cells(each.offer)
        if any(each.offer.private_host for each in result.offers):
            titles.append("Host")
            for row, each in zip(rows, result.offers, strict=True):
                row.append("private" if each.offer.private_host else "data centre")
        output.columns(titles, rows)
        for line in _explain_columns(result):
            output.say(line)
    else:
        output.say("Nothing like that is in stock.")
    if result.cuda:
        output.say(f"Containers whose driver does not run CUDA {result.cuda} are not listed.")
    if result.region_doubt:
        output.advise(result.region_doubt)
    for name, reason in result.left_out.items():
        output.advise(f"{name} is left out. {reason}")
    output.result(_offers_json(result))


def _offer_row(result: OffersResult, listed: ListedOffer) -> list[str]:
    plan = result.plan
    offer = listed.offer
    mark = " *" if offer.gpu in result.unnamed_slices else ""
    row = [
        f"{offer.gpus} x {offer.gpu_name}{mark}",
        f"{offer.gpus * offer.gpu_mib / 1024:.0f}",
        offer.cloud,
        offer.region,
        f"{offer.price:.2f}",
        "yes" if listed.in_stock else "unknown",
    ]
    if plan is None:
        bandwidth = offer_bandwidth(offer)
        return [*row, f"{bandwidth:,}" if bandwidth else "-"]
    tokens = _ceiling(result, listed)
    return [*row, _describe_fit(listed), format_ceiling(tokens) if tokens else "-"]


def _link_cells(offer: Offer) -> list[str]:
    if not offer.link_mbit:
        return ["-", "-"]
    return [f"{offer.link_mbit:,.0f}", f"{offer.download_price:.3f}"]


def _ceiling(result: OffersResult, listed: ListedOffer) -> float | None:
    if result.plan and listed.longest_context:
        return offer_ceiling(result.plan, listed.offer)
    return None


def _describe_fit(listed: ListedOffer) -> str:
    if not listed.why_not:
        return "yes"
    return f"to {listed.longest_context:,}" if listed.longest_context else f"no: {listed.lacks}"


def _explain_columns(result: OffersResult) -> list[str]:
    lines = [""]
    if result.plan is None:
        lines.append("GB/s is one card's memory bandwidth. Name a model to see where it fits.")
    elif any(_ceiling(result, each) for each in result.offers):
        lines.append("Ceiling is the most tokens a second that the card's memory bandwidth allows.")
        lines += explain_ceiling(result.plan.models[0])
    if any(each.why_not and each.longest_context for each in result.offers):
        lines.append("A number under Fits is the longest context that does.")
    # One row stands for all that lack the same.
    misfits = {
        each.lacks: each for each in result.offers if each.lacks and not each.longest_context
    }
    lines += [
        f"Why not ({lack}): {str(each.why_not).rstrip('.')}." for lack, each in misfits.items()
    ]
    if result.unnamed_slices:
        names = " or ".join(result.unnamed_slices)
        lines.append(f"* Part of a card, which is rented only if --gpu or machine.gpu is {names}.")
    if any(each.offer.private_host for each in result.offers):
        lines.append(
            "A private host's owner can read your prompts. --tier datacenter leaves those out."
        )
    for cloud in dict.fromkeys(each.offer.cloud for each in result.offers):
        lines += _explain_cloud(
            cloud, [each for each in result.offers if each.offer.cloud == cloud]
        )
    return lines


def _explain_cloud(cloud: str, listed: list[ListedOffer]) -> list[str]:
    lines = []
    if not listed[0].in_stock:
        lines.append(f"{cloud} tells of its stock only at the launch.")
    if listed[0].offer.link_mbit:
        lines.append(f"{cloud} lists only its first offers. Its hosts charge $/GB for downloads.")
    if listed[0].offer.download_gb:
        lines.append(f"They are placed by the cost of that download and {DEFAULT_HOURS} hours.")
    if bases := sorted({each.offer.price_basis for each in listed if each.offer.price_basis}):
        lines.append(
            f"Prices on {cloud} leave out disk and traffic, and go by {' or '.join(bases)}."
        )
    return lines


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
            "only_if_named": each.offer.gpu in result.unnamed_slices,
            "fits": not each.why_not if plan else None,
            "why_not": each.why_not,
            "longest_context": each.longest_context,
        }
        for each in result.offers
    ]
    left_out = [{"cloud": name, "reason": reason} for name, reason in result.left_out.items()]
    return {"model": model, "offers": offers, "left_out": left_out}
