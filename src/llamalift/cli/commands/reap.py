"""The `reap` command."""

from functools import partial
from typing import Annotated

import typer

from llamalift.cli.options import Folder, Json, intent_with, project_if_any, running


def reap(
    folder: Folder = None,
    stack: Annotated[str, typer.Option("-s", "--stack", hidden=True)] = "",
    yes: Annotated[bool, typer.Option("-y", "--yes", hidden=True)] = False,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Stop nothing.")] = False,
    install: Annotated[bool, typer.Option("--install", help="Also set up a timer.")] = False,
    uninstall: Annotated[bool, typer.Option("--uninstall", help="Remove the timer.")] = False,
    as_json: Json = False,
) -> None:
    """List all that is billing, and stop llamalift's overdue machines."""
    from llamalift.bench.run.cleanup import Sweep
    from llamalift.cli.render.reap import show_conclusion, show_findings
    from llamalift.workflows.reap import reap as workflow
    from llamalift.workflows.reap import timer

    with running(folder, as_json=as_json) as output:
        if uninstall:
            removed = timer.uninstall()
            done = "Removed the timer, and its copy of your keys."
            output.say(done if removed else "There is no timer.")
            output.result({"removed": removed})
            return
        request = workflow.ReapRequest(project_if_any(folder), dry_run=dry_run, install=install)
        intent = intent_with()
        bench = Sweep(output.report("machine"), dry_run=dry_run, intent=intent)
        show = partial(show_findings, output, dry_run=dry_run)
        result = workflow.reap(request, intent, output, bench, show)
        show_conclusion(output, result)
        if result.problems:
            raise typer.Exit(1)
