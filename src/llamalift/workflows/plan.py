"""`plan` and `lock`: what `up` would rent and install, and settling it in the lock file."""

from dataclasses import dataclass
from pathlib import Path

from llamalift.infra.driver.backend import chosen_backend
from llamalift.infra.driver.config import refuse_unread_config
from llamalift.infra.driver.program import is_standard
from llamalift.models.drafts import OfferedDraft, offered_drafts
from llamalift.models.finder import Finder
from llamalift.plan.offers import expected_capacity
from llamalift.plan.part import Part
from llamalift.plan.plan import Plan
from llamalift.plan.routes.bindings import ONE_AT_A_TIME
from llamalift.plan.routes.choice import possible_routes
from llamalift.plan.routes.forecast import engine_bytes
from llamalift.plan.routes.versions import route_version
from llamalift.plan.sizing.capacity import shortage
from llamalift.plan.sizing.fitting import what_fits
from llamalift.planner.planning import StackPlanner, plan_stack, resolved_by
from llamalift.planner.warnings import list_warnings
from llamalift.project.lockfile import read_lock, write_lock
from llamalift.project.project import Project
from llamalift.provision.routes.published import expected_engine
from llamalift.spec.load import at_lines, load_spec
from llamalift.spec.routes import RouteName
from llamalift.targets.kinds import traits_of
from llamalift.values.console import Console
from llamalift.values.facts import Capacity
from llamalift.values.intent import Intent
from llamalift.values.lock import Lock, Resolved
from llamalift.values.machine import Offer
from llamalift.workflows.stack import Stack

_OWN_PROGRAM = (
    "The Pulumi program has been changed, and this shows only the stack file's server. `up` shows "
    "and prices every machine before it asks."
)


@dataclass(frozen=True)
class EnginePreview:
    """How the engine would be installed, as far as can be told without the host."""

    routes: list[RouteName]
    """Those that the stack and its kind of machine allow."""
    route: RouteName | None
    """The one that is expected. None if only the host can tell."""
    version: str | None
    why: str | None = None
    """Why that route, where an offer decides among several."""
    locked_route: RouteName | None = None
    """The one that the lock file names, if only the host can tell."""

    @property
    def install(self) -> str:
        """The route as `engine.install` would spell it."""
        return self.route or "auto"


@dataclass(frozen=True, kw_only=True)
class PlanResult:
    """What `up` would do for the stack file's server."""

    plan: Plan
    offers: list[Offer]
    """In the order that they would be tried. Empty if nothing is rented."""
    capacity: Capacity
    """The memory that the first offer has, or that the host is expected to."""
    engine: EnginePreview
    offered_drafts: list[list[OfferedDraft]]
    """For each model, the draft heads that it could have."""
    download_bytes: int
    upload_bytes: int
    engine_bytes: int | None
    warnings: list[str]
    notes: list[str]
    """What was said of the stock on the way."""


def preview_stack(stack: Stack, intent: Intent, console: Console) -> PlanResult:
    """Plan the stack file's server and rank its offers. Nothing is written or rented."""
    project = stack.project
    notes = []

    def note(message: str) -> None:
        notes.append(message)
        console.note(message)

    with console.working(), at_lines(project.stack_file(stack.name)):
        refuse_unread_config(project, stack.name)
        report = console.report("models")
        plan = plan_stack(project, stack.name, intent=intent, commit=False, report=report)
        offers = stack.target(plan, intent).rank_offers(plan, note)
        drafts = _find_offered_drafts(stack, plan, console)
        engine = _preview_engine(plan, offers)
    capacity = expected_capacity(plan, offers[0] if offers else None)
    download_bytes, upload_bytes = _count_transfers(plan)
    return PlanResult(
        plan=plan,
        offers=offers,
        capacity=capacity,
        engine=engine,
        offered_drafts=drafts,
        download_bytes=download_bytes,
        upload_bytes=upload_bytes,
        engine_bytes=engine_bytes(plan, engine.install),
        warnings=_collect_warnings(project, plan, capacity),
        notes=notes,
    )


def renew_lock(stack: Stack, intent: Intent, console: Console) -> Lock:
    """Resolve the stack's models and engine as if it had no lock file, write one, and return it."""
    project = stack.project
    stack_file = project.stack_file(stack.name)
    spec = load_spec(stack_file)
    with console.working(), at_lines(stack_file):
        planner = StackPlanner(project, intent, commit=True, report=console.report("models"))
        plan = planner.make_plan(spec, Resolved())
    lock = Lock(resolved=resolved_by(plan))
    write_lock(project.lock_file(stack.name), lock)
    return lock


def _find_offered_drafts(stack: Stack, plan: Plan, console: Console) -> list[list[OfferedDraft]]:
    """Return the heads that each model could have. A locked model is planned without the Hub."""
    report = console.report("models")
    finder = Finder(stack.project.root, convert=False, stall=plan.timeouts.stall, report=report)
    lock = read_lock(stack.project.lock_file(stack.name))
    locked = {model.source for model in lock.resolved.models}
    return [
        offered_drafts(finder, model, ask_hub=model.locked.source not in locked)
        for model in plan.models
    ]


def _preview_engine(plan: Plan, offers: list[Offer]) -> EnginePreview:
    routes = possible_routes(plan.engine, in_job=traits_of(plan).queued)
    if offers:
        expected = expected_engine(plan, offers[0])
        why = expected.choice.why if len(routes) > 1 else None
        return EnginePreview(routes, expected.choice.route, expected.version, why)
    if len(routes) == 1:
        return EnginePreview(routes, routes[0], route_version(plan, routes[0]))
    for route in routes:
        if route == plan.preferred_install:
            return EnginePreview(routes, None, route_version(plan, route), locked_route=route)
    return EnginePreview(routes, None, plan.engine.version)


def _collect_warnings(project: Project, plan: Plan, capacity: Capacity) -> list[str]:
    warnings = []
    if plan.engine.bindings and plan.engine.serve:
        warnings.append(ONE_AT_A_TIME)
    warnings += list_warnings(project, plan, shared_state=bool(chosen_backend(project)))
    if not is_standard(project):
        warnings.append(_OWN_PROGRAM)
    if reason := shortage(plan.models, capacity):
        warnings.append(f"{reason}.\n{what_fits(plan.models, capacity)}")
    return warnings


def _count_transfers(plan: Plan) -> tuple[int, int]:
    """Return the bytes of models that are downloaded for a new host, and those uploaded to it."""
    by_path = {part.host_files()[0]["path"]: part for model in plan.models for part in model.parts}
    parts = by_path.values()
    download = sum(part.size for part in parts if part.origin not in ("file", "cluster"))
    # Safetensors come to this computer first, unless they have been converted already.
    download += sum(part.size for part in parts if part.locked.commit and _is_unconverted(part))
    if traits_of(plan).shares_files:
        return download, 0
    return download, sum(part.size for part in parts if part.origin == "file")


def _is_unconverted(part: Part) -> bool:
    return part.locked.converted and not Path(part.locations[0]).exists()
