"""With `install: auto`, a route that fails for its own reasons gives way to the next."""

import re
from collections.abc import Sequence

from llamalift.errors import LlamaliftError
from llamalift.onhost.runtime.wire import HostError
from llamalift.plan.routes.choice import choose_route
from llamalift.plan.support import unknown_to_tables
from llamalift.provision.context import Step, StepContext
from llamalift.provision.prove import GpuUnseen
from llamalift.provision.scheduler import StepFailed, Watcher, run_steps, sign_in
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


def run_routes(setup: StepContext, steps: Sequence[Step], watcher: Watcher) -> list[Span]:
    """Run the steps, and again for each next route. The model's download goes on meanwhile."""
    while True:
        try:
            return run_steps(setup, steps, watcher, asked=False)
        except StepFailed as failure:
            setup.agent.cancel.clear()
            if not (_is_the_routes_fault(setup, failure) and _another_is_open(setup)):
                raise
            route, reason = setup.route, _reason(setup, failure)
            if route == setup.locked.install:
                raise StepFailed(failure.step, failure.error, _stays(failure, route)) from None
            _end_jobs(setup)
            setup.give_up_route(reason)
            warning = f"warning: install {route} failed: {reason}. Trying install {setup.route}"
            watcher.finished(failure.step, f"{warning} on this machine; the model is kept.")


def may_fall_back(setup: StepContext) -> bool:
    """Return whether another route would be tried if the present one failed."""
    return setup.route != setup.locked.install and _another_is_open(setup)


def _another_is_open(setup: StepContext) -> bool:
    failed = {**setup.failed_routes, setup.route: "it failed"}
    try:
        choose_route(setup.plan, setup.facts, setup.backend, failed=failed)
    except LlamaliftError:
        return False
    return True


def _is_the_routes_fault(setup: StepContext, failure: StepFailed) -> bool:
    """A bad model, flag or host would fail each route in turn, the compile last and at a price."""
    error, sign = failure.error, sign_in(setup, failure.error)
    if isinstance(error, Unreachable):
        return False
    if failure.step in _INSTALLING or isinstance(error, GpuUnseen):
        return sign is None or sign.blames != "host"
    if failure.step not in ("server", "proof"):
        return False
    if sign is None:
        log = error.log if isinstance(error, HostError) else ""
        # The prebuilt program is the least tried, so it is blamed when its log names no cause.
        return bool(log) if setup.route == "prebuilt" else bool(_CRASHED.search(log))
    if sign.blames == "build's age":
        return not unknown_to_tables(setup.plan)
    return sign.blames == "engine"


def _reason(setup: StepContext, failure: StepFailed) -> str:
    """The error and its cause, on one line."""
    sign = sign_in(setup, failure.error)
    last_lines = getattr(failure.error, "log", "").strip().splitlines()[-1:]
    if sign:
        cause = sign.cause
    elif last_lines and failure.step in ("engine", "server", "proof"):
        cause = f"Its last words: {last_lines[0][:200]}"
    else:
        cause = ""
    return " ".join(f"{failure.error} {cause}".split()).rstrip(".")


def _stays(failure: StepFailed, route: str) -> str:
    stays = (
        f"No other route is tried, since the lock file names install {route}. To let auto choose "
        "again, run `llamalift lock`, then `up`."
    )
    return f"{failure.advice}\n{stays}" if failure.advice else stays


def _end_jobs(setup: StepContext) -> None:
    """The route's other work would only take the link and the cores from the next."""
    for name in setup.agent.call("busy"):
        if name in _INSTALLING:
            setup.agent.call("end_job", name=name)
