"""`doctor`."""

import gzip
import io
import sys
import zlib
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path
from typing import BinaryIO

from llamalift.cli.render.hints import adapt
from llamalift.cli.render.output import Output
from llamalift.errors import BadInput
from llamalift.project.project import Project
from llamalift.proof.diagnose import Diagnosis, diagnose_log
from llamalift.proof.host_checks import Check
from llamalift.text import decode_output
from llamalift.values.proof import places

MAX_LOG_BYTES = 64 << 20
_MEANINGS = {
    "full": "all is on a GPU but the embedding tables",
    "partial": "some weights, the KV cache or attention are not on a GPU",
    "none": "the CPU does the work",
    "failed": "the model is not served",
    "unknown": "nothing shows where the model is",
}


def examine(
    output: Output,
    folder: Path | None,
    stack: str,
    log: Path | None,
    host: str | None,
    engine: str | None,
) -> bool:
    """Returns whether the verdict is `full`."""
    if (log and host) or (engine and not host):
        raise BadInput("Give --log FILE, or --host HOST with or without --engine, or neither.")
    if log:
        return _show(output, folder, diagnose_log(_read(log)))
    # A log needs no SSH or Pulumi, and does not wait for them to load.
    from llamalift.workflows.doctor import examine_any_host, examine_project_stack

    with output.working():
        if host:
            found = examine_any_host(host, engine)
        else:
            found = examine_project_stack(Project.find(folder), stack)
    return _show(output, folder, found.diagnosis, found.checks, found.engine)


def _show(
    output: Output,
    folder: Path | None,
    found: Diagnosis,
    checks: Sequence[Check] = (),
    engine: str | None = None,
) -> bool:
    for check in checks:
        output.say(f"  {'FAIL' if check.remedy else 'ok':<4}  {check.name:<9}  {check.finding}")
    output.say(f"{found.verdict}: {_MEANINGS[found.verdict]}.")
    remedy = found.remedy and adapt(found.remedy, folder)
    rows = {
        "Engine": engine,
        "Weights": places(found.weights_mib),
        "KV cache": places(found.kv_mib),
        "Cause": found.cause,
        "Remedy": remedy,
    }
    if shown := {name: value for name, value in rows.items() if value}:
        output.table(shown)
    links = [{**asdict(check), "ok": not check.remedy} for check in checks]
    output.result({**asdict(found), "remedy": remedy, "engine": engine, "checks": links})
    return found.verdict == "full"


def _read(path: Path) -> str:
    try:
        if str(path) == "-":
            return _decode(sys.stdin.buffer, "The input")
        with path.expanduser().open("rb") as file:
            return _decode(file, str(path))
    except (OSError, EOFError, zlib.error) as error:
        reason = getattr(error, "strerror", None) or error
        raise BadInput(f"Cannot read {path}: {reason}. Check --log.") from None


def _decode(file: BinaryIO, name: str) -> str:
    content = file.read(MAX_LOG_BYTES + 1)
    if content.startswith(b"\x1f\x8b") and len(content) <= MAX_LOG_BYTES:
        content = gzip.GzipFile(fileobj=io.BytesIO(content)).read(MAX_LOG_BYTES + 1)
    if len(content) > MAX_LOG_BYTES:
        raise BadInput(
            f"{name} is larger than a log may be ({MAX_LOG_BYTES >> 20} MiB). Cut it down to the "
            "server's last start."
        )
    # A log that was rotated under its writer has a hole of NULs.
    return decode_output(content).replace("\0", "")
