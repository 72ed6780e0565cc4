"""The `bench` command."""

import os
from pathlib import Path
from typing import Annotated

import typer

from llamalift.cli.options import (
    AcceptHostKey,
    Folder,
    Json,
    Stack,
    Yes,
    running,
)
from llamalift.project.project import Project, check_stack_name


def bench(
    folder: Folder = None,
    stack: Stack = "local",
    yes: Yes = False,
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Only show the matrix and the estimate.")
    ] = False,
    fresh: Annotated[
        bool, typer.Option("--fresh", help="Start anew, and do not resume a cut run.")
    ] = False,
    report: Annotated[
        bool, typer.Option("--report", help="Measure nothing; report the last run again.")
    ] = False,
    out: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Where the JSON, CSV and page go.")
    ] = None,
    accept_host_key: AcceptHostKey = False,
    as_json: Json = False,
) -> None:
    """Find the cheapest GPU and settings for a load, on throwaway stacks."""
    # Or gRPC, which the Automation API loads, logs a line at each fork. It reads this on import.
    os.environ.setdefault("GRPC_ENABLE_FORK_SUPPORT", "0")
    from llamalift.cli.bench import Options, run_bench

    with running(folder, as_json) as output:
        options = Options(yes, dry_run, fresh, report, out)
        if not run_bench(output, Project.find(folder), check_stack_name(stack), options):
            raise typer.Exit(1)
