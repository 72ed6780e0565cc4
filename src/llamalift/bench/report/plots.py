"""Plots as inline SVG."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from html import escape

# Okabe and Ito's colours, which stay apart for the colour-blind. Shapes take over after them.
_COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#555555")
_SHAPES = (
    "M-4.5 0a4.5 4.5 0 1 0 9 0a4.5 4.5 0 1 0-9 0",
    "M-4-4h8v8h-8z",
    "M0-5.5l5.5 9.5h-11z",
    "M0-5.5l5.5 5.5-5.5 5.5-5.5-5.5z",
)
_WIDTH = 560
_HEIGHT = 314
# The edges of the area that holds the points.
_LEFT = 74
_RIGHT = 540
_TOP = 34
_BOTTOM = 264


@dataclass(frozen=True)
class Point:
    """One result in a plot."""

    x: float
    y: float
    title: str
    """Shown under the pointer."""
    label: str = ""
    span: tuple[float, float] | None = None
    """The lowest and the highest y of its rounds."""
    best: bool = False


@dataclass(frozen=True)
class Plot:
    """A line for each series of points, over axes that start from zero."""

    title: str
    x_title: str
    y_title: str
    series: Sequence[Sequence[Point]]
    by_clients: bool = False
    """x is a count of clients, which people double, so its scale is logarithmic."""
    limit: float | None = None
    """A target, drawn across."""

    def svg(self) -> str:
        """Return the plot as an element for the page."""
        points = [point for each in self.series for point in each]
        x_marks, x_at = self._x_axis([point.x for point in points])
        highest = max(point.span[1] if point.span else point.y for point in points)
        # A target far above every point would flatten them all.
        limit = self.limit if self.limit and self.limit < 4 * highest else None
        y_marks = _choose_marks(max(highest, limit or 0))

        def y_at(y: float) -> float:
            return _BOTTOM - y / y_marks[-1] * (_BOTTOM - _TOP)

        parts = []
        for y in y_marks:
            parts.append(_line(_LEFT, y_at(y), _RIGHT, y_at(y), "grid" if y else "axis"))
            parts.append(_text(_LEFT - 8, y_at(y) + 4, _number(y), "end"))
        for x in x_marks:
            parts.append(_line(x_at(x), _BOTTOM, x_at(x), _BOTTOM + 5, "axis"))
            parts.append(_text(x_at(x), _BOTTOM + 22, _number(x)))
        parts.append(_text((_LEFT + _RIGHT) / 2, _HEIGHT - 6, self.x_title))
        parts.append(_text(0, 16, self.y_title, "start"))
        if limit:
            parts.append(_line(_LEFT, y_at(limit), _RIGHT, y_at(limit), "limit"))
            parts.append(_text(_RIGHT, y_at(limit) - 6, "target", "end"))
        parts += [_series(n, each, x_at, y_at) for n, each in enumerate(self.series)]
        frame = f'viewBox="0 0 {_WIDTH} {_HEIGHT}" role="img" aria-label="{escape(self.title)}"'
        return f"<svg {frame}>{''.join(parts)}</svg>"

    def _x_axis(self, values: list[float]) -> tuple[list[float], Callable[[float], float]]:
        if not self.by_clients:
            marks = _choose_marks(max(values))
            return marks, lambda x: _LEFT + x / marks[-1] * (_RIGHT - _LEFT)
        low = math.log(min(values))
        high = math.log(max(values))
        inset = 30

        def at(x: float) -> float:
            share = (math.log(x) - low) / (high - low) if high > low else 0.5
            return _LEFT + inset + share * (_RIGHT - _LEFT - 2 * inset)

        return sorted(set(values)), at


def _choose_marks(highest: float) -> list[float]:
    """Return round numbers from zero to a little above `highest`."""
    reach = highest * 1.05 or 1
    unit = 10.0 ** math.floor(math.log10(reach / 6))
    step = next(unit * factor for factor in (1, 2, 5, 10) if reach / (unit * factor) <= 6)
    return [n * step for n in range(math.ceil(reach / step) + 1)]


def render_swatch(number: int) -> str:
    """Return the marker of the series with that index, for the legend."""
    return f'<svg class="swatch" viewBox="-7 -7 14 14">{_marker(number, 0, 0, "")}</svg>'


def _series(
    number: int,
    points: Sequence[Point],
    x_at: Callable[[float], float],
    y_at: Callable[[float], float],
) -> str:
    path = " ".join(f"{x_at(point.x):.1f},{y_at(point.y):.1f}" for point in points)
    parts = [f'<polyline points="{path}"/>']
    for point in points:
        x = x_at(point.x)
        y = y_at(point.y)
        if point.span:
            parts.append(_line(x, y_at(point.span[0]), x, y_at(point.span[1]), "span"))
        if point.best:
            parts.append(f'<circle class="best" cx="{x:.1f}" cy="{y:.1f}" r="9"/>')
        parts.append(_marker(number, x, y, point.title))
        if point.label:
            parts.append(_text(x + 8, y - 8, point.label, "start"))
    return f'<g stroke="{_COLOURS[number % len(_COLOURS)]}">{"".join(parts)}</g>'


def _marker(number: int, x: float, y: float, title: str) -> str:
    colour = _COLOURS[number % len(_COLOURS)]
    shape = _SHAPES[number % len(_SHAPES)]
    where = f'transform="translate({x:.1f} {y:.1f})"'
    return f'<path d="{shape}" fill="{colour}" {where}><title>{escape(title)}</title></path>'


def _line(x1: float, y1: float, x2: float, y2: float, kind: str) -> str:
    return f'<line class="{kind}" x1="{x1:.1f}" y1="{y1:.1f}" x2="{x2:.1f}" y2="{y2:.1f}"/>'


def _text(x: float, y: float, text: str, anchor: str = "middle") -> str:
    return f'<text x="{x:.1f}" y="{y:.1f}" text-anchor="{anchor}">{escape(text)}</text>'


def _number(value: float) -> str:
    return f"{value:,.6f}".rstrip("0").rstrip(".")
