"""What `plan` says of a file that is converted or quantised."""

from llamalift.plan.model import ModelPlan
from llamalift.plan.part import Part, is_made_on_machine
from llamalift.plan.routes.forecast import on_offer
from llamalift.plan.routes.quantizer import describe_quantizer
from llamalift.workflows.plan import PlanResult


def recipe_rows(part: Part, result: PlanResult) -> list[tuple[str, str]]:
    """Return the rows that say by what and where a part is made, if it has a recipe."""
    if not (recipe := part.locked.recipe):
        return []
    lines = []
    if recipe.scripts:
        lines.append(f"converted by the script of llama.cpp {recipe.scripts.build}")
    if tool := _describe_quantizer(part, result):
        matrix = f" with {recipe.imatrix.source}" if recipe.imatrix else ""
        lines.append(f"quantised to {recipe.quantize}{matrix} by {tool}")
    if part.key in result.cached_results:
        lines.append("The cache has the result, so nothing has to be made.")
    elif result.plan.machine.kind.is_this_computer:
        lines.append("`up` makes it once.")
    elif is_made_on_machine(part, result.plan.machine):
        lines.append("The machine makes it, which spares an upload.")
    else:
        lines.append("This computer makes it, before there is a machine.")
    return [("Recipe", lines[0]), *(("", line) for line in lines[1:])]


def recipe_json(model: ModelPlan, result: PlanResult) -> dict[str, object]:
    """Return the same of a model's main file, as JSON."""
    part = model.main
    if not (recipe := part.locked.recipe):
        return {"recipe": None}
    return {
        "recipe": {
            "scripts": recipe.scripts.build if recipe.scripts else None,
            "quantize": recipe.quantize,
            "imatrix": recipe.imatrix.source if recipe.imatrix else None,
            "quantizer": _describe_quantizer(part, result),
            "on_machine": is_made_on_machine(part, result.plan.machine),
            "cached": part.key in result.cached_results,
        }
    }


def _describe_quantizer(part: Part, result: PlanResult) -> str | None:
    route = result.engine.route or result.engine.locked_route
    return describe_quantizer(on_offer(result.plan, result.offer), part, route)
