"""What `bench` shows: the matrix and its cost before it spends, and the findings at its end."""

import re
import time
from textwrap import indent

from llamalift.bench.forecast import RunForecast
from llamalift.bench.matrix.place import Reasons, count_of
from llamalift.bench.report.findings import AXIS_TITLES, BenchFindings, group_by_reason
from llamalift.bench.results import Result
from llamalift.bench.workflow import BenchResult
from llamalift.cli.render.hints import adapt
from llamalift.cli.render.output import Output
from llamalift.values.progress import duration

_THROUGHPUT = ("Tokens/s", "Generated/s", "Best")
_LATENCY = ("First ms (p95)", "Between ms (p95)", "Prompt/s", "GPU MiB")


def show_forecast(output: Output, forecast: RunForecast) -> None:
    """Print each cell with what will become of it, and then the machines and their cost."""
    matrix = forecast.matrix
    cells = [(cell.place, "measured already") for cell in matrix.measured]
    for each in forecast.batches:
        fate = f"on {each.batch.name}" if each.runs else "beyond the budget"
        cells += [(cell.place, fate) for cell in each.batch.cells]
    cells += [(place, "cannot run") for place, _ in matrix.unfit]
    cells += [(place, "no offer now") for place, _ in matrix.unstocked]
    axes = matrix.axes
    output.say(f"Stack {forecast.stack}: {count_of(len(cells), 'cell')}")
    if matrix.measured or forecast.run.spent:
        since = time.strftime("%Y-%m-%d %H:%M", time.localtime(forecast.run.started))
        output.say(f"This resumes the run of {since}; --fresh starts anew.")
    output.columns(
        [*(AXIS_TITLES[axis] for axis in axes), "Clients", "Plan"],
        [[*place.columns(axes), fate] for place, fate in cells],
    )
    _show_reasons(output, "Left out", matrix.skipped, axes)
    if matrix.batches:
        output.say()
        _show_machines(output, forecast)


def show_result(output: Output, result: BenchResult) -> None:
    """Print the ranking, the best cell and all that went wrong, and then the JSON."""
    findings = result.findings
    _show_findings(output, findings)
    output.say("Wrote " + "\n      ".join(result.files.values()))
    for problem in result.problems:
        output.advise(f"error: {problem}\n`llamalift reap` tries again.")
    errors = list(result.problems)
    if missing := len(findings.failed) + len(findings.unfinished):
        short = f"{missing} of {missing + len(findings.results)} cells were not measured."
        output.note(f"error: {short} The next `bench` keeps the results and tries only those.")
        errors.append(short)
    data = {**findings.plain(), "files": result.files}
    if errors:
        data["error"] = "\n".join(errors)
    output.result(data)


def _show_machines(output: Output, forecast: RunForecast) -> None:
    estimate = f"Estimate: roughly {_in_whole_minutes(forecast.seconds)}"
    if not forecast.billed:
        output.say(f"{estimate}. Nothing is rented.")
        return
    rows = [
        [
            str(each.batch.offer),
            str(len(each.batch.cells)),
            _in_whole_minutes(each.seconds),
            f"${each.batch.cost_of(each.seconds / 3600):.2f}",
            duration(each.hours * 3600) if each.hours else "beyond the budget",
        ]
        for each in forecast.batches
    ]
    output.columns(["Machine", "Cells", "Time", "Cost", "Deadline"], rows)
    for batch in (each.batch for each in forecast.batches):
        if batch.offer and batch.offer.host_id:
            output.say(
                f"Should that host fail, another {batch.name} is taken for up to "
                f"${batch.price:.2f} an hour. The sums count that, and about "
                f"${batch.download_cost:.2f} of downloads."
            )
    budget = forecast.spec.bench.budget
    cap = f"The budget is ${budget:.2f}" if budget else "There is no bench.budget"
    if forecast.run.spent:
        cap += f"; this run has spent ${forecast.run.spent:.2f} already"
    output.say(f"{estimate} and ${forecast.cost:.2f}; at most ${forecast.highest_cost:.2f}. {cap}.")


def _show_findings(output: Output, findings: BenchFindings) -> None:
    if findings.results:
        output.say(f"\nMeasured with {findings.describe_load()}:")
        _show_tables(output, findings)
        lines = (line for result in findings.results for line in _describe_versions(result))
        for line in dict.fromkeys(lines):
            output.say(line)
    _show_reasons(output, "Failed", findings.failed, findings.varied)
    _show_reasons(output, "Not measured yet", findings.unfinished, findings.varied)
    for warning in findings.warnings():
        output.note(f"warning: {warning}")
    if findings.results:
        output.say("\nThe best for each number of clients:")
        output.table(findings.describe_best_by_clients())
        output.say(f"\n{findings.verdict()}")
    if findings.best:
        output.say(f"Its stack file:\n\n{findings.best.stack_file}")
    if findings.spent:
        budget = f" of ${findings.bench.budget:.2f}" if findings.bench.budget else ""
        output.say(f"Spent about ${findings.spent:.2f}{budget}.")


def _show_tables(output: Output, findings: BenchFindings) -> None:
    """Print the ranking for each number of clients, as two tables that fit a terminal."""
    titles, texts = findings.table()
    results = findings.results
    # The model's name would take most of a line, and only its end differs from row to row.
    starts = {re.sub(r"[^/:]*$", "", each.model) for each in results}
    shared = starts.pop() if len(starts) == 1 else ""
    rows = []
    for result, row in sorted(zip(results, texts, strict=True), key=lambda r: r[0].concurrency):
        cells = dict(zip(titles, row, strict=True))
        cells[AXIS_TITLES["model"]] = result.model.removeprefix(shared)
        if result.errors:
            cells["Best"] = "errors"
        elif not result.meets(findings.bench.target):
            cells["Best"] = "missed"
        rows.append(cells)
    naming = ["Clients", *(AXIS_TITLES[axis] for axis in findings.axes)]
    cost = ["$/M tokens"] if findings.priced else []
    for figures in ([*cost, *_THROUGHPUT], _LATENCY):
        shown = [*naming, *figures]
        output.columns(shown, [[cells[title] for title in shown] for cells in rows])
        output.say()


def _show_reasons(output: Output, heading: str, reasons: Reasons, axes: list[str]) -> None:
    if reasons:
        output.say(f"\n{heading}:")
    for reason, names in group_by_reason(reasons, axes).items():
        output.say(indent("\n".join(names), "  ") + "\n" + indent(adapt(reason, None), "    "))


def _describe_versions(result: Result) -> list[str]:
    engine = result.engine
    host = result.machine
    known = {"commit": engine["commit"], "SHA-256": engine["sha256"]}
    hashes = [f"{name} {value}" for name, value in known.items() if value]
    hashes += engine.get("images", {}).values()
    driver = f", driver {host['driver']}" if host["driver"] else ""
    return [
        f"{result.gpu}: {host['cloud']}, {host['cores']} cores of {host['cpu']}{driver}",
        f"llama.cpp {engine['version'] or engine['build']}: "
        + ", ".join([engine["install"], engine["backend"], *hashes]),
        *(f"{file['source']}: SHA-256 {file['sha256']}" for file in result.files),
    ]


def _in_whole_minutes(seconds: float) -> str:
    return duration(max(1, round(seconds / 60)) * 60).removesuffix(" 0 s")
