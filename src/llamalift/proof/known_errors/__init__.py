"""The errors that logs are known to show, each with its cause and remedy, by subject."""

import re
from collections.abc import Iterable

from llamalift.proof.known_errors import (
    companions,
    crashes,
    download,
    driver,
    engine,
    hardware,
    memory,
    model,
    settings,
    setup,
    startup,
)
from llamalift.proof.known_errors.driver import NO_GPU
from llamalift.proof.known_errors.known_error import KnownError
from llamalift.proof.known_errors.setup import CPU_WHEEL

__all__ = [
    "CPU_WHEEL",
    "NO_GPU",
    "KnownError",
    "explain_failure",
    "find_crash",
    "find_known_error",
    "mends_hardware",
]

# The first match wins, so a cause stands above the failures that follow from it.
ERRORS = (
    *hardware.ERRORS,
    hardware.FULL_DISK,
    *driver.ERRORS,
    *engine.ERRORS,
    *memory.ERRORS,
    *startup.ERRORS,
    *settings.ERRORS,
    *companions.ERRORS,
    *download.ERRORS,
    *model.ERRORS,
    companions.DRAFT_NOT_LOADED,
    *setup.ERRORS,
    *driver.IDLE_GPU,
)

# With no GPU, llama.cpp warns and goes on. Of the ways in which it ends, few follow from that.
_ENDED = re.compile(
    r"error: (invalid|unknown) argument|error while handling|couldn't bind HTTP|"
    r"error loading model|failed to load (\w+ )?model|model loading error|exiting due to|"
    r"Segmentation fault|GGML_ASSERT|ggml_abort|terminate called|Killed|HTTPS is not supported"
)
_FOR_LACK_OF_A_GPU = re.compile(
    r'invalid device|handling argument "(--device|-dev|--rpc)|(CUDA|ROCm) error|'
    r"to allocate|bad_alloc|vk::|refused to serve|invalid value for main_gpu"
)


def find_known_error(
    log: str, means: str | None = None, *, needs_gpu: bool = True
) -> KnownError | None:
    """Return the known error that best explains a log, or the first with that meaning.

    A warning of a missing GPU explains nothing where none is needed, or where something else
    ended the server.
    """
    candidates = [each for each in ERRORS if means in (None, each.means)]
    ended_otherwise = means is None and _ENDED.search(log) and not _FOR_LACK_OF_A_GPU.search(log)
    if ended_otherwise or not needs_gpu:
        candidates = [
            each for each in candidates if each.means != "none" or each is startup.NO_RPC_SERVER
        ]
    return _first(candidates, log)


def find_crash(log: str) -> KnownError | None:
    """Return how a server ended. That says less than its cause would, and blames nothing."""
    return _first(crashes.ERRORS, log)


def explain_failure(log: str, fatal: str) -> KnownError:
    """Return the best account of a server that failed, with `fatal` as the line that shows it."""
    unexplained = KnownError(
        "",
        f"It ended with an error, and the log gives no reason beyond this: {fatal[-300:]}",
        "Start it again with -lv 4, and save all that it prints, with the kernel's lines from "
        "`sudo dmesg`.",
    )
    return find_known_error(log) or find_crash(log) or unexplained


def mends_hardware(remedy: str | None) -> bool:
    """Return whether a remedy is that for a faulty machine, which outweighs any other."""
    return any(remedy == each.remedy for each in hardware.ERRORS)


def _first(candidates: Iterable[KnownError], log: str) -> KnownError | None:
    for each in candidates:
        if found := each.find_in(log):
            return found
    return None
