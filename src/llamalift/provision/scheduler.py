"""Running steps side by side, each as soon as those it waits for are done."""

import logging
import time
from collections.abc import Sequence
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from dataclasses import replace

from llamalift.debug import suppress
from llamalift.errors import Cancelled, LlamaliftError
from llamalift.onhost.convert.failures import ConversionFailed
from llamalift.onhost.runtime.wire import HostError
from llamalift.plan.backend import needs_gpu
from llamalift.proof.host_checks import first_broken
from llamalift.proof.known_errors import KnownError, find_crash, find_known_error
from llamalift.provision.context import CHECKING, Outcome, Step, StepContext, StepWatcher
from llamalift.provision.doctor import examine_stack
from llamalift.values.progress import duration
from llamalift.values.timeline import Span, mark_critical

_log = logging.getLogger(__name__)

SERVING_STEPS = ("server", "proof")
_LOG_LINES = 15
_SECONDS_WORTH_SHOWING = 2


class StepFailed(LlamaliftError):
    """A step raised `error`. The message ends with its log, and the notes give advice."""

    def __init__(self, step: str, error: LlamaliftError) -> None:
        lines = [f"Step {step} failed: {error}"]
        logged = [line for line in log_of(error).splitlines() if line.strip()]
        if logged:
            lines.append("The end of its log:")
            lines += [f"  | {line[:300]}" for line in logged[-_LOG_LINES:]]
        super().__init__("\n".join(lines))
        self.step = step
        self.error = error


def run_steps(
    context: StepContext, steps: Sequence[Step], watcher: StepWatcher, *, by_name: bool
) -> list[Span]:
    """Run the steps, and return when each ran.

    At the first failure the other steps are no longer watched, and their operations go on on the
    host. A step that is not needed is mentioned only if it was asked for `by_name`.
    """
    waiting = list(steps)
    running: dict[Future[Span | None], Step] = {}
    spans = []
    with context.agent.reusing_processes(), ThreadPoolExecutor(len(steps) or 1) as pool:
        try:
            while waiting or running:
                unfinished = {step.name for step in [*waiting, *running.values()]}
                for step in [step for step in waiting if unfinished.isdisjoint(step.after)]:
                    waiting.remove(step)
                    running[pool.submit(_run_step, context, step, watcher, by_name=by_name)] = step
                for future in wait(running, return_when=FIRST_COMPLETED).done:
                    del running[future]
                    if span := future.result():
                        spans.append(span)
        except BaseException:
            context.agent.cancel.set()
            raise
    return mark_critical(spans, {step.name: step.after for step in steps})


def log_of(error: LlamaliftError) -> str:
    """Return the host's log that came with an error, if any did."""
    return error.log if isinstance(error, HostError) else ""


def known_error_in(context: StepContext, error: LlamaliftError) -> KnownError | None:
    """Return the known failure that an error's message or its log shows."""
    # It has its own remedy, and its log may read like a server's.
    if isinstance(error, ConversionFailed):
        return None
    return find_known_error(f"{error}\n{log_of(error)}", needs_gpu=needs_gpu(context.plan))


def _run_step(
    context: StepContext, step: Step, watcher: StepWatcher, *, by_name: bool
) -> Span | None:
    started = time.time()
    try:
        if step.needs_facts:
            context.load_facts()
        if not step.needed(context):
            _log.debug("the step %s is not needed", step.name)
            if by_name:
                route = f"install: {context.route.name} with backend {context.backend}"
                watcher.finished(step.name, Outcome(changed=False, text=f"not needed for {route}"))
            return None
        _log.debug("running the step %s", step.name)
        watcher.progress(step.name, CHECKING)
        outcome = step.run(context, lambda progress: watcher.progress(step.name, progress))
    except Cancelled:
        raise
    except LlamaliftError as error:
        failure = StepFailed(step.name, error)
        # First, while the host still has what failed.
        failure.note(_find_advice(context, step, error))
        failure.note(_undo(context))
        raise failure from None
    context.record(outcome)
    spent = time.time() - started
    if spent >= _SECONDS_WORTH_SHOWING:
        outcome = replace(outcome, text=f"{outcome.text} ({duration(spent)})")
    watcher.finished(step.name, outcome)
    return Span(step=step.name, start=started, end=started + spent)


def _undo(context: StepContext) -> str:
    undo = context.undo
    context.undo = None
    if undo is None:
        return ""
    try:
        return undo()
    except LlamaliftError as error:
        return f"Putting the last good server back did not finish: {error}"


def _find_advice(context: StepContext, step: Step, error: LlamaliftError) -> str:
    """Return what `doctor` makes of the failure."""
    known = known_error_in(context, error)
    if step.name in SERVING_STEPS:
        # A log that only says that no GPU was found leaves the why to the checks of the host.
        if known is None or known.means == "none":
            with suppress(LlamaliftError):
                found = examine_stack(context.agent, context.plan, has_failed=True)
                if broken := first_broken(found.checks):
                    return f"{broken.finding} {broken.remedy}"
        if known is None:
            known = find_crash(log_of(error))
    return f"{known.cause} {known.remedy}" if known else ""
