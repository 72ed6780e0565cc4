"""Which CUDA a stack's source build or wheel needs: the versions, and how much of the toolkit."""

from llamalift.plan import cuda
from llamalift.plan.plan import Plan
from llamalift.plan.routes import bindings
from llamalift.plan.routes.versions import build_in, route_version
from llamalift.spec.sections.engine import Route
from llamalift.values.builds import may_need_nvml
from llamalift.values.facts import Facts

# A model with IQ tensors loads and answers, in nonsense, so the proof would pass.
_MISCOMPILES_IQ = "13.2"


def cuda_versions(plan: Plan, facts: Facts, route: Route, locked: str | None = None) -> list[str]:
    """Return the versions that suit the host and the models, best first, or raise Unsuitable."""
    if route == "wheel":
        versions = bindings.wheel_cudas(facts, locked, plan.engine.cuda)
    else:
        versions = cuda.suitable_toolkits(facts.driver, locked, plan.engine.cuda)
    if not _has_iq_tensors(plan):
        return versions
    if versions == [_MISCOMPILES_IQ]:
        raise cuda.Unsuitable(
            f"CUDA {_MISCOMPILES_IQ} miscompiles the model's IQ quantisation; set engine.cuda to "
            "another version"
        )
    return [version for version in versions if version != _MISCOMPILES_IQ]


def toolkit_kind(plan: Plan) -> str:
    """Return how much of the toolkit the stack's compile needs."""
    if plan.engine.toolkit == "minimal" and may_need_nvml(build_in(route_version(plan, "source"))):
        return "minimal+nvml"
    return plan.engine.toolkit


def _has_iq_tensors(plan: Plan) -> bool:
    shapes = (part.locked.shape for model in plan.models for part in model.parts)
    return any(name.startswith("IQ") for shape in shapes for name in shape.tensor_types.split())
