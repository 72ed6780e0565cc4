"""Running steps side by side, each as soon as those it waits for are done."""

import time
from collections.abc import Sequence
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from typing import Protocol

from llamalift.debug import suppress
from llamalift.errors import Cancelled, LlamaliftError
from llamalift.proof.host_checks import first_broken
from llamalift.proof.known_errors import Sign, find_crash, find_sign
from llamalift.provision.context import Step, StepContext
from llamalift.provision.doctor import examine_stack, needs_gpu
from llamalift.values.progress import Progress, duration
from llamalift.values.timeline import Span, mark_critical

_LOG_LINES = 15


class Watcher(Protocol):
    def progress(self, step: str, progress: Progress) -> None: ...

    def finished(self, step: str, outcome: str) -> None: ...


class StepFailed(LlamaliftError):
    def __init__(self, step: str, error: LlamaliftError, advice: str | None) -> None:
        self.step, self.error, self.advice = step, error, advice
        lines = [f"Step {step} failed: {error}"]
        log = getattr(error, "log", "")
        if last := [line for line in log.splitlines() if line.strip()][-_LOG_LINES:]:
            lines += ["The end of its log:", *(f"  | {line[:300]}" for line in last)]
        super().__init__("\n".join([*lines, advice] if advice else lines))


def run_steps(
    setup: StepContext, steps: Sequence[Step], watcher: Watcher, asked: bool
) -> list[Span]:
    """At the first failure we stop watching the other steps. Their jobs go on, on the host.

    Steps that the route has no use for are mentioned only if they were `asked` for by name.
    """
    waiting = list(steps)
    running: dict[Future[Span | None], Step] = {}
    spans = []
    with setup.agent.staying(), ThreadPoolExecutor(len(steps) or 1) as pool:
        try:
            while waiting or running:
                unfinished = {step.name for step in [*waiting, *running.values()]}
                for step in [step for step in waiting if unfinished.isdisjoint(step.after)]:
                    waiting.remove(step)
                    running[pool.submit(_run, setup, step, watcher, asked)] = step
                for future in wait(running, return_when=FIRST_COMPLETED).done:
                    del running[future]
                    spans.append(future.result())
        except BaseException:
            setup.agent.cancel.set()
            raise
    return mark_critical([span for span in spans if span], {s.name: s.after for s in steps})


def _run(setup: StepContext, step: Step, watcher: Watcher, asked: bool) -> Span | None:
    started = time.time()
    try:
        if not step.needed(setup):
            if asked:
                route = f"install: {setup.route} with backend {setup.backend}"
                watcher.finished(step.name, f"not needed for {route}")
            return None
        watcher.progress(step.name, Progress("checking"))
        outcome = step.run(setup, lambda progress: watcher.progress(step.name, progress))
    except Cancelled:
        raise
    except LlamaliftError as error:
        # First, while the host still has what failed.
        advice = _advice(setup, step, error)
        advice = "\n".join(filter(None, [advice, _undo(setup)]))
        raise StepFailed(step.name, error, advice) from None
    spent = time.time() - started
    watcher.finished(step.name, f"{outcome} ({duration(spent)})" if spent >= 2 else outcome)
    return Span(step=step.name, start=started, end=started + spent)


def sign_in(setup: StepContext, error: LlamaliftError) -> Sign | None:
    """Return the known sign in an error's message or in its log."""
    return find_sign(f"{error}\n{getattr(error, 'log', '')}", needs_gpu=needs_gpu(setup.plan))


def _undo(setup: StepContext) -> str | None:
    undo, setup.undo = setup.undo, None
    try:
        return undo() if undo else None
    except LlamaliftError as error:
        return f"Putting the last good server back did not finish: {error}"


def _advice(setup: StepContext, step: Step, error: LlamaliftError) -> str | None:
    """What `doctor` makes of the failure."""
    sign = sign_in(setup, error)
    # A sign that only says that no GPU was found leaves the why to the host's chain.
    if step.name in ("server", "proof") and (sign is None or sign.means == "none"):
        with suppress(LlamaliftError):
            if broken := first_broken(examine_stack(setup.agent, setup.plan).checks):
                return f"{broken.finding} {broken.remedy}"
    if step.name in ("server", "proof") and sign is None:
        sign = find_crash(getattr(error, "log", ""))
    return f"{sign.cause} {sign.remedy}" if sign else None
