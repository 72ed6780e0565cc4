"""Whether the guard can tell use from idleness. No guard is armed: only its senses are read."""

import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from threading import Event
from typing import Any

from gpu_check.stack import Failed, Stack
from llamalift.onhost.guard.activity import Activity

_WAIT_SECONDS = 15


def check_activity(stack: Stack, seen: dict[str, Any]) -> str:
    """Read the guard's senses with the server idle, and then with it at work."""
    stack.served_plan()
    # Each sense is read alone, since typing in any terminal also counts as use.
    activity = Activity(stack.root)
    activity.sense_tokens()
    stack.api(None).answers()
    seen["idle_server_is_use"] = bool(activity.sense_tokens())
    if seen["idle_server_is_use"]:
        raise Failed("A server that only answered a health check counts as in use.")
    _generate(stack)
    seen["request_is_use"] = _comes_true(lambda: bool(activity.sense_tokens()))
    if not seen["request_is_use"]:
        raise Failed("A request did not count as use, so the guard would stop a busy machine.")
    if stack.backend != "cuda":
        return "a request counts as use, and an idle server does not"

    seen["idle_gpu_is_use"] = not _comes_true(lambda: not activity.sense_gpu())
    if seen["idle_gpu_is_use"]:
        raise Failed(
            "The GPU reads as busy with the server idle, so the guard would never stop the "
            "machine. If another program uses the GPU, stop it and run this again."
        )
    seen["busy_gpu_is_use"] = _while_generating(stack, lambda: bool(activity.sense_gpu()))
    if not seen["busy_gpu_is_use"]:
        raise Failed("The GPU never read as busy, so the guard would miss work outside the server.")
    return "a request and a busy GPU count as use, and an idle server does not"


def _generate(stack: Stack) -> None:
    stack.post("/completion", prompt="Count: 1, 2, 3,", n_predict=64, ignore_eos=True)


def _while_generating(stack: Stack, condition: Callable[[], bool]) -> bool:
    enough = Event()

    def keep_busy() -> None:
        while not enough.is_set():
            _generate(stack)

    with ThreadPoolExecutor(1) as pool:
        working = pool.submit(keep_busy)
        try:
            came_true = _comes_true(condition)
        finally:
            enough.set()
        working.result()
    return came_true


def _comes_true(condition: Callable[[], bool]) -> bool:
    deadline = time.monotonic() + _WAIT_SECONDS
    while not condition():
        if time.monotonic() > deadline:
            return False
        time.sleep(0.2)
    return True
