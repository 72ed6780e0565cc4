"""When each step ran."""

from collections.abc import Mapping, Sequence

from llamalift.values.base import Value

_WIDTH = 30


class Span(Value):
    """When one step ran."""

    step: str
    start: float
    end: float
    """Seconds since 1970, by this computer's clock."""
    critical: bool = False
    """Had it been shorter, so would the whole have been."""


def mark_critical(spans: Sequence[Span], after: Mapping[str, Sequence[str]]) -> list[Span]:
    """Return the spans in order, with the critical path marked.

    That path leads back from the last step to end, each time to the one that it waited for longest.
    `after` has the steps that each one waits for.
    """
    ends = {span.step: span.end for span in spans}
    path = set()
    waited = list(ends)
    while waited:
        last = max(waited, key=ends.__getitem__)
        path.add(last)
        waited = _ran(after[last], after, ends)
    marked = [span.model_copy(update={"critical": span.step in path}) for span in spans]
    return sorted(marked, key=lambda span: span.start)


def draw(spans: Sequence[Span]) -> str:
    """Return the spans as lines of bars."""
    first = min(span.start for span in spans)
    whole = (max(span.end for span in spans) - first) or 1
    lines = [f"Timeline, {whole:.1f} s; * is the critical path:"]
    for span in spans:
        start = span.start - first
        end = span.end - first
        left = min(int(start / whole * _WIDTH), _WIDTH - 1)
        fill = "#" if span.critical else "="
        bar = " " * left + fill * max(1, round(end / whole * _WIDTH) - left)
        mark = "*" if span.critical else " "
        lines.append(f"  {mark} {span.step:<8} {bar:<{_WIDTH}} {end - start:6.1f} s")
    return "\n".join(lines)


def _ran(
    names: Sequence[str], after: Mapping[str, Sequence[str]], ends: Mapping[str, float]
) -> list[str]:
    """Return those of the steps that ran. One that was skipped stands for those it waited for."""
    return [
        ran
        for name in names
        for ran in ([name] if name in ends else _ran(after.get(name, ()), after, ends))
    ]
