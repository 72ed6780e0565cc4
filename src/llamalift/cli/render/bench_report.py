"""What `bench` shows at its end."""

from textwrap import indent

from llamalift.bench.report.findings import Reasons, Report, grouped
from llamalift.bench.results import Result
from llamalift.cli.render.hints import adapt
from llamalift.cli.render.output import Output


def show_report(output: Output, report: Report, files: dict[str, str], problems: list[str]) -> None:
    if report.results:
        output.say(f"\nMeasured with {report.load_words()}:")
        output.columns(*report.table())
        output.say()
        for line in dict.fromkeys(line for each in report.results for line in _versions(each)):
            output.say(line)
    show_reasons(output, "Failed", report.failed, report.varied)
    show_reasons(output, "Not measured yet", report.unfinished, report.varied)
    for warning in report.warnings():
        output.note(f"warning: {warning}")
    if report.results:
        output.say(f"\n{report.verdict()}")
    if report.best:
        output.say(f"Its stack file:\n\n{report.best.stack_file}")
    if report.spent:
        budget = f" of ${report.bench.budget:.2f}" if report.bench.budget else ""
        output.say(f"Spent about ${report.spent:.2f}{budget}.")
    output.say("Wrote " + "\n      ".join(files.values()))
    for problem in problems:
        output.note(adapt(f"error: {problem}\n`llamalift reap` tries again.", None))
    missing = len(report.failed) + len(report.unfinished)
    short = f"{missing} of {missing + len(report.results)} cells were not measured."
    if missing:
        output.note(f"error: {short} The next `bench` keeps the results and tries only those.")
    error = "\n".join([*problems, *[short] * bool(missing)])
    output.result({**report.plain(), "files": files, **({"error": error} if error else {})})


def show_reasons(output: Output, heading: str, reasons: Reasons, axes: list[str]) -> None:
    if reasons:
        output.say(f"\n{heading}:")
    for reason, names in grouped(reasons, axes).items():
        output.say(indent("\n".join(names), "  ") + "\n" + indent(adapt(reason, None), "    "))


def _versions(result: Result) -> list[str]:
    engine, host = result.engine, result.machine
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
