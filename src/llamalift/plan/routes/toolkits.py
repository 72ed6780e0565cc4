"""Which CUDA a stack's source build or wheel needs: the versions, and how much of the toolkit."""

from llamalift.plan import cuda
from llamalift.plan.plan import Plan
from llamalift.plan.routes import bindings
from llamalift.plan.routes.versions import build_in, route_version
from llamalift.spec.routes import RouteName, route_info
from llamalift.values.catalog.builds import may_need_nvml
from llamalift.values.facts import Facts

# A model with IQ tensors loads and answers, in nonsense, so the proof would pass.
_MISCOMPILES_IQ = "13.2"


def cuda_versions(
    plan: Plan, facts: Facts, route: RouteName, locked: str | None = None
) -> list[str]:
    """Return the versions that suit the host and the models, best first, or raise Unsuitable."""
    if route_info(route).compiles:
        versions = cuda.suitable_toolkits(facts.driver, locked, plan.engine.cuda)
    else:
        versions = bindings.wheel_cudas(facts, locked, plan.engine.cuda)
    if not _has_iq_tensors(plan):
        return versions
    if versions == [_MISCOMPILES_IQ]:
        raise cuda.Unsuitable(
            f"CUDA {_MISCOMPILES_IQ} miscompiles the model's IQ quantisation; set engine.cuda to "
            "another version"
        )
    return [version for version in versions if version != _MISCOMPILES_IQ]


def toolkit_kind(plan: Plan, route: RouteName) -> str:
    """Return how much of the toolkit the stack's compile needs."""
    if plan.engine.toolkit == "minimal" and may_need_nvml(build_in(route_version(plan, route))):
        return "minimal+nvml"
    return plan.engine.toolkit


def require_nvidia_repository(plan: Plan, facts: Facts, lacking: str) -> None:
    """Raise Unsuitable if apt would have to add `lacking` on a system with no pinned keyring."""
    if facts.apt and not cuda.keyring_sha256(facts, plan.mirrors):
        raise cuda.Unsuitable(
            f"the host lacks {lacking}, which llamalift installs only on Ubuntu 22.04, "
            "Ubuntu 24.04 and Debian 12, and it is "
            f"{facts.system} {facts.system_version} on {facts.arch}; for "
            "another system, set mirrors.nvidia_keyring_sha256"
        )


def _has_iq_tensors(plan: Plan) -> bool:
    shapes = (part.locked.shape for part in plan.parts)
    return any(name.startswith("IQ") for shape in shapes for name in shape.tensor_types.split())
