"""The limit on open files. Each open request takes one, and the usual limit is 1,024 or less."""

import resource
import sys

from llamalift.debug import suppress

ENOUGH = 8192


def raise_limit() -> None:
    """Raise it for this process and what it starts, as far as that needs no root."""
    with suppress(OSError, ValueError):
        limits = resource.getrlimit(resource.RLIMIT_NOFILE)
        resource.setrlimit(resource.RLIMIT_NOFILE, _raised(*limits))


def raise_limit_of(pid: int) -> None:
    """Raise it for a process that runs already, if it is this user's."""
    if sys.platform == "linux":
        with suppress(OSError, ValueError):
            limits = resource.prlimit(pid, resource.RLIMIT_NOFILE)
            resource.prlimit(pid, resource.RLIMIT_NOFILE, _raised(*limits))


def _raised(soft: int, hard: int) -> tuple[int, int]:
    if soft == resource.RLIM_INFINITY or soft >= ENOUGH:
        return soft, hard
    if hard == resource.RLIM_INFINITY:
        return ENOUGH, hard
    return min(ENOUGH, hard), hard
