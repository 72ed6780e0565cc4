"""When each step ran."""

from collections.abc import Mapping, Sequence

from llamalift.values.base import Value

_WIDTH = 30


class Span(Value):
    step: str
    start: float
    end: float
    """Seconds since 1970, by this computer's clock."""
    critical: bool = False
    """Had it been shorter, so would the whole have been."""


def mark_critical(spans: Sequence[Span], after: Mapping[str, Sequence[str]]) -> list[Span]:
    """Back from the last step to end, each time to the one that it waited for longest."""
    ends, path = {span.step: span.end for span in spans}, set()
    waited = list(ends)
    while waited:
        last = max(waited, key=ends.__getitem__)
        path.add(last)
        waited = _ran(after[last], after, ends)
    marked = [span.model_copy(update={"critical": span.step in path}) for span in spans]
    return sorted(marked, key=lambda span: span.start)


def draw(spans: Sequence[Span]) -> str:
    first = min(span.start for span in spans)
    whole = max(span.end for span in spans) - first or 1
    lines = [f"Timeline, {whole:.1f} s; * is the critical path:"]
    for span in spans:
        start, end = span.start - first, span.end - first
        left = min(int(start / whole * _WIDTH), _WIDTH - 1)
        bar = " " * left + "#="[not span.critical] * max(1, round(end / whole * _WIDTH) - left)
        mark = "*" if span.critical else " "
        lines.append(f"  {mark} {span.step:<8} {bar:<{_WIDTH}} {end - start:6.1f} s")
    return "\n".join(lines)


def _ran(
    names: Sequence[str], after: Mapping[str, Sequence[str]], ends: Mapping[str, float]
) -> list[str]:
    """A step that was skipped stands for those that it waited for."""
    return [
        ran
        for name in names
        for ran in ([name] if name in ends else _ran(after.get(name, ()), after, ends))
    ]
