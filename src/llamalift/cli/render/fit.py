"""What `fit` prints."""

from typing import Any

from llamalift.cli.render.choosing.speed import (
    format_ceiling,
    speed_json,
    speed_rows,
    speed_rows_by_card,
)
from llamalift.cli.render.drafts import drafting_json, drafting_rows
from llamalift.cli.render.memory import context_row, memory_json, memory_rows
from llamalift.cli.render.output import Output
from llamalift.plan.model import ModelPlan
from llamalift.plan.sizing.context import sharers
from llamalift.plan.sizing.speed import ceiling
from llamalift.values.catalog.gpus import COMMON
from llamalift.values.progress import size
from llamalift.workflows.fit import FitResult, ModelFit, Quantisation

Bandwidths = dict[str, int | None]
"""Each card's GB a second, by its name."""


def show_fit(output: Output, result: FitResult, gpus: int) -> None:
    """Print a model's memory and where it fits, and then a repository's quantisations."""
    drafting = drafting_rows(result.drafted, result.drafts)
    plain = drafting_json(result.drafted, result.drafts)
    if result.fit:
        _show_model(output, result.fit, drafting, gpus, result.bandwidths)
        plain |= _model_json(result.fit, result.bandwidths)
    else:
        output.table(drafting)
    if result.quantisations:
        _show_quantisations(output, result, gpus)
        plain["quantisations"] = [
            _quantisation_json(each, result.bandwidths) for each in result.quantisations
        ]
    output.result(plain)


def _show_model(
    output: Output,
    fit: ModelFit,
    drafting: list[tuple[str, str]],
    gpus: int,
    bandwidths: Bandwidths,
) -> None:
    model = fit.model
    rows = [
        ("Model", f"{model.locked.file_name}, {size(model.size)}"),
        *drafting,
        *memory_rows(model, fit.capacity),
        context_row(model, [model], fit.capacity),
    ]
    if fit.longest_context is None:
        usual = [f"{gpus} x {card}" if gpus > 1 else card for card in COMMON if card in fit.fits_on]
        rows.append(("Fits", ", ".join(usual) or "none of the usual cards"))
        rows += speed_rows_by_card(
            model, {card: bandwidths[card] for card in COMMON if card in fit.fits_on}
        )
    elif fit.fits:
        rows.append(("Fits", f"{fit.capacity.name}, with up to {fit.longest_context:,} tokens"))
        (bandwidth,) = bandwidths.values()
        rows += speed_rows(model, bandwidth)
    output.say(model.locked.source)
    output.table(rows)
    for line in fit.advice:
        output.say(line)


def _model_json(fit: ModelFit, bandwidths: Bandwidths) -> dict[str, Any]:
    has_gpu = fit.longest_context is not None
    bandwidth = next(iter(bandwidths.values())) if has_gpu else None
    return {
        **memory_json(fit.model, fit.capacity),
        "gpu": fit.capacity.name.partition(" x ")[2] if has_gpu else None,
        "gpu_mib": fit.capacity.gpu_mib[0],
        "fits": fit.fits,
        "fits_on": fit.fits_on,
        "longest_context": fit.longest_context,
        **speed_json(fit.model, bandwidth),
        "ceilings": _ceilings(fit.model, bandwidths),
    }


def _show_quantisations(output: Output, result: FitResult, gpus: int) -> None:
    sample = result.quantisations[0].model
    title = f"The longest context on {gpus} {'GPUs' if gpus > 1 else 'GPU'}"
    if sample.parallel > 1:
        how = "shared by" if sharers(sample) > 1 else "for each of"
        title += f", {how} {sample.parallel} requests"
    output.say(f"{title}:")

    names = [card.removesuffix("-blackwell") for card in result.cards]
    sizes = [f"{(card.gpu_mib[0] or 0) / 1024:.0f} GiB" for card in result.cards.values()]
    rows = [["", "", *sizes]]
    for each in result.quantisations:
        contexts = [f"{tokens:,}" if tokens else "-" for tokens in each.longest_context.values()]
        rows.append([each.name, size(each.model.main.size), *contexts])
    output.columns(["", "", *names], rows, indent="  ", right_from=1)
    _show_ceilings(output, result, names)


def _show_ceilings(output: Output, result: FitResult, card_names: list[str]) -> None:
    """Print each quantisation's ceiling, on the cards that have room for it."""
    rows = []
    for each in result.quantisations:
        ceilings = _ceilings(each.model, result.bandwidths)
        cells = [
            format_ceiling(tokens) if tokens and each.longest_context[card] else "-"
            for card, tokens in ceilings.items()
        ]
        if set(cells) != {"-"}:
            rows.append([each.name, *cells])
    if rows:
        output.say("The ceiling on tokens a second that memory bandwidth sets:")
        output.columns(["", *card_names], rows, indent="  ", right_from=1)


def _ceilings(model: ModelPlan, bandwidths: Bandwidths) -> dict[str, float | None]:
    return {card: ceiling(model, bandwidth) for card, bandwidth in bandwidths.items()}


def _quantisation_json(quantisation: Quantisation, bandwidths: Bandwidths) -> dict[str, Any]:
    model = quantisation.model
    return {
        "quantisation": quantisation.name,
        "source": model.locked.source,
        "bytes": model.main.size,
        "upper_bound": not model.locked.shape.known,
        "longest_context": quantisation.longest_context,
        "ceilings": _ceilings(model, bandwidths),
    }
