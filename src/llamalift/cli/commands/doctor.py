"""The `doctor` command."""

from pathlib import Path
from typing import Annotated

import typer

from llamalift.cli.options import (
    AcceptHostKey,
    Folder,
    Json,
    StackName,
    intent_with,
    running,
)
from llamalift.project.project import check_stack_name


def doctor(
    folder: Folder = None,
    stack: StackName = "local",
    log: Annotated[
        Path | None, typer.Option(metavar="FILE", help="A saved log, or - for standard input.")
    ] = None,
    host: Annotated[
        str | None, typer.Option(metavar="USER@HOST", help="Any host, or local for this computer.")
    ] = None,
    engine: Annotated[
        str | None, typer.Option(metavar="PATH", help="With --host: a llama-server, or a Python.")
    ] = None,
    accept_host_key: AcceptHostKey = False,
    as_json: Json = False,
) -> None:
    """Say whether a stack, a host or a log has its model on the GPU, and if not, why."""
    from llamalift.cli.render.doctor import show_examination
    from llamalift.workflows.doctor.examine import DoctorRequest, examine

    with running(folder, as_json=as_json) as output:
        request = DoctorRequest(check_stack_name(stack), folder, log, host, engine)
        result = examine(request, intent_with(accept_host_key=accept_host_key), output)
        show_examination(output, result, folder)
        if result.diagnosis.verdict != "full":
            raise typer.Exit(1)
