"""Whether a running server has the settings that the stack asks for, by its own account."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import chain

from llamalift.proof.log import Load, ServerRun

_ENGINE = "Check extra_args, and that the engine obeys its flags."
# Of the weights on all GPUs together. Layers of one model differ little, and buffers are padded.
_SHARE_TOLERANCE = 0.03
# llama.cpp rewrites a line or two of some templates that are known to fail.
_LEAST_LIKENESS = 0.8


@dataclass(frozen=True)
class WantedSettings:
    """What the stack asks of one model's server."""

    slots: int
    context: int
    kv_type: str
    flash_attention: bool | None = None
    max_tokens: int | None = None
    weights: Sequence[float] = ()
    """What the proportions put on each GPU that is used, in any unit."""
    vision: bool = False
    draft: bool = False
    ngram: bool = False
    tools: bool = False
    sampling: Mapping[str, float] = field(default_factory=dict)


def settings_problem(
    asked: WantedSettings, run: ServerRun, report: Mapping[str, object]
) -> str | None:
    """Return the first way in which the server differs from what was asked, with a remedy.

    `report` is what the server answered. What an older build does not say is not held against it.
    """
    load = next(load for load in run.loads if load.weights)
    problems = _by_log(asked, run, load), _by_answers(asked, report), _by_defaults(asked, report)
    return next(chain(*problems), None)


def model_problem(asked: WantedSettings, report: Mapping[str, object]) -> str | None:
    """Return the first thing that was asked for and that the model cannot do, with a remedy."""
    if asked.vision and not report.get("senses"):
        return "The server takes no images. Check that the projector belongs to this model."
    if asked.draft and not report.get("drafted"):
        return (
            "The draft proposed no token in a real request, so it only takes memory. Choose a "
            "draft of the model's own family, check extra_args, or remove draft."
        )
    if asked.tools and not report.get("tool_call"):
        return (
            f"The model made no tool call: {report.get('no_tool_call')}. Choose a model that was "
            "trained for tools, set template to a Jinja file that has a place for them, or remove "
            "tools."
        )
    return None


def _by_log(asked: WantedSettings, run: ServerRun, load: Load) -> Iterator[str]:
    if load.kv_types and any(load.cache.values()) and asked.kv_type not in load.kv_types:
        found = " and ".join(sorted(load.kv_types))
        yield f"The KV cache is {found}, and kv_type is {asked.kv_type}. {_ENGINE}"
    if {asked.flash_attention, load.flash_attention} == {True, False}:
        state = "on" if load.flash_attention else "off"
        yield (
            f"Flash attention is {state}, against the stack. Set flash_attention: auto, with no "
            "-fa in extra_args."
        )
    held = [
        load.weights[name] for name in sorted(load.weights, key=_device_order) if run.is_gpu(name)
    ]
    planned = [share for share in asked.weights if share]
    if len(planned) > 1 and held:
        found_shares = [mib / sum(held) for mib in held]
        wanted = [share / sum(planned) for share in planned]
        gaps = [abs(a - b) for a, b in zip(found_shares, wanted, strict=False)]
        if len(held) != len(planned) or max(gaps) > _SHARE_TOLERANCE:
            yield (
                f"The GPUs hold {_percent(found_shares)} of the weights, and the proportions come "
                f"to {_percent(wanted)}. {_ENGINE}"
            )


def _by_answers(asked: WantedSettings, report: Mapping[str, object]) -> Iterator[str]:
    if (slots := report.get("slots")) not in (None, asked.slots):
        yield f"The server has {slots} slots, and parallel is {asked.slots}. {_ENGINE}"
    context = report.get("context")
    if isinstance(context, int) and 0 < context < asked.context:
        yield f"The server gives a request {context:,} tokens, not {asked.context:,}. {_ENGINE}"
    if asked.max_tokens and (most := report.get("max_tokens")) not in (None, asked.max_tokens):
        yield f"The server ends an answer at {most} tokens, not {asked.max_tokens}. {_ENGINE}"
    if asked.ngram and not report.get("ngram_drafted"):
        yield (
            "N-grams drafted no token of a text that repeats, so this engine does not use them "
            "with this model. Use a newer one, or take ngram out of draft."
        )


def _by_defaults(asked: WantedSettings, report: Mapping[str, object]) -> Iterator[str]:
    likeness = report.get("template_likeness")
    if isinstance(likeness, float) and likeness < _LEAST_LIKENESS:
        yield f"The server uses another chat template than the stack's. {_ENGINE}"
    served = report.get("served_sampling")
    for key, wanted in asked.sampling.items():
        value = served.get(key) if isinstance(served, dict) else None
        # The server holds 32-bit floats, and reports a seed of -1 without its sign.
        if (
            value is not None
            and wanted != -1
            and not math.isclose(value, wanted, rel_tol=1e-6, abs_tol=1e-9)
        ):
            yield f"The server samples with {key} {value:g}, not {wanted}. {_ENGINE}"


def _device_order(device: str) -> tuple[int, str]:
    return len(device), device


def _percent(shares: Sequence[float]) -> str:
    return " and ".join(f"{share:.0%}" for share in shares)
