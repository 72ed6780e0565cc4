"""Steps that put the engine on the host."""

from dataclasses import replace

from llamalift.onhost.install.archive import find_origins
from llamalift.onhost.install.build import fetch_source, read_source_commit
from llamalift.provision.context import FinishedBuild, Outcome, StepContext
from llamalift.provision.engine.builds import finished_build, pinned_source
from llamalift.provision.engine.chosen import chosen_engine, usable_devices
from llamalift.provision.fallback import may_fall_back
from llamalift.provision.routes import load_route
from llamalift.provision.steps import cache, cuda, packages
from llamalift.values.progress import Report


def needs_source(context: StepContext) -> bool:
    """Return whether llama.cpp has to be compiled. The bindings bring their own copy of it."""
    return finished_build(context) is None and not context.plan.engine.bindings


def bring_source(context: StepContext, report: Report) -> Outcome:
    """Fetch the pinned commit of llama.cpp."""
    wanted = pinned_source(context)
    agent = context.agent.reach_online()
    if agent.call(read_source_commit) == wanted.commit:
        return Outcome(changed=False, text=f"llama.cpp {wanted.version} is there")
    agent.start(fetch_source, name="source", report=report)(
        repository=context.plan.mirrors.llama_cpp,
        commit=wanted.commit,
        stall=context.plan.timeouts.stall,
    )
    return Outcome(changed=True, text=f"fetched llama.cpp {wanted.version}")


def install_engine(context: StepContext, report: Report) -> Outcome:
    """Compile, pull, install or find the engine, by the stack's route."""
    found = finished_build(context)
    if found is None:
        outcome = _install(context, report)
    else:
        outcome = _use_build(context, found, report) or _compile_anew(context, found, report)
    # The next route can then be installed while the model is still on its way.
    if may_fall_back(context):
        usable_devices(context)
    return outcome


def _install(context: StepContext, report: Report) -> Outcome:
    outcome = load_route(context.route.name).install(context, report)
    # Asked now, while the model is still on its way.
    chosen_engine(context)
    return outcome


def _use_build(context: StepContext, found: FinishedBuild, report: Report) -> Outcome | None:
    """Make a finished build the engine. Return None if it is missing or does not run."""
    if found.manifest and not context.found.has_tried_restore:
        cache.restore_build(context, report)
    folder = found.build.folder
    origin = context.agent.call(find_origins, folders=[folder]).get(folder)
    if origin is None:
        return None
    outcome = _install(context, report)
    engine = chosen_engine(context)
    # No compile would bring the driver's library back.
    excused = origin == "compiled" or "libcuda.so" in engine["help"] + engine["listing"]
    return outcome if engine["runs"] or excused else None


def _compile_anew(context: StepContext, bad: FinishedBuild, report: Report) -> Outcome:
    """Compile after all, with the steps that were skipped, or did less, for the cached build."""
    cache.drop_build(context, bad.build)
    packages.install_tools(context, report)
    if cuda.needs_cuda(context):
        cuda.add_keyring(context, report)
        context.record(cuda.install_cuda(context, report))
    if needs_source(context):
        bring_source(context, report)
    outcome = _install(context, report)
    return replace(outcome, changed=True, text=f"{outcome.text}, since the cached build was bad")
