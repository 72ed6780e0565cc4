"""Times a rebuild of four replicas, each behind a link of its own, against a rebuild of one.

It needs root. It exits 1 when a run fails or the target is missed.
"""

import sys
from functools import partial

from benchmarks.rebuild import variants
from benchmarks.rebuild.ours import Project

REPLICAS, OVER_ONE = 4, 1.2
_COUNTS = {"one": 1, "four": REPLICAS}


def _busy_seconds():
    """The CPU time that this computer has spent, on the hosts and their servers too."""
    with open("/proc/stat") as file:
        user, nice, system, _, _, hard, soft = map(int, file.readline().split()[1:8])
    return (user + nice + system + hard + soft) / 100


def _rebuild(project, log):
    with project.machine(log, "plain"):
        log.start()
        before = _busy_seconds()
        seconds = project.up(log)
        return {"seconds": seconds, "cpu": _busy_seconds() - before}


def _measure(stage, options, results):
    projects = {
        name: Project(stage, options.route, replicas=count).warm_up(results)
        for name, count in _COUNTS.items()
    }
    for _ in range(options.runs):
        for name, project in projects.items():
            results.record("replicas", None, name, partial(_rebuild, project))


def _report(options, median):
    for name in _COUNTS:
        print(f"{name}: {median(name):.2f} s, with {median(name, 'cpu'):.1f} s of CPU time in all")
    return variants.judge("four replicas over one", median("four"), median("one"), OVER_ONE)


def main():
    parser = variants.parser("replicas", __doc__)
    parser.set_defaults(runs=2)
    return variants.run("replicas", parser.parse_args(), _measure, _report)


if __name__ == "__main__":
    sys.exit(main())
