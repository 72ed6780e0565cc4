"""The report as one HTML page, which loads nothing and runs no script."""

from collections.abc import Iterator
from html import escape
from importlib.metadata import version
from importlib.resources import files

from llamalift.bench.matrix.place import cell_name, series_name
from llamalift.bench.report.findings import BenchFindings, format_figure, group_by_reason
from llamalift.bench.report.plots import Plot, Point, render_swatch
from llamalift.bench.results import Result

_POLICY = "default-src 'none'; style-src 'unsafe-inline'"
_HEADINGS = {"skipped": "Left out", "failed": "Failed", "unfinished": "Not measured yet"}
_KEY = (
    "Tokens/s is the output of all clients, with its deviation from round to round. First and "
    "between are the times to the first token and between tokens: the median, then the 95th "
    "percentile. Prompt/s and generated/s are the tokens of one request. Best marks the best for "
    "its number of clients, or the cells that tie for it within their deviations."
)


def render_page(findings: BenchFindings) -> str:
    """Return the page's HTML."""
    title = f"Benchmark of the stack {findings.stack}"
    spent = f" ${findings.spent:.2f} was spent." if findings.spent else ""
    about = f"{findings.date:%Y-%m-%d %H:%M} UTC, llamalift {version('llamalift')}. Load: "
    body = [
        _tag("h1", title),
        _tag("p", f"{about}{findings.describe_load()}.{spent}", "soft"),
        *(_tag("p", line, "soft") for line in _describe_setting(findings)),
        _tag("p", findings.verdict(), "verdict" if findings.best else "verdict none"),
        *(_tag("p", f"Warning: {warning}") for warning in findings.warnings()),
    ]
    if findings.results:
        body += [
            _tag("h2", "The best for each number of clients"),
            _render_best_by_clients(findings),
            _tag("h2", "Ranking"),
            _render_ranking(findings),
            _tag("p", _KEY, "soft"),
            _tag("h2", "Plots"),
            *_render_plots(findings),
        ]
    body += _render_unmeasured(findings)
    if findings.best:
        body += [_tag("h2", "Stack file of the best cell"), _tag("pre", findings.best.stack_file)]
    if findings.results:
        body.append(_tag("h2", "Versions and hashes"))
    body += [_render_details(findings, rank, each) for rank, each in enumerate(findings.results, 1)]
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
    """Return an element. All text reaches the page through here, or the plots' own escaping."""
    return f"<{name}{_class(kind)}>{escape(str(text))}</{name}>"


def _class(kind: str) -> str:
    return f' class="{kind}"' if kind else ""


def _describe_setting(findings: BenchFindings) -> list[str]:
    """Return the lines that name the models and hosts, which the ranking may leave out."""
    results = findings.results
    models = ", ".join(dict.fromkeys(each.model for each in results))
    builds = (each.engine.get("version") or each.engine["build"] for each in results)
    served = f"{models} on llama.cpp {', '.join(map(str, dict.fromkeys(builds)))}."
    return [served, *dict.fromkeys(map(_describe_host, results))] if results else []


def _describe_host(result: Result) -> str:
    host = result.machine
    price = f", at ${result.usd_per_hour:,.2f} an hour" if result.usd_per_hour else ""
    return f"{result.gpu} on {host['cloud']}: {host['cores']} cores of {host['cpu']}{price}."


def _render_best_by_clients(findings: BenchFindings) -> str:
    rows = (
        f"<tr>{_tag('th', clients)}{_tag('td', words)}</tr>"
        for clients, words in findings.describe_best_by_clients()
    )
    return f'<table class="by-clients">{"".join(rows)}</table>'


def _render_ranking(findings: BenchFindings) -> str:
    titles, rows = findings.table()
    titles = [title.replace("-", "\N{NON-BREAKING HYPHEN}") for title in titles]

    def row(tag: str, texts: list[str], kind: str = "") -> str:
        # The axes come after the rank, and all else is a number.
        cells = (
            _tag(tag, text, "" if 0 < column <= len(findings.axes) else "number")
            for column, text in enumerate(texts)
        )
        return f"<tr{_class(kind)}>{''.join(cells)}</tr>"

    lines = ['<div class="scroll"><table class="ranking">', row("th", titles)]
    for texts, result in zip(rows, findings.results, strict=True):
        lines.append(row("td", texts, "best" if findings.standing(result) else ""))
    return "\n".join([*lines, "</table></div>"])


def _render_plots(findings: BenchFindings) -> list[str]:
    series: dict[str, list[Result]] = {}
    for result in sorted(findings.results, key=lambda each: each.concurrency):
        series.setdefault(series_name(result, findings.axes), []).append(result)
    series = dict(sorted(series.items()))

    def points(y: str, *, by_speed: bool = False) -> list[list[Point]]:
        return [
            [_make_point(findings, each, y, by_speed=by_speed) for each in row]
            for row in series.values()
        ]

    def by_clients(title: str, unit: str, y: str, limit: float | None = None) -> Plot:
        return Plot(title, "clients at once", unit, points(y), by_clients=True, limit=limit)

    if findings.priced:
        title = "Cost against speed"
        unit = "USD a million output tokens"
        overview = points("usd_per_million_tokens", by_speed=True)
    else:
        title = "Throughput against speed"
        unit = "output tokens a second"
        overview = points("tokens_per_second", by_speed=True)
    target = findings.bench.target
    plots = {
        "numbers are clients; rings are the best for each number": Plot(
            title, "tokens a second for one client", unit, overview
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
    legend = "".join(f"<li>{render_swatch(n)}{escape(name)}</li>" for n, name in enumerate(series))
    figures = (
        f"<figure><figcaption>{escape(plot.title)} {_tag('span', note)}</figcaption>"
        f"{plot.svg()}</figure>"
        for note, plot in plots.items()
    )
    return [f'<ul class="legend">{legend}</ul>', '<div class="plots">', *figures, "</div>"]


def _make_point(findings: BenchFindings, result: Result, y: str, *, by_speed: bool) -> Point:
    value = getattr(result, y)
    spread = result.spread.get(y)
    return Point(
        x=result.generation_tokens_per_second if by_speed else result.concurrency,
        y=value,
        title=f"{cell_name(result, findings.axes)}: {format_figure(value)}",
        label=str(result.concurrency) if by_speed else "",
        span=(spread.min, spread.max) if spread else None,
        best=bool(findings.standing(result)),
    )


def _render_unmeasured(findings: BenchFindings) -> Iterator[str]:
    for kind, reasons in findings.unmeasured().items():
        if reasons:
            yield _tag("h2", _HEADINGS[kind])
        for reason, names in group_by_reason(reasons, findings.varied).items():
            yield _tag("p", "; ".join(names)) + _tag("pre", reason)


def _render_details(findings: BenchFindings, rank: int, result: Result) -> str:
    facts = {
        "measured": result.measured_at,
        "proven offload": result.verdict,
        **{f"{file['role']} {file['path']}": file for file in result.files},
        "engine": result.engine,
        "machine": result.machine,
        "load": findings.load.summary(),
        "spread": result.plain()["spread"],
        "stack file": result.stack_file,
    }
    rows = "".join(f"<tr>{_tag('th', k)}{_tag('td', _words(v))}</tr>" for k, v in facts.items())
    summary = _tag("summary", f"{rank}. {cell_name(result, findings.axes)}")
    return f'<details>{summary}<table class="facts">{rows}</table></details>'


def _words(value: object, indent: str = "") -> str:
    """Return a value as lines of text, in the manner of YAML. Empty entries are left out."""
    if isinstance(value, list):
        return ", ".join(value)
    if not isinstance(value, dict):
        return str(value)
    lines = []
    for name, each in value.items():
        if each in (None, [], {}):
            continue
        if isinstance(each, dict):
            lines.append(f"{indent}{name}:\n{_words(each, indent + '  ')}")
        else:
            lines.append(f"{indent}{name}: {_words(each)}")
    return "\n".join(lines)
