"""Running the checks in turn. One that fails does not stop those that can do without it."""

import argparse
import signal
import traceback
from collections.abc import Callable
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from gpu_check import checks
from gpu_check.activity import check_activity
from gpu_check.report import Outcome, Report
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
    turn = cache_folder() / f"{NAME}.lock"
    if is_locked(turn):
        print("Waiting for another GPU check to end.", flush=True)
    with locked(turn), TemporaryDirectory(prefix=f"{NAME}-") as folder:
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
    outcome: Outcome
    try:
        outcome, summary = "passed", check(stack, seen)
    except Skipped as reason:
        outcome, summary = "skipped", str(reason)
    except (Failed, LlamaliftError) as error:
        outcome, summary = "failed", str(error)
    except Exception:
        # On a GPU that llamalift has never met, a crash is a finding like any other.
        outcome, summary = "failed", traceback.format_exc()
    report.record(name, outcome, summary, seen)
