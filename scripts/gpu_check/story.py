"""Running the checks in order. One that fails does not stop those that can do without it."""

import argparse
import signal
import traceback
from collections.abc import Callable
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from gpu_check import checks
from gpu_check.activity import check_activity
from gpu_check.report import Report, Result
from gpu_check.sizing import check_sizing
from gpu_check.stack import NAME, Failed, Skipped, Stack
from llamalift.errors import LlamaliftError
from llamalift.files import is_locked, locked
from llamalift.folders import cache_folder

Check = Callable[[Stack, dict[str, Any]], str]

CHECKS: dict[str, Check] = {
    "facts": checks.check_facts,
    "proof": checks.check_proof,
    "token": checks.check_token,
    "sizing": check_sizing,
    "doctor": checks.check_doctor,
    "guard": check_activity,
    "hidden": checks.check_hidden,
}


def run_story(options: argparse.Namespace) -> bool:
    """Run the checks and write their report. Return whether all of them passed."""
    lock = cache_folder() / f"{NAME}.lock"
    if is_locked(lock):
        print("Waiting for another GPU check to end.", flush=True)
    with locked(lock), TemporaryDirectory(prefix=f"{NAME}-") as folder:
        stack = Stack(options, Path(folder))
        report = Report(options.report, [*CHECKS, "cleanup"], [stack.key])
        stack.say = report.say
        try:
            for name, check in CHECKS.items():
                _run(name, check, stack, report)
        except KeyboardInterrupt:
            report.say("Interrupted. Stopping the server.")
        finally:
            for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
                signal.signal(number, signal.SIG_IGN)
            _run("cleanup", checks.check_cleanup, stack, report)
    ending = "All checks passed" if report.passed else "Not all checks passed"
    report.say(f"{ending}. The report is {report.path}.")
    return report.passed


def _run(name: str, check: Check, stack: Stack, report: Report) -> None:
    seen: dict[str, Any] = {}
    result: Result
    try:
        summary = check(stack, seen)
        result = "passed"
    except Skipped as reason:
        summary = str(reason)
        result = "skipped"
    except (Failed, LlamaliftError) as error:
        summary = str(error)
        result = "failed"
    except Exception:
        # On a GPU that llamalift has never met, a crash is a finding like any other.
        summary = traceback.format_exc()
        result = "failed"
    report.record(name, result, summary, seen)
