"""What the benchmarks of a rebuild's variants share: their options, stage and verdict."""

import argparse
import compileall
import statistics
import sys
import tempfile
from pathlib import Path

import llamalift
from benchmarks.rebuild.results import Results
from benchmarks.rebuild.stage import Stage
from tests.support import assets
from tests.support.lab import hosts


def parser(name, description):
    found = argparse.ArgumentParser(prog=f"python -m benchmarks.{name}", description=description)
    found.add_argument("--route", choices=["prebuilt", "wheel", "docker"], default="prebuilt")
    found.add_argument("--runs", type=int, default=3, help="of each; the report takes the median")
    found.add_argument("--scale", type=float, default=1.0, help="1 is a tenth of the real sizes")
    found.add_argument("--results", type=Path, default=assets.CACHE / f"bench/{name}.jsonl")
    return found


def run(case, options, measure, report):
    """Measure on a stage, print the report, and return the exit code."""
    if obstacle := hosts.obstacle():
        sys.exit(f"Cannot measure here: {obstacle}.")
    compileall.compile_dir(Path(llamalift.__file__).parent, quiet=1)
    results = Results(options.results.resolve(), options.scale, ccache=False)
    with (
        tempfile.TemporaryDirectory() as folder,
        Stage(Path(folder), {options.route}, options.scale, ccache=False) as stage,
    ):
        measure(stage, options, results)

    def median(contender, figure="seconds", runs=options.runs):
        rows = results.latest(runs)[case, None, contender]
        if failed := [row["log"] for row in rows if "error" in row]:
            sys.exit(f"A run failed. See {failed[0]}")
        return statistics.median(row[figure] for row in rows)

    print(f"\n{results.path}, by {options.route} at scale {options.scale:g}\n")
    return 0 if report(options, median) else 1


def compare(seconds, base):
    return f"{seconds:.2f} s, {seconds / base:.2f} x, {seconds - base:.2f} s more"


def judge(what, seconds, base, limit):
    """Print whether the seconds are at most `limit` times the base, and return that."""
    is_met = seconds <= limit * base
    print(f"{'met' if is_met else 'MISSED'}: {what}, at most {limit} x: {compare(seconds, base)}")
    return is_met
