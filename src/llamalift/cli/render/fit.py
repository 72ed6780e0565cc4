"""What `fit` prints."""

from pathlib import Path
from typing import Any

from pydantic import ValidationError

from llamalift.cli.render.drafts import drafting_json, drafting_rows
from llamalift.cli.render.memory import context_row, memory_json, memory_rows, show_rows
from llamalift.cli.render.output import Output
from llamalift.errors import BadInput
from llamalift.models.drafts import offered_drafts
from llamalift.models.quantisations import survey
from llamalift.models.resolve import Resolver, Target
from llamalift.plan.model import ModelPlan
from llamalift.plan.sizing.capacity import card_room, shortage
from llamalift.plan.sizing.context import sharers
from llamalift.plan.sizing.fitting import longest_context, what_fits
from llamalift.spec.fields import BadKey
from llamalift.spec.load import explain
from llamalift.spec.sections.model import SIZING_ONLY, ModelSpec
from llamalift.spec.source import HubSource, parse_source
from llamalift.spec.stack import Timeouts
from llamalift.values.capacity import Capacity
from llamalift.values.gpus import COMMON, MEMORY_MIB, suggest_gpu
from llamalift.values.progress import size

_COUNTS = (2, 4, 8)


def show_fit(output: Output, base: Path, keys: dict[str, str], gpu: str | None, gpus: int) -> None:
    spec = _spec(keys)
    gpu = None if gpu is None or gpu.strip().lower() == "auto" else gpu.strip().lower()
    cards = {name: _room(name, gpus) for name in ([gpu] if gpu else COMMON)}
    named = cards[gpu] if gpu else None
    resolver = Resolver(base, False, Timeouts().stall, output.report("model"))
    source = parse_source(spec.source)
    hub = source if isinstance(source, HubSource) else None
    try:
        with output.working():
            whole = hub and not (hub.tag or hub.path)
            table = _table(output, resolver, spec, hub) if hub and whole else {}
            if len(table) > 1 and spec.context == "max":
                model = None
            elif (spec.context == "max" or (hub and hub.automatic)) and not named:
                raise BadInput("`:auto` and a context of max need a GPU to fit to. Add --gpu.")
            else:
                target = Target(named.name, lambda: named) if named else None
                model = resolver.resolve(spec, (), target)
            shown = model or next(iter(table.values()))
            offers = offered_drafts(resolver, shown)
    except BadKey as error:
        raise BadInput(f"{_flag(error.key.partition('.')[2])}: {error.reason}") from None
    drafting, result = drafting_rows(shown, offers), drafting_json(shown, offers)
    if model:
        result |= _show_model(output, model, drafting, named, gpu, gpus)
    elif drafting:
        show_rows(output, drafting)
    if table:
        result["quantisations"] = _show_table(output, table, cards, gpus)
    output.result(result)


def _spec(keys: dict[str, str]) -> ModelSpec:
    try:
        return ModelSpec.model_validate(keys, context=SIZING_ONLY)
    except ValidationError as error:
        details = ((each["loc"] or ("source",), explain(each)) for each in error.errors())
        raise BadInput("\n".join(f"{_flag(str(at[0]))}: {why}" for at, why in details)) from None


def _flag(key: str) -> str:
    return "MODEL" if key == "source" else f"--{key.replace('_', '-')}"


def _room(name: str, gpus: int) -> Capacity:
    if room := card_room(name, gpus):
        return room
    raise BadInput(
        f"--gpu: {name} is not a GPU that llamalift knows. {suggest_gpu(name, list(MEMORY_MIB))} "
        f"For any other card, add its size, as in '{name} 24gb', or give the size alone."
    )


def _table(
    output: Output, resolver: Resolver, spec: ModelSpec, source: HubSource
) -> dict[str, ModelPlan]:
    parts, problems = survey(source)
    for problem in problems:
        output.note(f"Left out: {problem}")
    plain = spec.model_copy(update={"context": None})
    return {name: resolver.around(plain, part) for name, part in parts.items()}


def _show_model(
    output: Output,
    model: ModelPlan,
    drafting: list[tuple[str, str]],
    named: Capacity | None,
    gpu: str | None,
    gpus: int,
) -> dict[str, Any]:
    room = named or Capacity(name="any", gpu_mib=(None,) * gpus)
    cards = sorted(MEMORY_MIB, key=MEMORY_MIB.__getitem__)
    one_of_each_size = {MEMORY_MIB[card]: card for card in cards}
    enough = {
        mib for mib, card in one_of_each_size.items() if not shortage([model], _room(card, gpus))
    }
    roomy = [card for card in cards if MEMORY_MIB[card] in enough]
    reason = shortage([model], room)
    rows = [("Model", f"{model.locked.files[0].path}, {size(model.size)}"), *drafting]
    rows += [*memory_rows(model, room), context_row(model, [model], room)]
    if named and not reason:
        longest = longest_context([model], named)
        rows.append(("Fits", f"{named.name}, with up to {longest:,} tokens"))
    elif not named:
        usual = [f"{gpus} x {card}" if gpus > 1 else card for card in COMMON if card in roomy]
        rows.append(("Fits", ", ".join(usual) or "none of the usual cards"))
    output.say(model.locked.source)
    show_rows(output, rows)
    if reason or not (named or roomy):
        card = gpu or COMMON[-1]
        options = [(f"gpus {count}", _room(card, count)) for count in _COUNTS if count > gpus]
        options += [(f"gpu {other}", _room(other, gpus)) for other in COMMON]
        output.say(f"{shortage([model], _room(card, gpus))}.")
        output.say(what_fits([model], _room(card, gpus), options))
    return {
        **memory_json(model, room),
        "gpu": named and named.name.partition(" x ")[2],
        "gpu_mib": room.gpu_mib[0],
        "fits": not reason if named else bool(roomy),
        "fits_on": roomy,
        "longest_context": named and longest_context([model], named),
    }


def _show_table(
    output: Output, table: dict[str, ModelPlan], cards: dict[str, Capacity], gpus: int
) -> list[dict[str, Any]]:
    longest = {
        name: {card: longest_context([model], room) for card, room in cards.items()}
        for name, model in table.items()
    }
    sizes = (f"{(room.gpu_mib[0] or 0) / 1024:.0f} GiB" for room in cards.values())
    lines = [["", "", *(card.removesuffix("-blackwell") for card in cards)], ["", "", *sizes]]
    for name, model in table.items():
        contexts = (f"{tokens:,}" if tokens else "-" for tokens in longest[name].values())
        lines.append([name, size(model.main.size), *contexts])
    first, *widths = (max(map(len, column)) for column in zip(*lines, strict=True))
    sample = next(iter(table.values()))
    who = "shared by" if sharers(sample) > 1 else "for each of"
    requests = f", {who} {sample.parallel} requests" if sample.parallel > 1 else ""
    output.say(f"The longest context on {gpus} GPU{'s' if gpus > 1 else ''}{requests}:")
    for name, *cells in lines:
        output.say("  ".join(["", name.ljust(first), *map(str.rjust, cells, widths)]))
    return [
        {
            "quantisation": name,
            "source": model.locked.source,
            "bytes": model.main.size,
            "upper_bound": not model.locked.shape.known,
            "longest_context": longest[name],
        }
        for name, model in table.items()
    ]
