"""The `extend` command."""

from dataclasses import asdict
from typing import Annotated

import typer

from llamalift.cli.options import (
    AcceptHostKey,
    Folder,
    Json,
    intent_with,
    running,
    stack_option,
)
from llamalift.project.project import check_stack_name, find_project


def extend(
    length: Annotated[list[str], typer.Argument(metavar="TIME", help="Such as 2h or 30m.")],
    folder: Folder = None,
    stack: Annotated[str | None, stack_option("Needed unless just one has a guard.")] = None,
    accept_host_key: AcceptHostKey = False,
    as_json: Json = False,
) -> None:
    """Move the guard's deadline, for each replica."""
    from llamalift.cli.render.stack.meter import describe_extension
    from llamalift.workflows.machine import extend as workflow

    with running(folder, as_json=as_json) as output:
        name = check_stack_name(stack) if stack else None
        intent = intent_with(accept_host_key=accept_host_key)
        result = workflow.extend(find_project(folder, name), name, " ".join(length), intent, output)
        output.say(describe_extension(result))
        output.result(asdict(result))
