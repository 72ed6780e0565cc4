"""The `bench` command."""

import os
from functools import partial
from pathlib import Path
from typing import Annotated

import typer

from llamalift.cli.options import (
    AcceptHostKey,
    Folder,
    Json,
    StackName,
    Yes,
    find_stack_file,
    intent_with,
    running,
)


def bench(
    folder: Folder = None,
    stack: StackName = "local",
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
    # Or gRPC, which the Automation API loads, logs a line at each fork. It takes this setting only
    # from the process's environment. Other commands must not pass it on to the user's programs.
    os.environ.setdefault("GRPC_ENABLE_FORK_SUPPORT", "0")
    # Or it would call Pulumi through the user's proxy.
    os.environ.setdefault("no_grpc_proxy", "127.0.0.1")
    from llamalift.bench.workflow import BenchRequest, BenchResult, run_bench
    from llamalift.cli.render.bench import show_forecast, show_result

    with running(folder, as_json=as_json) as output:
        request = BenchRequest(
            *find_stack_file(folder, stack),
            intent_with(yes=yes, accept_host_key=accept_host_key),
            dry_run=dry_run,
            fresh=fresh,
            report_only=report,
            out=out,
        )
        result = run_bench(request, output, partial(show_forecast, output))
        if not isinstance(result, BenchResult):
            output.result(result.plain())
            return
        show_result(output, result)
        if not result.succeeded:
            raise typer.Exit(1)
