"""Running steps side by side, each as soon as those it waits for are done."""

import time
from collections.abc import Sequence
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from typing import Protocol

from llamalift.errors import Cancelled, LlamaliftError
from llamalift.proof.signs import diagnose
from llamalift.provision.setup import Setup, Step
from llamalift.values.progress import Progress, duration

_LOG_LINES = 15


class Watcher(Protocol):
    def progress(self, step: str, progress: Progress) -> None: ...

    def finished(self, step: str, outcome: str) -> None: ...


class StepFailed(LlamaliftError):
    def __init__(self, step: str, error: LlamaliftError) -> None:
        log = getattr(error, "log", "")
        lines = [f"Step {step} failed: {error}"]
        if last := [line for line in log.splitlines() if line.strip()][-_LOG_LINES:]:
            lines += ["The end of its log:", *(f"  | {line[:300]}" for line in last)]
        if advice := diagnose(f"{error}\n{log}"):
            lines.append(advice)
        super().__init__("\n".join(lines))


def run_steps(setup: Setup, steps: Sequence[Step], watcher: Watcher) -> None:
    """At the first failure we stop watching the other steps. Their jobs go on, on the host."""
    waiting = list(steps)
    running: dict[Future[None], Step] = {}
    with ThreadPoolExecutor(len(steps) or 1) as pool:
        try:
            while waiting or running:
                unfinished = {step.name for step in [*waiting, *running.values()]}
                for step in [step for step in waiting if unfinished.isdisjoint(step.after)]:
                    waiting.remove(step)
                    running[pool.submit(_run, setup, step, watcher)] = step
                for future in wait(running, return_when=FIRST_COMPLETED).done:
                    del running[future]
                    future.result()
        except BaseException:
            setup.agent.cancel.set()
            raise


def _run(setup: Setup, step: Step, watcher: Watcher) -> None:
    started = time.monotonic()
    watcher.progress(step.name, Progress("checking"))
    try:
        outcome = step.run(setup, lambda progress: watcher.progress(step.name, progress))
    except Cancelled:
        raise
    except LlamaliftError as error:
        raise StepFailed(step.name, error) from None
    spent = time.monotonic() - started
    watcher.finished(step.name, f"{outcome} ({duration(spent)})" if spent >= 2 else outcome)
