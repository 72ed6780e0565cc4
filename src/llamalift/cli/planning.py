"""`plan` and `lock`."""

from pathlib import Path

from llamalift.cli.render.drafts import drafting_json, drafting_rows
from llamalift.cli.render.memory import (
    context_row,
    memory_json,
    memory_rows,
    serving_rows,
    show_rows,
)
from llamalift.cli.render.output import Output
from llamalift.infra.driver.backend import chosen_backend
from llamalift.infra.driver.config import refuse_unread_config
from llamalift.infra.driver.program import is_standard
from llamalift.models.drafts import OfferedDraft, offered_drafts
from llamalift.models.finder import Finder
from llamalift.plan.model import ModelPlan
from llamalift.plan.offers import expected_room, offer_room, preference
from llamalift.plan.part import Part
from llamalift.plan.plan import Plan
from llamalift.plan.routes.bindings import ONE_AT_A_TIME
from llamalift.plan.routes.choice import possible_routes
from llamalift.plan.routes.forecast import engine_bytes
from llamalift.plan.routes.versions import describe_version, route_version
from llamalift.plan.sizing.capacity import shortage
from llamalift.plan.sizing.fitting import what_fits
from llamalift.planner.planning import make_plan, plan_stack, resolved
from llamalift.planner.preflight import ranked_offers
from llamalift.planner.warnings import cautions
from llamalift.project.lockfile import read_lock, write_lock
from llamalift.project.project import Project
from llamalift.provision.routes.published import expected_engine
from llamalift.spec.load import at_lines, load_spec
from llamalift.spec.sections.engine import Route
from llamalift.values.lock import Lock, Resolved
from llamalift.values.machine import Offer
from llamalift.values.progress import size

_RUNNERS_UP = 3
_OWN_PROGRAM = (
    "The Pulumi program has been changed, and this shows only the stack file's server. `up` shows "
    "and prices every machine before it asks."
)


def show_plan(output: Output, project: Project, stack: str) -> None:
    notes = []

    def note(message: str) -> None:
        notes.append(message)
        output.note(message)

    with output.working(), at_lines(project.stack_file(stack)):
        refuse_unread_config(project, stack)
        plan = plan_stack(project, stack, commit=False, report=output.report("models"))
        offers = ranked_offers(plan, warn=note)
        drafts = _offered_drafts(output, project, stack, plan)
        route, version, why = _route(plan, offers)
    engine = engine_bytes(plan, route)
    is_preferred = offers and preference(plan.machine, offers[0]) == plan.preferred_gpu
    kept = ", as the lock file prefers" if is_preferred else ""
    room = expected_room(plan, offers[0] if offers else None)
    download, upload = _transfers(plan)
    own = plan.machine.login
    rows = [
        ("Machine", f"{offers[0] if offers else own or 'this computer'}{kept}"),
        *([("Job", f"{plan.job}; Slurm would take it")] if plan.job else []),
        *((f"Choice {n}", str(offer)) for n, offer in enumerate(offers[1 : 1 + _RUNNERS_UP], 2)),
        ("Engine", f"{plan.engine.server}, backend {plan.engine.backend}, install {route}{why}"),
        ("Build", _build_words(plan, route, version)),
    ]
    others = [(str(offer), offer_room(offer, plan.engine)) for offer in offers]
    for model, offered in zip(plan.models, drafts, strict=True):
        rows += _model_rows(model) + drafting_rows(model, offered) + memory_rows(model, room, plan)
        rows.append(context_row(model, plan.models, room, others))
    rows += serving_rows(plan, room)
    if plan.packages:
        rows.append(("Packages", ", ".join(plan.packages)))
    if plan.keep:
        rows.append(("Keep", f"{', '.join(plan.keep.folders)}, in {plan.keep.place}"))
    moved = [f"{size(n)} to {way}" for way, n in (("download", download), ("upload", upload)) if n]
    moved += [f"about {size(engine)} for the engine"] if engine else []
    rows.append(("Transfer", ", ".join(moved) or "none: the files are used where they lie"))
    unrented = "what the site charges for the job" if plan.job else "nothing is rented"
    rows.append(("Cost", _cost(offers[0]) if offers else unrented))
    output.say(f"Stack {stack}")
    show_rows(output, rows)
    warnings = [ONE_AT_A_TIME] * (plan.engine.bindings and plan.engine.serve)
    warnings += cautions(project, plan, bool(chosen_backend(project)))
    if not is_standard(project):
        warnings.append(_OWN_PROGRAM)
    if reason := shortage(plan.models, room):
        warnings.append(f"{reason}.\n{what_fits(plan.models, room)}")
    for warning in warnings:
        output.note(f"warning: {warning}")
    output.result(
        {
            "stack": stack,
            "install": route,
            "build": version,
            "models": [
                {**memory_json(model, room, plan), **drafting_json(model, offered)}
                for model, offered in zip(plan.models, drafts, strict=True)
            ],
            "offers": [offer.plain() for offer in offers],
            "job": plan.job and plan.job.plain(),
            "warnings": warnings,
            "notes": notes,
            "download_bytes": download,
            "upload_bytes": upload,
            "usd_per_hour": offers[0].price if offers else 0,
        }
    )


def renew_lock(output: Output, project: Project, stack: str) -> None:
    spec = load_spec(project.stack_file(stack))
    with output.working(), at_lines(project.stack_file(stack)):
        plan = make_plan(project, spec, Resolved(), True, output.report("models"))
    lock = Lock(resolved=resolved(plan))
    write_lock(project.lock_file(stack), lock)
    output.say(f"Wrote {project.lock_file(stack)}.")
    output.result(lock.plain())


def _offered_drafts(
    output: Output, project: Project, stack: str, plan: Plan
) -> list[list[OfferedDraft]]:
    """Return the heads that each model could have. A locked model is planned without the Hub."""
    finder = Finder(project.root, False, plan.timeouts.stall, output.report("models"))
    locked = {model.source for model in read_lock(project.lock_file(stack)).resolved.models}
    return [offered_drafts(finder, m, ask_hub=m.locked.source not in locked) for m in plan.models]


def _cost(offer: Offer) -> str:
    basis = f", by {offer.price_basis}; disk and traffic come on top" * bool(offer.price_basis)
    return f"${offer.price:.2f} an hour{basis}"


def _route(plan: Plan, offers: list[Offer]) -> tuple[str, str | None, str]:
    """The route, its version, and what to add when the stack does not name the route."""
    routes = _open_routes(plan)
    if offers:
        expected = expected_engine(plan, offers[0])
        why = f", since {expected.choice.why} (the host may force another)"
        return expected.choice.route, expected.version, why if len(routes) > 1 else ""
    if len(routes) == 1:
        return routes[0], route_version(plan, routes[0]), ""
    if locked := next((route for route in routes if route == plan.preferred_install), None):
        return "auto", route_version(plan, locked), f": {locked}, which the lock file names"
    why = f": the quickest of {', '.join(routes)} that works on the host"
    return "auto", plan.engine.version, why


def _open_routes(plan: Plan) -> list[Route]:
    return [route for route in possible_routes(plan.engine) if not (plan.job and route == "docker")]


def _build_words(plan: Plan, route: str, version: str | None) -> str:
    if version:
        return describe_version(plan, version)
    if route == "existing":
        return "that of the host's own program"
    if route == "conda":
        return "conda-forge's newest that suits the host"
    return ", ".join(
        f"{route_version(plan, each) or 'the newest'} by {each}" for each in _open_routes(plan)
    )


def _model_rows(model: ModelPlan) -> list[tuple[str, str]]:
    rows = []
    for part in model.parts:
        name = f"{model.alias}, " if part.role == "main" else ""
        words = f"{name}{size(part.size)} from {part.locked.source}"
        chosen = part.locked.files[0].path
        # A tag, a folder or a repository may stand for any of several files.
        if not (part.locked.converted or words.lower().endswith(".gguf")):
            words += f" ({chosen})"
        rows.append(("Model" if part.role == "main" else part.role.capitalize(), words))
    return rows


def _transfers(plan: Plan) -> tuple[int, int]:
    """The bytes of models that a new host downloads, and those that are uploaded to it."""
    parts = {part.host_files()[0]["path"]: part for model in plan.models for part in model.parts}
    own = sum(part.size for part in parts.values() if part.origin == "file")
    fetched = sum(part.size for part in parts.values() if part.origin != "cluster") - own
    # Safetensors come to this computer first, unless they have been converted already.
    fetched += sum(p.size for p in parts.values() if p.locked.commit and _is_unconverted(p))
    return fetched, 0 if plan.machine.cloud == "local" else own


def _is_unconverted(part: Part) -> bool:
    return part.locked.converted and not Path(part.locations[0]).exists()
