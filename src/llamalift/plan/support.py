"""What a build of llama.cpp is known to be unable to load."""

from llamalift.plan.model import ModelPlan
from llamalift.values.builds import BUILDS, FIRST_WITH_ARCHITECTURE, FIRST_WITH_TYPE

# The release v0.9.0, which is reported to have DeepSeek V4.1 and the FP8 tensor type.
_LATER_RELEASE = 12110


def lacks(model: ModelPlan, build: int) -> str | None:
    """The reason, with the builds that would do. None when the build can, or may, load it."""
    # What an examined build lacks, all before it lack too. Of later ones nothing follows.
    examined = next((each for each in BUILDS if each >= build), None)
    if examined is None:
        return None
    for part in model.parts:
        shape = part.locked.shape
        needs = {f"tensor type {t}": FIRST_WITH_TYPE.get(t) for t in shape.tensor_types.split()}
        if part.role != "vision":
            first = FIRST_WITH_ARCHITECTURE.get(shape.architecture)
            needs = {f"architecture {shape.architecture}": first, **needs}
        if lacking := {what: n for what, n in needs.items() if n is None or n > examined}:
            return (
                f"llama.cpp b{build} cannot load {part.locked.source}: it lacks the "
                f"{' and the '.join(lacking)}. {_remedy(list(lacking.values()))}"
            )
    return None


def lacks_kernel(model: ModelPlan, build: int | None) -> str | None:
    """On CUDA and ROCm, attention over these caches falls back to the CPU without a word."""
    older = build is not None and build < BUILDS[-1]
    if model.kv_type == "iq4_nl" or (older and model.kv_type in ("q4_1", "q5_0", "q5_1")):
        which = f"b{build} is not known to have a" if older else "has no"
        return (
            f"llama.cpp {which} GPU attention kernel for kv_type {model.kv_type}, so the CPU would "
            "compute it. Use q8_0 or q4_0."
        )
    return None


def _remedy(builds: list[int | None]) -> str:
    if all(builds):
        return f"Use b{max(filter(None, builds))} or newer (engine.version), or another file."
    return (
        f"Use another file, or a build after b{BUILDS[-1]} that has it (b{_LATER_RELEASE} has "
        "DeepSeek V4.1 and FP8)."
    )
