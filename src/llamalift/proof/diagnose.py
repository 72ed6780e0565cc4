"""The verdict on a saved log, with no plan to hold it against. It describes how the log ends."""

import html
import re
from dataclasses import dataclass, field, replace

from llamalift.proof.damage import is_damaged
from llamalift.proof.known_errors import CPU_WHEEL, KnownError, explain_failure, find_known_error
from llamalift.proof.lines import LONGEST_LINE
from llamalift.proof.log import ServerRun, read_log
from llamalift.proof.placement import UNTOLD, place_by_hints, place_load
from llamalift.proof.placement import Verdict as Verdict

_WORST_FIRST = ("failed", "none", "partial", "unknown", "full")


@dataclass(frozen=True)
class Diagnosis:
    """Where a server's models are or that it failed, why, and what to do about it."""

    verdict: Verdict
    cause: str | None = None
    remedy: str | None = None
    weights_mib: dict[str, float] = field(default_factory=dict)
    kv_mib: dict[str, float] = field(default_factory=dict)


_SILENT = Diagnosis(*UNTOLD)
_DAMAGED = Diagnosis(
    "unknown",
    "The log's lines on the weights and the KV cache are cut, wrapped or repeated.",
    "Save the log by redirecting it to a file, and not from a terminal or a pager.",
)
# How a terminal's recording moves the cursor, or clears the line.
_CURSOR = re.compile(r"\x1b\[[0-9;?]*[A-Za-ln-z]")
_BUILT_FOR_GPU = re.compile(r"Including \w+ backend|-DGGML_(CUDA|HIP|VULKAN|METAL)")
# A warning just before a crash often names its cause.
_LINES_BEFORE_CRASH = 5


def diagnose_log(text: str) -> Diagnosis:
    """Return how a saved log ends: where its models are and why, or what the server failed of."""
    text = _CURSOR.sub(" ", html.unescape(text) if "&nbsp;" in text else text)
    text = re.sub(rf"(?m)^(.{{{LONGEST_LINE}}}).+", r"\1", text.replace("\r", "\n"))
    runs = read_log(text)
    parent, *children = runs
    own_lines = [line for run in runs for line in run.lines]
    # The second half of a wrapped line does not say whose it is.
    if children and is_damaged(own_lines, repeats=False):
        return _DAMAGED
    # Unless it has failed itself, a router's own lines only repeat what became of its children.
    found = [_of_run(run) for run in (runs if parent.fatal else children)]
    worst = worst_of([each for each in found if each != _SILENT] or [_of_run(parent)])
    if worst.verdict in ("none", "unknown") and _shows_cpu_wheel("\n".join(own_lines), text):
        return Diagnosis(worst.verdict, CPU_WHEEL.cause, CPU_WHEEL.remedy, worst.weights_mib)
    return worst


def worst_of(found: list[Diagnosis]) -> Diagnosis:
    """Return the worst of several models' diagnoses.

    One on the GPU and one on the CPU is a partial offload.
    """
    worst = min(found, key=lambda each: _WORST_FIRST.index(each.verdict))
    if worst.verdict == "none" and any(each.verdict in ("full", "partial") for each in found):
        cause = f"One of the models is on the CPU. {worst.cause}"
        return Diagnosis("partial", cause, worst.remedy, worst.weights_mib, worst.kv_mib)
    return worst


def _shows_cpu_wheel(last_run: str, whole: str) -> bool:
    if not re.search(CPU_WHEEL.pattern, whole) or _BUILT_FOR_GPU.search(whole):
        return False
    return not find_known_error(last_run)


def _of_run(run: ServerRun) -> Diagnosis:
    if run.fatal:
        return _of_failure(run, run.fatal)
    if is_damaged(run.lines):
        return _DAMAGED
    placed = [Diagnosis(*place_load(run, load), load.weights, load.cache) for load in run.loads]
    found = worst_of(placed or [_SILENT])
    if found.verdict == "unknown":
        verdict, cause, remedy = place_by_hints(run)
        found = replace(found, verdict=verdict, cause=cause, remedy=remedy)
    if found.verdict in ("full", "partial") and placed:
        return found
    text = "\n".join(run.lines)
    # Once a model has loaded, a 401 is some client's and a missing library was not needed.
    may_have_failed = not (run.ending.loaded or any(load.weights for load in run.loads))
    if known := find_known_error(text, None if may_have_failed else "none"):
        return replace(found, verdict=known.means, cause=known.cause, remedy=known.remedy)
    return found


def _of_failure(run: ServerRun, fatal: str) -> Diagnosis:
    first = len(run.lines) - 1 - run.lines[::-1].index(fatal)
    # What shows that it started anew may be lost.
    if is_damaged(run.lines[first:]):
        return _DAMAGED
    start = max(0, first - _LINES_BEFORE_CRASH) if run.ending.loaded else 0
    known = explain_failure("\n".join(run.lines[start:]), fatal)
    return Diagnosis("failed", _with_subject(run, known), known.remedy)


def _with_subject(run: ServerRun, known: KnownError) -> str:
    """Return the cause, after a word on what failed and when where the cause leaves that open."""
    subject = f"The router's process for {run.name}" if run.name else "The server"
    if run.ending.loaded:
        return f"{subject} failed after it had loaded. {known.cause}"
    return f"{subject} did not start. {known.cause}" if run.name else known.cause
