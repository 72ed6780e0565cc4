"""The files that a run leaves."""

import csv
import io
import json
from pathlib import Path
from typing import Any

from llamalift.bench.report.findings import Report
from llamalift.bench.report.page import page
from llamalift.files import write_whole

_FORMULA_STARTS = ("=", "+", "-", "@")


def write_files(report: Report, folder: Path) -> dict[str, str]:
    texts = {
        "json": ("results.json", json.dumps(report.plain(), indent=2) + "\n"),
        "csv": ("results.csv", as_csv(report)),
        "html": ("report.html", page(report)),
    }
    if report.best:
        texts["stack_file"] = ("best.yaml", report.best.stack_file)
    else:
        (folder / "best.yaml").unlink(missing_ok=True)
    for name, text in texts.values():
        write_whole(folder / name, text)
    return {kind: str(folder / name) for kind, (name, _) in texts.items()}


def as_csv(report: Report) -> str:
    """A row for each measured cell, with all that it takes to repeat it."""
    whole = report.plain()
    shared = {"load": whole["load"], "llamalift": whole["llamalift"], "format": whole["format"]}
    rows = [_flat({**_by_role(result), **shared}) for result in whole["results"]]
    text = io.StringIO()
    writer = csv.DictWriter(text, list(dict.fromkeys(name for row in rows for name in row)))
    writer.writeheader()
    writer.writerows({name: _inert(value) for name, value in row.items()} for row in rows)
    return text.getvalue()


def _by_role(result: dict[str, Any]) -> dict[str, Any]:
    found = {name: value for name, value in result.items() if name != "files"}
    for file in result["files"]:
        role = "model" if file["role"] == "main" else file["role"]
        found[f"{role}_commit"] = file["commit"]
        found.setdefault(f"{role}_sha256", []).append(file["sha256"])
    # The packages of an engine differ from cell to cell, and would each become a column.
    engine = {k: json.dumps(v) if isinstance(v, dict) else v for k, v in found["engine"].items()}
    return {**found, "engine": engine}


def _flat(data: dict[str, Any], prefix: str = "") -> dict[str, Any]:
    found: dict[str, Any] = {}
    for name, value in data.items():
        if isinstance(value, dict):
            found |= _flat(value, f"{prefix}{name}_")
        else:
            found[prefix + name] = "; ".join(value) if isinstance(value, list) else value
    return found


def _inert(value: Any) -> Any:
    """A spreadsheet would run such text as a formula."""
    risky = isinstance(value, str) and value.lstrip().startswith(_FORMULA_STARTS)
    return f"'{value}" if risky else value
