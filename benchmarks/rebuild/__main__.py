"""Times a rebuild from an empty disk to the first token, and holds it against the targets.

It needs root. It exits 1 when a run fails or a target is missed.
"""

import argparse
import compileall
import shutil
import sys
import tempfile
from functools import partial
from itertools import product
from pathlib import Path

import llamalift
from benchmarks.rebuild import floor, peers, tools
from benchmarks.rebuild.ours import Project
from benchmarks.rebuild.overhead import EmptyProgram, LightCommands
from benchmarks.rebuild.report import CONTENDERS, PEERS, Report
from benchmarks.rebuild.results import Results
from benchmarks.rebuild.stage import LINKS, Stage
from tests.support import assets
from tests.support.lab import hosts

_CASES = (*CONTENDERS, "noop", "imports")
_REBUILDING = ("llamalift", "compiling", "cached")


def _options():
    parser = argparse.ArgumentParser(prog="python -m benchmarks.rebuild", description=__doc__)
    everyone = list(dict.fromkeys(name for names in CONTENDERS.values() for name in names))
    for name, choices in {"cases": _CASES, "links": [*LINKS], "contenders": everyone}.items():
        parser.add_argument(f"--{name}", nargs="+", choices=choices, default=choices)
    parser.add_argument("--runs", type=int, default=3, help="of each; the table takes the latest")
    parser.add_argument("--peer-runs", type=int, help="fewer runs for the peers, which are slow")
    parser.add_argument("--scale", type=float, default=1.0, help="1 is a tenth of the real sizes")
    parser.add_argument("--ccache", action="store_true", help="for trials: compile with ccache")
    parser.add_argument("--results", type=Path, default=assets.CACHE / "bench/results.jsonl")
    parser.add_argument("--report", action="store_true", help="only print the table")
    return parser.parse_args()


def _rebuilds(stage, case, options, results):
    contenders = [name for name in CONTENDERS[case] if name in options.contenders]
    project = Project(stage, case).warm_up(results) if set(contenders) & set(_REBUILDING) else None

    def run(name, link, log):
        if name in PEERS:
            return peers.rebuild(stage, case, name, log, link)
        if name == "first-ever":
            return Project(stage, case).rebuild(log, link)
        if name == "compiling":
            project.forget_builds()
        return project.rebuild(log, link)

    # In turns, so that a slow minute of this machine's does not fall on one contender.
    for turn in range(options.runs):
        results.record(case, None, "boot and load", partial(floor.measure, stage, case))
        for link, name in product(options.links, contenders):
            if name not in PEERS or turn < (options.peer_runs or options.runs):
                results.record(case, link, name, partial(run, name, link))


def _nothing_to_do(stage, options, results):
    project, first = Project(stage, "wheel"), results.log("noop", "warm-up")
    with project.machine(first, None):
        project.up(first)
        programs = {"llamalift": project, "empty program": EmptyProgram(project.user, first)}
        for _ in range(options.runs):
            for name, program in programs.items():
                results.record("noop", None, name, lambda log, p=program: {"seconds": p.up(log)})


def _on_hosts(folder, options, results):
    if obstacle := hosts.obstacle() or (None if shutil.which("tc") else "the link needs tc"):
        sys.exit(f"Cannot measure here: {obstacle}.")
    # They come from the real network, which the stage closes.
    for name, program in peers.PROGRAMS.items():
        if set(options.cases) & set(CONTENDERS) and name in options.contenders:
            tools.program(program)
    routes = {"wheel" if case == "noop" else case for case in options.cases}
    with Stage(folder, routes, options.scale, options.ccache) as stage:
        for case in options.cases:
            if case in CONTENDERS:
                _rebuilds(stage, case, options, results)
            elif case == "noop":
                _nothing_to_do(stage, options, results)


def _measure(folder, options, results):
    # As pip did for the peers. Under PYTHONDONTWRITEBYTECODE each start would compile a checkout.
    compileall.compile_dir(Path(llamalift.__file__).parent, quiet=1)
    if "imports" in options.cases:
        commands = LightCommands(folder / "light")
        for name in commands.NAMES:
            results.record("imports", None, name, partial(commands.measure, name))
    if set(options.cases) & {*CONTENDERS, "noop"}:
        _on_hosts(folder, options, results)


def main():
    options = _options()
    results = Results(options.results.resolve(), options.scale, options.ccache)
    if not options.report:
        with tempfile.TemporaryDirectory() as folder:
            _measure(Path(folder), options, results)
    print(f"\n{results.path}, at scale {options.scale:g}, ccache: {options.ccache}\n")
    return 0 if Report(results.latest(options.runs)).show() else 1


if __name__ == "__main__":
    sys.exit(main())
