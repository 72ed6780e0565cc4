"""The table, and each target met or missed."""

from statistics import median

from benchmarks.rebuild.overhead import LightCommands
from benchmarks.rebuild.stage import BYTES_A_SECOND, LINKS

PEERS = ("script", "ansible", "pyinfra")
CONTENDERS = {
    "prebuilt": ("first-ever", "llamalift", *PEERS),
    "wheel": ("llamalift", *PEERS),
    "docker": ("llamalift", *PEERS),
    "source": ("compiling", "cached", *PEERS),
}
"""The first of each case is the one that the targets are about."""
OVER_FLOOR, CACHE_GAIN, OVER_EMPTY, SECONDS_TO_LAUNCH = 1.08, 10, 2.5, 1.3
_WORDS = {True: "met", False: "MISSED", None: "not measured"}


class Report:
    def __init__(self, runs):
        """`runs` maps (case, link, contender) to rows of the results file."""
        self.runs = runs

    def show(self):
        """Returns whether no run failed and no measured target was missed."""
        header = ["case", "link", "contender", "runs", "median s", "range s", "x floor", "MB"]
        _print([header, *map(self._line, sorted(self.runs, key=_order))], left=3)
        print()
        for case in CONTENDERS:
            if floor := self._floor(case):
                print(f"Floor of {case}: {floor[0]:.1f} s = {floor[1]}")
        print()
        targets = list(self._targets())
        _print([[_WORDS[met], what, detail] for met, what, detail in targets], left=3)
        failed = any("error" in row for rows in self.runs.values() for row in rows)
        return not failed and all(met is not False for met, _, _ in targets)

    def _values(self, key, figure="seconds"):
        return [row[figure] for row in self.runs.get(key, ()) if figure in row]

    def _median(self, *key):
        return median(values) if (values := self._values(key)) else None

    def _floor(self, case):
        """Its bytes are those of the contender that needed the fewest."""
        boots, loads = (self._values((case, None, "boot and load"), n) for n in ("boot", "load"))
        carried = [
            (median(values), key[2])
            for key in self.runs
            if key[0] == case and (values := self._values(key, "bytes"))
        ]
        if not (boots and carried):
            return None
        size, leanest = min(carried)
        boot, link, load = median(boots), size / BYTES_A_SECOND, median(loads)
        words = f"boot {boot:.1f} + link {link:.1f} ({size / 1e6:.0f} MB, as {leanest} took)"
        return boot + link + load, f"{words} + load {load:.1f}"

    def _line(self, key):
        case, link, contender = key
        times, sizes, floor = self._values(key), self._values(key, "bytes"), self._floor(case)
        failures = len(self.runs[key]) - len(times)
        return [
            *(case, link or "", contender),
            f"{len(times)}, {failures} FAILED" if failures else f"{len(times)}",
            f"{median(times):.2f}" if times else "",
            f"{min(times):.2f} to {max(times):.2f}" if times else "",
            f"{median(times) / floor[0]:.2f}" if sizes and floor else "",
            f"{median(sizes) / 1e6:.0f}" if sizes else "",
        ]

    def _targets(self):
        for case, (first, *_) in CONTENDERS.items():
            floor = self._floor(case)
            for link in LINKS:
                ours = self._median(case, link, first)
                if first != "compiling":
                    what = f"{case}, {link}: at most {OVER_FLOOR} x the floor"
                    yield _ratio(what, ours, floor and floor[0], lambda x: x <= OVER_FLOOR)
                for peer in PEERS:
                    what = f"{case}, {link}: ahead of {peer}"
                    yield _ratio(what, ours, self._median(case, link, peer), lambda x: x < 1)
        for name in ("llamalift", "first-ever"):
            yield self._launch_target(name)
        for link in LINKS:
            times = [self._median("source", link, name) for name in ("compiling", "cached")]
            what = f"source, {link}: cached at least {CACHE_GAIN} x faster than compiling"
            yield _ratio(what, *times, lambda x: x >= CACHE_GAIN)
        times = [self._median("noop", None, name) for name in ("llamalift", "empty program")]
        what = f"up with nothing to do: at most {OVER_EMPTY} x an empty program's"
        yield _ratio(what, *times, lambda x: x <= OVER_EMPTY)
        for name in LightCommands.NAMES:
            found = self._values(("imports", None, name), "heavy")
            what = f"{name} loads no cloud, SSH or Pulumi library"
            yield (not found[-1], what, ", ".join(found[-1])) if found else (None, what, "")

    def _launch_target(self, contender):
        what = f"{contender}: at most {SECONDS_TO_LAUNCH} s to the launch call"
        keys = [key for key in self.runs if key[2] == contender]
        times = [seconds for key in keys for seconds in self._values(key, "launch")]
        if not times:
            return None, what, ""
        return median(times) <= SECONDS_TO_LAUNCH, what, f"{median(times):.2f} s"


def _ratio(what, first, second, holds):
    if not (first and second):
        return None, what, ""
    return holds(first / second), what, f"{first / second:.2f} x"


def _order(key):
    case, link, contender = key
    cases = [*CONTENDERS, case]
    return cases.index(case), case, link is None, link != "plain", link or "", contender


def _print(lines, left):
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    for line in lines:
        cells = [
            cell.ljust(width) if number < left else cell.rjust(width)
            for number, (cell, width) in enumerate(zip(line, widths, strict=True))
        ]
        print("  ".join(cells).rstrip())
