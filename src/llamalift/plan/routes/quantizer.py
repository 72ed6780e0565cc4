"""Where llama-quantize comes from."""

from llamalift.plan.part import Part, is_made_on_machine
from llamalift.plan.plan import Plan
from llamalift.plan.routes.choice import possible_routes
from llamalift.plan.routes.container import runs_from_image
from llamalift.plan.support import list_lacking
from llamalift.spec.quantize import FLOAT_TYPES
from llamalift.spec.routes import RouteName, route_info
from llamalift.values.lock import Recipe

OWN = "the engine's own llama-quantize"
FROM_CONDA = "llama-quantize from conda-forge's CPU build of llama.cpp"


def script_type(recipe: Recipe) -> str | None:
    """Return the recipe's type if the script writes it, so that no quantiser has to run."""
    if recipe.scripts and recipe.quantize in FLOAT_TYPES:
        return recipe.quantize.lower()
    return None


def quantizer_type(part: Part) -> str | None:
    """Return the type that llama-quantize is to make of a part, if it runs at all."""
    recipe = part.locked.recipe
    return recipe.quantize if recipe and not script_type(recipe) else None


def needs_conda_quantizer(plan: Plan, part: Part, route: RouteName) -> bool:
    """Return whether the part is quantised where the engine is known to bring no tool for it."""
    if not quantizer_type(part):
        return False
    info = route_info(route)
    has_one = info.has_quantizer or runs_from_image(plan, route)
    may_have_one = (has_one or info.takes_path) and not plan.engine.bindings
    return not (may_have_one and is_made_on_machine(part, plan.machine))


def describe_quantizer(plan: Plan, part: Part, route: RouteName | None) -> str | None:
    """Return the words for the tool that quantises a part, if any does.

    `route` is None while it is not known which one the host gets.
    """
    if not quantizer_type(part):
        return None
    routes = [route] if route else possible_routes(plan.engine, in_job=bool(plan.job))
    lacking = [name for name in routes if needs_conda_quantizer(plan, part, name)]
    if len(lacking) == len(routes):
        return FROM_CONDA
    if lacking:
        return f"{OWN}, or with install {' or '.join(lacking)} conda-forge's"
    if all(route_info(name).takes_path for name in routes):
        return "the llama-quantize beside engine.path, or else conda-forge's"
    return OWN


def why_conda_cannot_quantize(part: Part, build: int) -> str | None:
    """Return what conda-forge's build is known to lack for a part, with the remedy."""
    if not (lacking := list_lacking(part, build)):
        return None
    return (
        f"{part.locked.source} would be quantised by conda-forge's llama.cpp b{build}, which lacks "
        f"the {' and the '.join(lacking)}. Leave quantize out, or have the engine's own tool do "
        "it: that takes install: source or prebuilt, and a source that the machine downloads."
    )
