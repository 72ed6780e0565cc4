"""The `bench` section."""

import re
from typing import Annotated, Any

from pydantic import AfterValidator, BeforeValidator, Field, ValidationError

from llamalift.spec.fields import Dollars, Lower, Section, Text, Tokens, as_list, is_off, separated
from llamalift.spec.sections.engine import EngineSpec
from llamalift.spec.sections.machine import MachineSpec
from llamalift.spec.sections.model import KvType, ModelSpec
from llamalift.spec.sections.parts import DraftSpec
from llamalift.values.progress import parse_duration

_COUNTED = re.compile(r"(\d{1,9}) ?[x*\N{MULTIPLICATION SIGN}] ?(\S.*)")


def split_gpu_count(gpu: str) -> tuple[int | None, str]:
    """Return the count, if any, and the card. `2 x l40s` is two of that card in one machine."""
    match = _COUNTED.fullmatch(gpu)
    return (int(match[1]), match[2]) if match else (None, gpu)


def _possible_count(gpu: str) -> str:
    if (count := split_gpu_count(gpu)[0]) is not None and not 1 <= count <= 16:
        raise ValueError(f"a machine has 1 to 16 GPUs, not {count}.")
    return gpu


def _milliseconds(value: Any) -> Any:
    if not isinstance(value, str):
        return value
    if "," in value:
        raise ValueError(f"{value} is ambiguous. Write milliseconds without a comma, as in 1500.")
    match = re.fullmatch(r"(?i)([\d.]+) ?(m?)s", value.strip())
    if not match:
        return value
    return float(match[1]) if match[2] else float(match[1]) * 1000


def _hours(value: Any) -> Any:
    has_unit = isinstance(value, str) and value.strip()[-1:].isalpha()
    return parse_duration(value) / 3600 if has_unit else value


_Axis = BeforeValidator(lambda value: as_list(separated(value)))
_Gpu = Annotated[Text, Lower, AfterValidator(_possible_count)]
_Draft = Annotated[
    DraftSpec | None, BeforeValidator(lambda value: None if is_off(value) else value)
]
_Milliseconds = Annotated[float, Field(gt=0, allow_inf_nan=False), BeforeValidator(_milliseconds)]


class LatencyTarget(Section):
    """What 95% of a cell's requests and tokens have to meet."""

    ttft_ms: _Milliseconds | None = Field(
        default=None, description="The longest time to the first token, at the 95th percentile."
    )
    inter_token_ms: _Milliseconds | None = Field(
        default=None, description="The longest time between two tokens, at the 95th percentile."
    )


class BenchSpec(Section):
    """Each combination of the lists is one cell. A list that is left out is the stack's own."""

    gpus: Annotated[tuple[_Gpu, ...], _Axis] = Field(
        default=(), description="The GPUs to compare, such as l40s, or 2 x l40s for two at once."
    )
    models: Annotated[tuple[ModelSpec, ...], BeforeValidator(as_list)] = Field(
        default=(),
        description="Sources, or whole entries. What one leaves unset is as in the stack's first "
        "model.",
    )
    versions: Annotated[tuple[Text, ...], _Axis] = Field(
        default=(), description="The builds of llama.cpp to compare, such as b12651."
    )
    kv_types: Annotated[tuple[Annotated[KvType, Lower], ...], _Axis] = Field(
        default=(), description="The ways of storing the KV cache to compare."
    )
    drafts: Annotated[tuple[_Draft, ...], BeforeValidator(as_list)] = Field(
        default=(), description="The drafts to compare, each as `draft`; none for no draft."
    )
    concurrency: Annotated[tuple[Annotated[int, Field(ge=1, le=256)], ...], _Axis] = Field(
        default=(), description="How many clients ask at once. Unset, the model's `parallel`."
    )
    prompt_tokens: Annotated[Tokens, Field(ge=8)] | None = Field(
        default=None,
        description="Each prompt's length; unset, 512. With `prompts`, the most that one may have.",
    )
    output_tokens: Annotated[Tokens, Field(ge=2)] = Field(
        default=128, description="Each answer's exact length."
    )
    prompts: Text | None = Field(
        default=None, description="A file of your own prompts: JSON Lines, or one on each line."
    )
    repeats: int = Field(
        default=3, ge=1, le=100, description="The rounds that are measured, after one to warm up."
    )
    requests: int = Field(
        default=2, ge=1, le=100, description="The requests that each client sends in a round."
    )
    target: LatencyTarget = Field(
        default=LatencyTarget(), description="The latency that the cheapest cell has to meet."
    )
    budget: Dollars | None = Field(
        default=None, description="The most that the whole run may spend on machines, in USD."
    )
    max_hours: Annotated[float, Field(gt=0, le=168), BeforeValidator(_hours)] | None = Field(
        default=None,
        description="Each machine's deadline. Unset, three times its estimate, within the budget "
        "and guard.max_hours.",
    )
    at_once: int = Field(default=3, ge=1, le=16, description="How many machines run at a time.")
    price: Dollars | None = Field(
        default=None, description="For ssh and local: what an hour of the host costs you, in USD."
    )

    def require_suits(self, machine: MachineSpec, engine: EngineSpec) -> None:
        """Raise ValueError for a key that cannot work with this machine or engine."""
        if self.price and machine.kind.has_offers:
            raise ValueError("price is for a host of your own; a cloud names its own. Remove it.")
        if len(set(self.gpus)) > 1 and not machine.kind.has_offers:
            raise ValueError(
                f"on {machine.where} there is no choice of gpus. Remove it, or name a cloud."
            )
        for version in self.versions:
            try:
                with_version(engine, version)
            except ValidationError as error:
                raise ValueError(f"versions: {error.errors()[0]['ctx']['error']}") from None


def with_version(engine: EngineSpec, version: str | None) -> EngineSpec:
    """Return the engine with another version, checked as in a stack file."""
    return EngineSpec(**{**engine.model_dump(exclude_defaults=True), "version": version})
