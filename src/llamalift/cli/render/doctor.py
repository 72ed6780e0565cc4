"""What `doctor` prints."""

from dataclasses import asdict
from pathlib import Path

from llamalift.cli.render.hints import adapt
from llamalift.cli.render.output import Output
from llamalift.cli.render.tables import align_columns
from llamalift.values.proof import describe_sizes
from llamalift.workflows.doctor.examine import DoctorResult

_MEANINGS = {
    "full": "all is on a GPU but the embedding tables",
    "partial": "some weights, the KV cache or attention are not on a GPU",
    "none": "the CPU does the work",
    "failed": "the model is not served",
    "unknown": "nothing shows where the model is",
}
# So that the columns lie where they do whichever checks were made, and however they went.
_CHECK_WIDTHS = (len("FAIL"), len("libraries"))


def show_examination(output: Output, result: DoctorResult, folder: Path | None) -> None:
    """Print each check, the verdict, and its cause and remedy. `folder` is that of -C."""
    diagnosis = result.diagnosis
    checks = [["FAIL" if each.remedy else "ok", each.name, each.finding] for each in result.checks]
    for line in align_columns(checks, indent="  ", least_widths=_CHECK_WIDTHS):
        output.say(line)
    output.say(f"{diagnosis.verdict}: {_MEANINGS[diagnosis.verdict]}.")
    remedy = None if diagnosis.remedy is None else adapt(diagnosis.remedy, folder)
    rows = {
        "Engine": result.engine,
        "Weights": describe_sizes(diagnosis.weights_mib),
        "KV cache": describe_sizes(diagnosis.kv_mib),
        "Cause": diagnosis.cause,
        "Remedy": remedy,
    }
    output.table({name: value for name, value in rows.items() if value})
    output.result(
        {
            **asdict(diagnosis),
            "remedy": remedy,
            "engine": result.engine,
            "checks": [{**asdict(check), "ok": not check.remedy} for check in result.checks],
        }
    )
