"""The report as one HTML page, which loads nothing and runs no script."""

from collections.abc import Iterator
from html import escape
from importlib.metadata import version
from importlib.resources import files
from typing import Any

from llamalift.bench.report.findings import Report, figure, grouped
from llamalift.bench.report.plots import Plot, Point, swatch
from llamalift.bench.results import Result, cell_name, series_name

_POLICY = "default-src 'none'; style-src 'unsafe-inline'"
_HEADINGS = {"skipped": "Left out", "failed": "Failed", "unfinished": "Not measured yet"}
_KEY = (
    "Tokens/s is the output of all clients, with its deviation from round to round. First and "
    "between are the times to the first token and between tokens: the median, then the 95th "
    "percentile. Prompt/s and generated/s are the tokens of one request."
)


def page(report: Report) -> str:
    title = f"Benchmark of the stack {report.stack}"
    spent = f" ${report.spent:.2f} was spent." if report.spent else ""
    about = f"{report.date:%Y-%m-%d %H:%M} UTC, llamalift {version('llamalift')}. Load: "
    body = [
        _tag("h1", title),
        _tag("p", f"{about}{report.load_words()}.{spent}", "soft"),
        *(_tag("p", line, "soft") for line in _setting(report)),
        _tag("p", report.verdict(), "verdict" if report.best else "verdict none"),
        *(_tag("p", f"Warning: {warning}") for warning in report.warnings()),
    ]
    if report.results:
        body += [_ranking(report), _tag("p", _KEY, "soft"), _tag("h2", "Plots"), *_plots(report)]
    body += _unmeasured(report)
    if report.best:
        body += [_tag("h2", "Stack file of the best cell"), _tag("pre", report.best.stack_file)]
    body += [_tag("h2", "Versions and hashes")] * bool(report.results)
    body += [_details(report, rank, each) for rank, each in enumerate(report.results, 1)]
    head = [
        '<meta charset="utf-8">',
        f'<meta http-equiv="Content-Security-Policy" content="{_POLICY}">',
        '<meta name="viewport" content="width=device-width, initial-scale=1">',
        _tag("title", title),
        f"<style>\n{files(__package__).joinpath('page.css').read_text('utf-8')}</style>",
    ]
    lines = ["<!doctype html>", '<html lang="en">', "<head>", *head, "</head>", "<body>", *body]
    return "\n".join([*lines, "</body>", "</html>", ""])


def _tag(name: str, text: object, kind: str = "") -> str:
    """All text reaches the page through here, or through the plots' own escaping."""
    return f"<{name}{_class(kind)}>{escape(str(text))}</{name}>"


def _class(kind: str) -> str:
    return f' class="{kind}"' if kind else ""


def _setting(report: Report) -> list[str]:
    """The ranking leaves out what all cells have in common."""
    results = report.results
    models = ", ".join(dict.fromkeys(each.model for each in results))
    builds = (each.engine.get("version") or each.engine["build"] for each in results)
    served = f"{models} on llama.cpp {', '.join(map(str, dict.fromkeys(builds)))}."
    return [served, *dict.fromkeys(map(_host, results))] if results else []


def _host(result: Result) -> str:
    host = result.machine
    price = f", at ${result.usd_per_hour:,.2f} an hour" if result.usd_per_hour else ""
    return f"{result.gpu} on {host['cloud']}: {host['cores']} cores of {host['cpu']}{price}."


def _ranking(report: Report) -> str:
    titles, rows = report.table()
    titles = [title.replace("-", "\N{NON-BREAKING HYPHEN}") for title in titles]

    def row(tag: str, texts: list[str], kind: str = "") -> str:
        kinds = ["" if 0 < n <= len(report.axes) else "number" for n in range(len(texts))]
        return f"<tr{_class(kind)}>{''.join(map(_tag, [tag] * len(texts), texts, kinds))}</tr>"

    marks = ["best" * (each is report.best) for each in report.results]
    lines = [row("th", titles), *(row("td", *pair) for pair in zip(rows, marks, strict=True))]
    return '<div class="scroll"><table class="ranking">\n{}\n</table></div>'.format(
        "\n".join(lines)
    )


def _plots(report: Report) -> list[str]:
    series: dict[str, list[Result]] = {}
    for result in sorted(report.results, key=lambda each: each.concurrency):
        series.setdefault(series_name(result, report.axes), []).append(result)
    series = dict(sorted(series.items()))

    def points(y: str, by_speed: bool = False) -> list[list[Point]]:
        return [[_point(report, each, y, by_speed) for each in row] for row in series.values()]

    def by_clients(title: str, unit: str, y: str, limit: float | None = None) -> Plot:
        return Plot(title, "clients at once", unit, points(y), True, limit)

    speed, target = "tokens a second for one client", report.bench.target
    cost = ("Cost against speed", speed, "USD a million output tokens")
    total = ("Throughput against speed", speed, "output tokens a second")
    first = points("usd_per_million_tokens" if report.priced else "tokens_per_second", True)
    plots = {
        "numbers are clients; the ring is the best cell": Plot(
            *(cost if report.priced else total), first
        ),
        "bars span the rounds": by_clients(
            "Throughput", "output tokens a second", "tokens_per_second"
        ),
        "95th percentile of the requests": by_clients(
            "Time to the first token", "milliseconds", "ttft_p95_ms", target.ttft_ms
        ),
        "95th percentile of the tokens": by_clients(
            "Time between tokens", "milliseconds", "inter_token_p95_ms", target.inter_token_ms
        ),
    }
    legend = "".join(f"<li>{swatch(n)}{escape(name)}</li>" for n, name in enumerate(series))
    figures = (
        f"<figure><figcaption>{escape(plot.title)} {_tag('span', note)}</figcaption>"
        f"{plot.svg()}</figure>"
        for note, plot in plots.items()
    )
    return [f'<ul class="legend">{legend}</ul>', '<div class="plots">', *figures, "</div>"]


def _point(report: Report, result: Result, y: str, by_speed: bool) -> Point:
    value, spread = getattr(result, y), result.spread.get(y)
    return Point(
        x=result.generation_tokens_per_second if by_speed else result.concurrency,
        y=value,
        title=f"{cell_name(result, report.axes)}: {figure(value)}",
        label=str(result.concurrency) if by_speed else "",
        span=(spread.min, spread.max) if spread else None,
        best=result is report.best,
    )


def _unmeasured(report: Report) -> Iterator[str]:
    for kind, reasons in report.unmeasured().items():
        if reasons:
            yield _tag("h2", _HEADINGS[kind])
        for reason, names in grouped(reasons, report.varied).items():
            yield _tag("p", "; ".join(names)) + _tag("pre", reason)


def _details(report: Report, rank: int, result: Result) -> str:
    facts = {
        "measured": result.measured_at,
        "proven offload": result.verdict,
        **{f"{file['role']} {file['path']}": file for file in result.files},
        "engine": result.engine,
        "machine": result.machine,
        "load": report.load.summary(),
        "spread": result.plain()["spread"],
        "stack file": result.stack_file,
    }
    rows = "".join(f"<tr>{_tag('th', k)}{_tag('td', _words(v))}</tr>" for k, v in facts.items())
    summary = _tag("summary", f"{rank}. {cell_name(result, report.axes)}")
    return f'<details>{summary}<table class="facts">{rows}</table></details>'


def _words(value: Any, indent: str = "") -> str:
    if not isinstance(value, dict):
        return ", ".join(value) if isinstance(value, list) else str(value)
    return "\n".join(
        f"{indent}{name}:\n{_words(each, indent + '  ')}"
        if isinstance(each, dict)
        else f"{indent}{name}: {_words(each)}"
        for name, each in value.items()
        if each not in (None, [], {})
    )
