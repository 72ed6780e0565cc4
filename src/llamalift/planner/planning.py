"""From a stack file to a plan."""

import os
from contextlib import ExitStack, closing
from dataclasses import dataclass
from pathlib import Path

from llamalift.errors import BadInput
from llamalift.models.fit_to import target_of
from llamalift.models.resolve import Resolver
from llamalift.models.several import plan_models
from llamalift.models.sources import hub
from llamalift.models.sources.model_list import with_listed
from llamalift.plan.job import allocation_of, plan_job, require_suits_slurm
from llamalift.plan.plan import Plan
from llamalift.plan.routes import prebuilt
from llamalift.plan.routes.choice import possible_routes, require_new_enough
from llamalift.plan.server.build_flags import require_known_flags
from llamalift.planner.releases import resolve_commit, resolve_release
from llamalift.project.kept import planned
from llamalift.project.lockfile import is_strict, list_changes, read_lock, update_lock
from llamalift.project.project import DEFAULT_NAME, Project
from llamalift.spec.fields import BadKey
from llamalift.spec.load import at_lines, load_spec
from llamalift.spec.sections.machine import MachineSpec
from llamalift.spec.stack import Spec
from llamalift.targets.rented.stock import in_stock
from llamalift.targets.slurm.files import FilesOnCluster
from llamalift.values.lock import Resolved
from llamalift.values.progress import Report, ignore

MAX_STACKS = 1000


@dataclass(frozen=True, kw_only=True)
class PlanRequest:
    """Whose plan is wanted, and what making it may write."""

    stack: str
    name: str = DEFAULT_NAME
    """The server's."""
    lock_file: Path
    commit: bool
    """Convert safetensors and write the lock file. Without this, nothing is written."""
    locked: bool
    """Refuse a plan that differs from the lock file."""


def plan_stack(
    project: Project,
    stack: str,
    commit: bool,
    report: Report = ignore,
    *,
    locked: bool | None = None,
) -> Plan:
    """Return the plan of the server that a stack file describes. Errors name the file's line."""
    locked = is_strict() if locked is None else locked  # TRANSITION
    path = project.stack_file(stack)
    request = PlanRequest(
        stack=stack, lock_file=project.lock_file(stack), commit=commit, locked=locked
    )
    with at_lines(path):
        return plan_server(project, load_spec(path), request, report)


def plan_spec(  # TRANSITION
    project: Project,
    spec: Spec,
    lock_file: Path,
    commit: bool,
    report: Report,
    stack: str | None = None,
    name: str = DEFAULT_NAME,
) -> Plan:
    stack = stack or lock_file.name.removesuffix(".lock.json")
    request = PlanRequest(
        stack=stack, name=name, lock_file=lock_file, commit=commit, locked=is_strict()
    )
    return plan_server(project, spec, request, report)


def plan_server(project: Project, spec: Spec, request: PlanRequest, report: Report) -> Plan:
    """Return one server's plan, which keeps to its lock file wherever the spec allows."""
    # Only here, so that nothing keeps `status` and `down` from working.
    if len(project.stacks()) > MAX_STACKS:
        raise BadInput(
            f"{project.root / 'stacks'} holds more than {MAX_STACKS:,} stack files.",
            remedy="Delete some, or move them to another project.",
        )
    lock_file = request.lock_file
    lock = read_lock(lock_file)
    if request.locked and not lock_file.exists():
        raise BadInput(
            f"--locked needs {lock_file}.", remedy="Run `llamalift lock`, or `up` without it."
        )
    plan = make_plan(project, spec, lock.resolved, convert=request.commit, report=report)
    observed = lock.observed
    if changes := list_changes(lock.resolved, resolved_by(plan)):
        if request.locked:
            raise BadInput(
                f"--locked allows no change to {lock_file.name}, and {'; '.join(changes)}.",
                remedy="Undo that, or run `llamalift lock`.",
            )
        # The GPU was chosen for other models.
        observed = observed.model_copy(update={"gpu": None})
    if request.commit:
        update_lock(lock_file, locked=request.locked, resolved=resolved_by(plan), observed=observed)
    additions = {
        "preferred_gpu": observed.gpu if spec.machine.gpu == "auto" else None,
        "preferred_install": observed.install,
        "preferred_version": observed.default_version,
        "keep": planned(project, request.stack, request.name, spec),
    }
    plan = plan.model_copy(update=additions)
    # The lock may hold the route to an older build than the default.
    require_new_enough(plan)
    require_known_flags(plan)
    return plan


def make_plan(
    project: Project, spec: Spec, locked: Resolved, convert: bool, report: Report
) -> Plan:
    """Resolve a spec's models and engine, keeping what `locked` holds, and return its plan.

    No lock file is read or written. With `convert`, safetensors are converted to GGUF.
    """
    machine = _with_key_found(project, spec.machine)
    with ExitStack() as connections:
        cluster = None
        if machine.slurm:
            require_suits_slurm(spec)
            files = FilesOnCluster(machine.login, allocation_of(spec), spec.timeouts.connect)
            cluster = connections.enter_context(closing(files))
            spec = with_listed(spec, project.root, cluster)
        resolver = Resolver(project.root, convert, spec.timeouts.stall, report, cluster)
        target = target_of(spec, lambda: in_stock(machine), locked.models)
        models = plan_models(resolver, spec, locked.models, target)
    spec = _with_hub_mirror(spec)
    release = resolve_release(spec, locked)
    if release and spec.engine.version:
        engine = spec.engine.model_copy(update={"version": release.version})
        spec = spec.model_copy(update={"engine": engine})
    compiles = "source" in possible_routes(spec.engine) and not spec.engine.bindings
    plan = Plan(
        machine=machine,
        engine=spec.engine,
        release=release,
        source=resolve_commit(spec, locked.engine) if compiles else None,
        models=models,
        server=spec.server,
        guard=spec.guard,
        packages=spec.packages,
        cache=spec.cache,
        mirrors=spec.mirrors,
        timeouts=spec.timeouts,
        job=plan_job(spec, models),
    )
    aliases = [model.alias for model in plan.models]
    if twice := next((alias for alias in aliases if aliases.count(alias) > 1), None):
        raise BadKey("models.alias", f"two models are called {twice}. Give each its own alias.")
    require_new_enough(plan)
    return plan


def resolved_by(plan: Plan) -> Resolved:
    """Return the part of a lock file that a plan settles: its models' files and its engine."""
    models = tuple(model.locked for model in plan.models)
    return Resolved(models=models, engine=plan.source, release=plan.release)


resolved = resolved_by  # TRANSITION


def _with_hub_mirror(spec: Spec) -> Spec:
    """Have the prebuilt programs, which lie on the Hub, follow HF_ENDPOINT as the models do."""
    if spec.mirrors.prebuilt or hub.endpoint() == prebuilt.HUB:
        return spec
    mirrors = spec.mirrors.model_copy(update={"prebuilt": f"{hub.endpoint()}/{prebuilt.BUCKET}"})
    return spec.model_copy(update={"mirrors": mirrors})


def _with_key_found(project: Project, machine: MachineSpec) -> MachineSpec:
    if not machine.key_file:
        return machine
    path = project.root / Path(os.path.expanduser(machine.key_file))
    if not path.is_file() or path.suffix == ".pub":
        raise BadInput(
            f"machine.key_file: there is no private key at {path}.", remedy="Correct the path."
        )
    return machine.model_copy(update={"key_file": str(path)})
