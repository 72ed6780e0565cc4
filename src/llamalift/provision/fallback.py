"""With `install: auto`, a route that fails for its own reasons gives way to the next."""

import re
from collections.abc import Sequence

from llamalift.debug import log_swallowed
from llamalift.errors import LlamaliftError
from llamalift.onhost.system import operations
from llamalift.plan.support import unknown_feature_warnings
from llamalift.provision.context import Outcome, Step, StepContext, StepWatcher
from llamalift.provision.prove import GpuUnseen, UnfitModel
from llamalift.provision.routes import load_route
from llamalift.provision.routes.selection import choose_route
from llamalift.provision.scheduler import (
    SERVING_STEPS,
    StepFailed,
    known_error_in,
    log_of,
    run_steps,
)
from llamalift.remote.host import Unreachable
from llamalift.values.timeline import Span

_INSTALLING = (
    "tools",
    "keyring",
    "cuda",
    "docker",
    "sdk",
    "source",
    "wheel",
    "venv",
    "pip",
    "engine",
)
_CRASHED = re.compile(r"Segmentation fault|Bus error")


def run_with_fallback(
    context: StepContext, steps: Sequence[Step], watcher: StepWatcher
) -> list[Span]:
    """Run the steps, and again for each next route. The model's download goes on meanwhile."""
    while True:
        try:
            return run_steps(context, steps, watcher, by_name=False)
        except StepFailed as failure:
            context.agent.cancel.clear()
            if not (_is_the_routes_fault(context, failure) and _another_is_open(context)):
                raise
            route = context.route.name
            if route == context.locked.install:
                failure.note(
                    f"No other route is tried, since the lock file names install {route}. To let "
                    "auto choose again, run `llamalift lock`, then `up`."
                )
                raise
            reason = _describe_failure(context, failure)
            _end_operations(context)
            context.give_up_route(reason)
            warning = (
                f"warning: install {route} failed: {reason}. Trying install {context.route.name} "
                "on this machine; the model is kept."
            )
            watcher.finished(failure.step, Outcome(changed=True, text=warning))


def may_fall_back(context: StepContext) -> bool:
    """Return whether another route would be tried if the present one failed."""
    return context.route.name != context.locked.install and _another_is_open(context)


def _another_is_open(context: StepContext) -> bool:
    failed = {**context.failed_routes, context.route.name: "it failed"}
    try:
        choose_route(context.plan, context.facts, context.backend, failed=failed)
    except LlamaliftError as error:
        log_swallowed(error)
        return False
    return True


def _is_the_routes_fault(context: StepContext, failure: StepFailed) -> bool:
    """Return whether another route may do better.

    A bad model, flag or host would fail one route after another, the compile last and at a price.
    """
    error = failure.error
    if isinstance(error, Unreachable | UnfitModel):
        return False
    known = known_error_in(context, error)
    if failure.step in _INSTALLING or isinstance(error, GpuUnseen):
        return known is None or known.blames != "host"
    if failure.step not in SERVING_STEPS:
        return False
    if known is None:
        if load_route(context.route.name).is_suspect:
            return bool(log_of(error))
        return bool(_CRASHED.search(log_of(error)))
    if known.blames == "build's age":
        return not unknown_feature_warnings(context.plan)
    return known.blames == "engine"


def _describe_failure(context: StepContext, failure: StepFailed) -> str:
    """Return the error and its cause, on one line."""
    known = known_error_in(context, failure.error)
    logged = log_of(failure.error).strip().splitlines()
    if known:
        cause = known.cause
    elif logged and failure.step in ("engine", *SERVING_STEPS):
        cause = f"Its last words: {logged[-1][:200]}"
    else:
        cause = ""
    return " ".join(f"{failure.error} {cause}".split()).rstrip(".")


def _end_operations(context: StepContext) -> None:
    """End the route's other work, which would only take the link and the cores from the next."""
    for name in context.agent.call(operations.list_running):
        if name in _INSTALLING:
            context.agent.call(operations.end, name=name)
