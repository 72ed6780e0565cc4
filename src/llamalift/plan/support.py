"""What a build of llama.cpp is known to be unable to load, and what is not known."""

from llamalift.plan.drafts import FIRST_WITH_MTP
from llamalift.plan.model import ModelPlan
from llamalift.plan.model_options.answers import why_build_lacks
from llamalift.plan.part import Part
from llamalift.plan.plan import Plan
from llamalift.spec.routes import Backend
from llamalift.values.catalog.builds import (
    BUILDS,
    FIRST_WITH_ARCHITECTURE,
    FIRST_WITH_TYPE,
    next_examined,
)

# The first examined build whose GPU attention takes q4_1, q5_0 and q5_1 caches.
_MORE_CACHE_KERNELS = 11312


def why_cannot_serve(plan: Plan, build: int | None, backend: Backend) -> str | None:
    """Return why the build is known to fail one of the plan's models, with the remedy."""
    reasons = [why_cannot_load(model, build) for model in plan.models if build]
    if backend in ("cuda", "rocm"):
        reasons += [lacks_kernel(model, build) for model in plan.models]
    return next(filter(None, reasons), None)


def why_cannot_load(model: ModelPlan, build: int) -> str | None:
    """Return what the build lacks, and which has it. None if it can, or may, load the model."""
    examined = next_examined(build)
    if examined is None:
        return None
    for part in model.parts:
        if lacking := list_lacking(part, build):
            return (
                f"llama.cpp b{build} cannot load {part.locked.source}: it lacks the "
                f"{' and the '.join(lacking)}. Use b{max(lacking.values())} or newer "
                "(engine.version, or `llamalift lock` for today's default), or another file."
            )
    return _lacks_mtp(model, build, examined) or why_build_lacks(model.answers, build, examined)


def list_lacking(part: Part, build: int) -> dict[str, int]:
    """Return what a build is known to lack for a part, each with the first that has it."""
    examined = next_examined(build)
    if examined is None:
        return {}
    return {what: first for what, first in _needs(part).items() if first and first > examined}


def _lacks_mtp(model: ModelPlan, build: int, examined: int) -> str | None:
    """Return why the build cannot draft with the model's prediction layers, if it cannot.

    A build may load an architecture's prediction layers, and have no graph that runs them.
    """
    name = (model.locked.draft or model.locked).shape.architecture
    first = FIRST_WITH_MTP.get(name)
    if model.head != "mtp" or name not in FIRST_WITH_ARCHITECTURE or (first and first <= examined):
        return None
    remedy = f"Use b{first} or newer (engine.version), or remove" if first else "Remove"
    return (
        f"llama.cpp b{build} cannot draft with the prediction layers of architecture {name}. "
        f"{remedy} draft."
    )


def lacks_kernel(model: ModelPlan, build: int | None) -> str | None:
    """Return why the build cannot compute the model's attention on the GPU, if it cannot.

    On CUDA and ROCm, attention over these caches falls back to the CPU without a word.
    """
    older = build is not None and build < _MORE_CACHE_KERNELS
    if model.kv_type == "iq4_nl" or (older and model.kv_type in ("q4_1", "q5_0", "q5_1")):
        which = f"b{build} is not known to have a" if older else "has no"
        return (
            f"llama.cpp {which} GPU attention kernel for kv_type {model.kv_type}, so the CPU would "
            "compute it. Use q8_0 or q4_0."
        )
    return None


def unknown_feature_warnings(plan: Plan) -> list[str]:
    """Return a warning for each file that holds something which no examined build has."""
    warnings = []
    for part in plan.parts:
        if unknown := [what for what, first in _needs(part).items() if first is None]:
            warnings.append(
                f"{part.locked.source} has the {' and the '.join(unknown)}, which llama.cpp "
                f"b{BUILDS[-1]}, the newest build that llamalift knows, does not. The proof will "
                "tell whether the engine loads it. It may need engine.version: latest."
            )
    return warnings


def _needs(part: Part) -> dict[str, int | None]:
    """Return what the file needs of an engine, each with the first examined build that has it."""
    shape = part.locked.shape
    needs = {}
    if part.role != "vision":
        needs[f"architecture {shape.architecture}"] = FIRST_WITH_ARCHITECTURE.get(
            shape.architecture
        )
    for name in shape.tensor_types.split():
        needs[f"tensor type {name}"] = FIRST_WITH_TYPE.get(name)
    return needs
