"""`fit`: sizing a model from its header, with no project and no machine."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

from pydantic import ValidationError

from llamalift.debug import redact
from llamalift.errors import BadInput
from llamalift.models.drafts import OfferedDraft, offered_drafts
from llamalift.models.quantisations import list_quantisations
from llamalift.models.resolve import FitTarget, Resolver
from llamalift.plan.model import ModelPlan
from llamalift.plan.sizing.capacity import card_capacity, shortage
from llamalift.plan.sizing.fitting import longest_context, what_fits
from llamalift.spec.fields import BadKey, Section
from llamalift.spec.reading.mistakes import explain_error
from llamalift.spec.sections.model import ModelSpec
from llamalift.spec.sections.parts import SIZING_ONLY
from llamalift.spec.source import HubSource, parse_source
from llamalift.spec.stack import Timeouts
from llamalift.values.catalog.bandwidths import bandwidth_of
from llamalift.values.catalog.gpus import COMMON, MEMORY_MIB, suggest_gpu
from llamalift.values.console import Console
from llamalift.values.facts import Capacity

S = TypeVar("S", bound=Section)

_SUGGESTED_COUNTS = (2, 4, 8)


@dataclass(frozen=True)
class FitRequest:
    """A model, as a stack file would describe it, and the GPUs to hold it against."""

    keys: dict[str, str]
    base: Path
    """Where paths start."""
    gpu: str | None = None
    gpus: int = 1


@dataclass(frozen=True)
class ModelFit:
    """How one model fits the GPU that was named, or else the cards that llamalift knows."""

    model: ModelPlan
    capacity: Capacity
    """Of unknown size, unless a GPU was named."""
    fits: bool
    fits_on: list[str]
    """Each known card that would do, the smallest first."""
    longest_context: int | None
    """On the GPU that was named, and None without one."""
    advice: list[str]
    """If it does not fit: what is short, and what would fit."""


@dataclass(frozen=True)
class Quantisation:
    """One model of a repository, and the longest context that it has on each card."""

    name: str
    model: ModelPlan
    longest_context: dict[str, int]


@dataclass(frozen=True)
class FitResult:
    """What `fit` found. It has a model's fit, a repository's quantisations, or both."""

    fit: ModelFit | None
    quantisations: list[Quantisation]
    cards: dict[str, Capacity]
    """What the quantisations were held against."""
    drafted: ModelPlan
    drafts: list[OfferedDraft]
    """The heads that `drafted` could have."""
    bandwidths: dict[str, int | None]
    """The GB a second of each of `cards`."""


def fit_model(request: FitRequest, console: Console) -> FitResult:
    """Size a model, and each quantisation too if the source names a whole repository."""
    spec = parse_flags(ModelSpec, request.keys)
    gpu = _named_gpu(request.gpu)
    cards = {name: _capacity(name, request.gpus) for name in ([gpu] if gpu else COMMON)}
    resolver = _open_resolver(request, console)
    with naming_flags(), console.working():
        repository = _read_repository(resolver, spec, console)
        # With a context of max, the table of several quantisations is the whole answer.
        model = None
        if len(repository) <= 1 or spec.context != "max":
            model = _resolve(resolver, spec, cards[gpu] if gpu else None)
        drafted = model or next(iter(repository.values()))
        drafts = offered_drafts(resolver, drafted)
    fit = _judge_fit(model, gpu, request.gpus) if model else None
    quantisations = [
        Quantisation(name, each, {card: longest_context([each], cards[card]) for card in cards})
        for name, each in repository.items()
    ]
    bandwidths = {card: bandwidth_of(card) for card in cards}
    return FitResult(fit, quantisations, cards, drafted, drafts, bandwidths)


def size_model(request: FitRequest, console: Console) -> ModelPlan:
    """Return the plan of the one model that a request means, from its header."""
    spec = parse_flags(ModelSpec, request.keys)
    gpu = _named_gpu(request.gpu)
    capacity = card_capacity(gpu, request.gpus) if gpu else None
    with naming_flags(), console.working():
        return _resolve(_open_resolver(request, console), spec, capacity)


@contextmanager
def naming_flags() -> Iterator[None]:
    """Have an error about a key of the stack file name its flag instead."""
    try:
        yield
    except BadKey as error:
        raise BadInput(f"{flag_of(error.key.partition('.')[2])}: {error.reason}") from None


def _open_resolver(request: FitRequest, console: Console) -> Resolver:
    report = console.report("model")
    return Resolver(request.base, convert=False, stall=Timeouts().stall, report=report)


def parse_flags(section: type[S], keys: Mapping[str, object]) -> S:
    """Read flags as the keys of a stack file's section. An error names the flag."""
    try:
        return section.model_validate(keys, context=SIZING_ONLY)
    except ValidationError as error:
        lines = []
        for each in error.errors():
            key = str(each["loc"][0]) if each["loc"] else "source"
            flag = f"{flag_of(key)}: " if each["loc"] or key in keys else ""
            lines.append(f"{flag}{explain_error(each)}")
        raise BadInput(redact("\n".join(lines))) from None


def flag_of(key: str) -> str:
    """Return what the command line calls a key of the stack file."""
    return "MODEL" if key == "source" else f"--{key.replace('_', '-')}"


def _named_gpu(typed: str | None) -> str | None:
    name = (typed or "").strip().lower()
    return None if name in ("", "auto") else name


def _capacity(gpu: str, gpus: int) -> Capacity:
    if capacity := card_capacity(gpu, gpus):
        return capacity
    raise BadInput(
        f"--gpu: {gpu} is not a GPU that llamalift knows. {suggest_gpu(gpu, list(MEMORY_MIB))}",
        remedy="For any other card, add its size, as in 'NAME 24gb', or give the size alone.",
    )


def _read_repository(resolver: Resolver, spec: ModelSpec, console: Console) -> dict[str, ModelPlan]:
    """Return each quantisation by its tag, if the source names a whole repository."""
    source = parse_source(spec.source)
    if not isinstance(source, HubSource) or source.tag or source.path or spec.quantize:
        return {}
    parts, problems = list_quantisations(source)
    for problem in problems:
        console.note(f"Left out: {problem}")
    without_context = spec.model_copy(update={"context": None})
    return {name: resolver.around(without_context, part) for name, part in parts.items()}


def _resolve(resolver: Resolver, spec: ModelSpec, gpu: Capacity | None) -> ModelPlan:
    if gpu:
        return resolver.resolve(spec, (), FitTarget(gpu.name, lambda: gpu))
    source = parse_source(spec.source)
    if spec.context == "max" or (isinstance(source, HubSource) and source.automatic):
        raise BadInput("`:auto` and a context of max need a GPU to fit to.", remedy="Add --gpu.")
    return resolver.resolve(spec, (), None)


def _judge_fit(model: ModelPlan, gpu: str | None, gpus: int) -> ModelFit:
    capacity = _capacity(gpu, gpus) if gpu else Capacity(name="any", gpu_mib=(None,) * gpus)
    fits_on = _cards_that_fit(model, gpus)
    is_short = bool(shortage([model], capacity))
    fits = not is_short if gpu else bool(fits_on)
    return ModelFit(
        model=model,
        capacity=capacity,
        fits=fits,
        fits_on=fits_on,
        longest_context=longest_context([model], capacity) if gpu else None,
        advice=_advise(model, gpu or COMMON[-1], gpus) if is_short or not fits else [],
    )


def _cards_that_fit(model: ModelPlan, gpus: int) -> list[str]:
    cards = sorted(MEMORY_MIB, key=MEMORY_MIB.__getitem__)
    one_of_each_size = {MEMORY_MIB[card]: card for card in cards}
    enough = {
        mib
        for mib, card in one_of_each_size.items()
        if not shortage([model], _capacity(card, gpus))
    }
    return [card for card in cards if MEMORY_MIB[card] in enough]


def _advise(model: ModelPlan, gpu: str, gpus: int) -> list[str]:
    capacity = _capacity(gpu, gpus)
    options = [(f"gpus {n}", _capacity(gpu, n)) for n in _SUGGESTED_COUNTS if n > gpus]
    options += [(f"gpu {other}", _capacity(other, gpus)) for other in COMMON]
    return [f"{shortage([model], capacity)}.", what_fits([model], capacity, options)]
