"""What llama-server keeps in system memory as it serves, and the limits that make it fit.

The prompt cache holds the contexts of earlier conversations. A context checkpoint is a copy of what
cannot be wound back: sliding windows and recurrent state. Both start empty and grow for hours, and
llama-server does not look at how much RAM there is.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import pairwise

from llamalift.plan.model import ModelPlan
from llamalift.plan.plan import Plan
from llamalift.plan.sizing.capacity import loaded_at_once, need
from llamalift.plan.sizing.memory import MIB, checkpoint_bytes
from llamalift.values.facts import Capacity, Facts

# llama-server's defaults.
PROMPT_CACHE_MIB = 8192
CHECKPOINTS = 32
_PROMPT_FLAGS = ("--cache-ram", "-cram")
_CHECKPOINT_FLAGS = ("--ctx-checkpoints", "--swa-checkpoints", "-ctxcp")
# b11312 has this flag and saves only the window in a checkpoint. b9222 does neither.
_NEWER_FLAG = "--checkpoint-min-step"
# Of the RAM that the models leave, a tenth stays free, and so much for each server's requests.
_USABLE_SHARE = 0.9
_PROCESS_MIB = 512
# A limit is a multiple of this, since a host's total differs a little from one boot to the next.
_STEP_MIB = 256
# The server makes two near the end of each prompt. Without them it reads every prompt anew.
_USEFUL_CHECKPOINTS = 2


@dataclass(frozen=True)
class HostCaches:
    """The most that one model's server keeps."""

    prompt_mib: int | None
    """None where the stack has lifted the limit."""
    checkpoints: int
    """For each slot."""
    checkpoint_mib: float
    """Of one. It is 0 for a model that needs none."""
    slots: int
    prompt_capped: bool = False
    checkpoints_capped: bool = False

    @property
    def checkpoints_mib(self) -> int:
        """The checkpoints of all slots together."""
        return math.ceil(self.checkpoints * self.slots * self.checkpoint_mib)

    @property
    def total_mib(self) -> int:
        """Both caches together. A prompt cache with no limit counts as none."""
        return (self.prompt_mib or 0) + self.checkpoints_mib


def host_caches(
    models: Sequence[ModelPlan],
    capacity: Capacity,
    prompt_mib: int | None = None,
    *,
    older_build: bool = False,
) -> list[HostCaches]:
    """Return each model's caches, capped to the machine's RAM where that is known.

    A limit in `extra_args` stands. So does `prompt_mib`, which a Slurm job has settled already.
    """
    wanted = [_uncapped(model, prompt_mib, older_build=older_build) for model in models]
    if not capacity.ram_mib:
        return wanted
    loaded = loaded_at_once(models)
    spare = (capacity.ram_mib - need(models, capacity).ram) * _USABLE_SHARE - loaded * _PROCESS_MIB
    sizes = sorted((each.total_mib for each in wanted), reverse=True)[:loaded]
    if sum(sizes) <= spare or not any(sizes):
        return wanted
    share = _round_down(spare / sum(1 for size in sizes if size))
    return [
        _capped(model, caches, share, prompt_is_settled=prompt_mib is not None)
        for model, caches in zip(models, wanted, strict=True)
    ]


def plan_caches(plan: Plan, capacity: Capacity, *, older_build: bool = False) -> list[HostCaches]:
    """Return the caches of each of a plan's models."""
    if not plan.job:
        return host_caches(plan.models, capacity, older_build=older_build)
    allotted = capacity.model_copy(update={"ram_mib": capacity.ram_mib or plan.job.memory_mib})
    return host_caches(plan.models, allotted, plan.job.prompt_cache_mib, older_build=older_build)


def with_capped_caches(plan: Plan, facts: Facts, ram_mib: int, gpus: int, usage: str) -> Plan:
    """Return the plan with the flags that keep its caches within `ram_mib` of a host's RAM.

    `gpus` counts those that have memory of their own, and `usage` is the engine's --help. On a
    host with RAM to spare, nothing is added.
    """
    # A GPU that reports no size, such as the GB10, draws on the host's RAM too.
    if any(not gpu.memory_mib for gpu in facts.driver.gpus):
        gpus = 0
    capacity = Capacity(name="the host", gpu_mib=(None,) * gpus, ram_mib=ram_mib)
    limits = plan_caches(plan, capacity, older_build=_NEWER_FLAG not in usage)
    models = tuple(
        model.changed(extra_args=(*model.extra_args, *_flags(caches, usage)))
        for model, caches in zip(plan.models, limits, strict=True)
    )
    return plan.model_copy(update={"models": models})


def _flags(caches: HostCaches, usage: str) -> list[str]:
    words = []
    if caches.prompt_capped and _PROMPT_FLAGS[0] in usage:
        words += [_PROMPT_FLAGS[0], str(caches.prompt_mib)]
    known = [flag for flag in _CHECKPOINT_FLAGS if flag in usage]
    if caches.checkpoints_capped and known:
        words += [known[0], str(caches.checkpoints)]
    return words


def _uncapped(model: ModelPlan, settled_prompt_mib: int | None, *, older_build: bool) -> HostCaches:
    if model.bindings or model.locked.shape.is_encoder:
        return HostCaches(prompt_mib=0, checkpoints=0, checkpoint_mib=0, slots=model.parallel)
    prompt = _given(model, _PROMPT_FLAGS)
    count = _given(model, _CHECKPOINT_FLAGS)
    if prompt is None:
        prompt = PROMPT_CACHE_MIB if settled_prompt_mib is None else settled_prompt_mib
    if count is None:
        count = CHECKPOINTS
    size = checkpoint_bytes(model, older_build=older_build) / MIB
    return HostCaches(
        prompt_mib=None if prompt < 0 else prompt,
        checkpoints=max(0, count) if size else 0,
        checkpoint_mib=size,
        slots=model.parallel,
    )


def _capped(
    model: ModelPlan, caches: HostCaches, share: int, *, prompt_is_settled: bool
) -> HostCaches:
    """Fit both caches into `share` MiB. Each gets half, and what the other does not need."""
    prompt = caches.prompt_mib or 0
    prompt_stands = prompt_is_settled or _given(model, _PROMPT_FLAGS) is not None
    if caches.checkpoints and _given(model, _CHECKPOINT_FLAGS) is None:
        each = caches.slots * caches.checkpoint_mib
        allowed = share - prompt
        if not prompt_stands:
            allowed = max(allowed, share // 2, min(share, math.ceil(_USEFUL_CHECKPOINTS * each)))
        count = max(0, int(allowed / each))
        if count < caches.checkpoints:
            caches = replace(caches, checkpoints=count, checkpoints_capped=True)
    left = _round_down(share - caches.checkpoints_mib)
    if left < prompt and not prompt_stands:
        caches = replace(caches, prompt_mib=left, prompt_capped=True)
    return caches


def _given(model: ModelPlan, flags: Sequence[str]) -> int | None:
    """Return the number that `extra_args` gives one of the flags. The last one counts."""
    pairs = pairwise(model.extra_args)
    values = [value for word, value in pairs if word.replace("_", "-") in flags]
    if not values:
        return None
    try:
        return int(values[-1])
    except ValueError:
        # The flag is still the stack's to set, and the server says what is wrong with it.
        return 0


def _round_down(mib: float) -> int:
    return max(0, int(mib // _STEP_MIB) * _STEP_MIB)
