"""Whether conda-forge's llama-quantize will do, where the engine brings none."""

from llamalift.errors import BadInput
from llamalift.plan.part import Part
from llamalift.plan.plan import Plan
from llamalift.plan.routes.quantizer import needs_conda_quantizer, why_conda_cannot_quantize
from llamalift.provision.engine.conda_packages import find_conda_build
from llamalift.spec.routes import RouteName
from llamalift.storage.results import has_result
from llamalift.values.catalog.builds import build_number
from llamalift.values.facts import Facts


def require_quantizers(plan: Plan, route: RouteName, facts: Facts) -> None:
    """Raise if a part that has yet to be made needs a newer tool than this route would get."""
    for part in plan.made_parts:
        if needs_conda_quantizer(plan, part, route) and not has_result(plan, part):
            require_conda_quantizer(plan, part, facts)


def require_conda_quantizer(plan: Plan, part: Part, facts: Facts) -> None:
    """Raise if conda-forge's newest build for such a host is too old for the part."""
    newest = find_conda_build(None, "cpu", facts, plan.mirrors.conda)
    require_quantizes(part, build_number(newest))


def require_quantizes(part: Part, build: int) -> None:
    """Raise if that build of conda-forge's is known to be too old for the part."""
    if reason := why_conda_cannot_quantize(part, build):
        raise BadInput(reason)
