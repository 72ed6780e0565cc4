"""Whether all that a recipe needs beside its source can be had."""

from llamalift.models.convert.scripts import scripts_archive
from llamalift.models.sources import hub
from llamalift.plan.plan import Plan
from llamalift.spec.source import HubSource, parse_source
from llamalift.values.lock import Recipe
from llamalift.values.progress import ignore


def check_recipe_access(plan: Plan, recipe: Recipe) -> None:
    """Fetch the scripts, and a byte of the extra file. A locked recipe is planned without them."""
    if recipe.scripts:
        scripts_archive(recipe.scripts, plan.mirrors, plan.timeouts.stall, ignore)
    extra = recipe.extra
    if extra and extra.commit and isinstance(source := parse_source(extra.source), HubSource):
        repository = hub.Repository(source.repo, extra.commit, needs_token=extra.needs_token)
        repository.read(extra.file.path, 0, 1)
