"""The files that a run leaves."""

import csv
import io
import json
import re
import tempfile
from pathlib import Path
from typing import Any

from llamalift.bench.report.findings import BenchFindings
from llamalift.bench.report.page import render_page
from llamalift.errors import BadInput
from llamalift.files import write_whole
from llamalift.project.project import Project
from llamalift.text import defuse_formula


def make_folder(findings: BenchFindings, project: Project, out: Path | None) -> Path:
    """Return the folder for a run's files, made and found writable: `out`, or the project's."""
    if out:
        folder = out.expanduser().absolute()
    else:
        folder = project.root / "bench" / findings.stack / f"{findings.date:%Y%m%d-%H%M%S}"
    try:
        folder.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=folder).close()
        if not out:
            write_whole(folder / ".gitignore", "*\n")
    except OSError as error:
        raise BadInput(
            f"Cannot write to {folder}: {error.strerror}.", remedy="Name another folder with --out."
        ) from None
    return folder


def write_files(findings: BenchFindings, folder: Path) -> dict[str, str]:
    """Write the JSON, the CSV, the page and the best stack files. Return their paths by kind."""
    texts = {
        "json": ("results.json", json.dumps(findings.plain(), indent=2) + "\n"),
        "csv": ("results.csv", render_csv(findings)),
        "html": ("report.html", render_page(findings)),
    }
    if findings.best:
        texts["stack_file"] = ("best.yaml", findings.best.stack_file)
    else:
        (folder / "best.yaml").unlink(missing_ok=True)
    for earlier in folder.iterdir():
        if re.fullmatch(r"best-for-\d+\.yaml", earlier.name):
            earlier.unlink(missing_ok=True)
    if len(findings.best_by_clients) > 1:
        for best in findings.best_by_clients:
            if best.cells:
                name = f"best-for-{best.concurrency}.yaml"
                texts[f"stack_file_for_{best.concurrency}"] = (name, best.cells[0].stack_file)
    for name, text in texts.values():
        write_whole(folder / name, text)
    return {kind: str(folder / name) for kind, (name, _) in texts.items()}


def render_csv(findings: BenchFindings) -> str:
    """Return a row for each measured cell, with all that it takes to repeat it."""
    whole = findings.plain()
    shared = {"load": whole["load"], "llamalift": whole["llamalift"], "format": whole["format"]}
    rows = [_flatten({**_with_files_by_role(result), **shared}) for result in whole["results"]]
    text = io.StringIO()
    names = dict.fromkeys(name for row in rows for name in row)
    # Last, for the spreadsheets that know the other columns by their place.
    writer = csv.DictWriter(text, sorted(names, key="standing".__eq__))
    writer.writeheader()
    writer.writerows({name: _csv_cell(value) for name, value in row.items()} for row in rows)
    return text.getvalue()


def _with_files_by_role(result: dict[str, Any]) -> dict[str, Any]:
    found = {name: value for name, value in result.items() if name != "files"}
    for file in result["files"]:
        role = "model" if file["role"] == "main" else file["role"]
        found[f"{role}_commit"] = file["commit"]
        found.setdefault(f"{role}_sha256", []).append(file["sha256"])
    # The packages of an engine differ from cell to cell, and would each become a column.
    engine = {k: json.dumps(v) if isinstance(v, dict) else v for k, v in found["engine"].items()}
    return {**found, "engine": engine}


def _flatten(data: dict[str, Any], prefix: str = "") -> dict[str, Any]:
    found: dict[str, Any] = {}
    for name, value in data.items():
        if isinstance(value, dict):
            found |= _flatten(value, f"{prefix}{name}_")
        else:
            found[prefix + name] = "; ".join(value) if isinstance(value, list) else value
    return found


def _csv_cell(value: object) -> object:
    return defuse_formula(value) if isinstance(value, str) else value
