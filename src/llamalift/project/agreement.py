"""The launches that the user agreed to in `llamalift up`, to which the provider plugin is held.

Plain Pulumi has no agreement: it shows its own preview, and asks its own question.
"""

import math
from typing import Any

from llamalift.errors import BadInput
from llamalift.plan.plan import Plan
from llamalift.project.project import Project
from llamalift.values.intent import UNREADABLE_AGREEMENT, Agreement, ApprovedLaunch


def terms_of(plan: Plan) -> dict[str, Any]:
    """Return the part of a plan that says what is rented, and what will stop it."""
    # As the plugin gets it: written out, and read again.
    return Plan(**plan.plain()).model_dump(mode="json", include={"machine", "guard"})


def require_agreed(
    project: Project, stack: str, name: str, plan: Plan, agreement: Agreement | None
) -> float:
    """Refuse a launch that was not agreed to. Return the most that it may cost an hour."""
    kind = plan.machine.kind
    if agreement is None or not (kind.has_offers or kind.is_on_cluster):
        return math.inf
    if not _binds(project, stack, agreement):
        return math.inf
    launch = agreement.launches.get(name)
    if launch and launch.terms == terms_of(plan):
        return math.inf if launch.price is None else launch.price
    if agreement.any_other:
        return math.inf
    noun = "job" if kind.is_on_cluster else "machine"
    raise BadInput(
        f"The server {name} needs a new {noun}, which you have not agreed to.",
        remedy=f"Run `llamalift up -s {stack}` again to see it. If the Pulumi program declares it "
        "only once other resources exist, or differently in a preview, pass --yes.",
    )


def approved_launch(
    project: Project, stack: str, name: str, agreement: Agreement | None
) -> ApprovedLaunch | None:
    """Return what the user agreed to for one server, if they were asked about it."""
    if agreement and _binds(project, stack, agreement):
        return agreement.launches.get(name)
    return None


def allows_volume(
    project: Project, stack: str, name: str, price: float, agreement: Agreement | None
) -> bool:
    """Return whether a volume may be made for a server, at so many USD a month."""
    if agreement is None or not _binds(project, stack, agreement):
        return True
    launch = agreement.launches.get(name)
    if launch is None:
        return agreement.any_other
    return launch.volume_price is not None and price <= launch.volume_price


def _binds(project: Project, stack: str, agreement: Agreement) -> bool:
    # A hook inherits the variable, and may run Pulumi on another stack.
    is_own = (agreement.project, agreement.stack) == (project.ensure_id(), stack)
    return is_own or agreement == UNREADABLE_AGREEMENT
