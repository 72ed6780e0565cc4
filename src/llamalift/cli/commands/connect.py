"""The `connect` command."""

from enum import Enum
from typing import Annotated

import typer

from llamalift.cli.options import (
    AcceptHostKey,
    Folder,
    Json,
    Stack,
    running,
)
from llamalift.project.project import Project, check_stack_name


class Format(str, Enum):
    env = "env"
    opencode = "opencode"
    ssh_config = "ssh-config"
    certificate = "certificate"


def connect(
    folder: Folder = None,
    stack: Stack = "local",
    background: Annotated[
        bool, typer.Option("--background", help="Leave the tunnel open, and return.")
    ] = False,
    port: Annotated[
        int | None, typer.Option(min=1, max=65535, help="The port on this computer.")
    ] = None,
    browser: Annotated[bool, typer.Option("--open", help="Open the web UI.")] = False,
    form: Annotated[
        Format | None, typer.Option("--format", help="Print a client's settings, and return.")
    ] = None,
    member: Annotated[
        str | None, typer.Option(metavar="NAME", help="The gateway's details for this member.")
    ] = None,
    hold: Annotated[int | None, typer.Option(hidden=True)] = None,
    close: Annotated[bool, typer.Option("--close", help="Close the stack's tunnel.")] = False,
    accept_host_key: AcceptHostKey = False,
    as_json: Json = False,
) -> None:
    """Open a tunnel to the server, and print how to use it."""
    from llamalift.cli import connect as work

    with running(folder, as_json) as output:
        project, name = Project.find(folder), check_stack_name(stack)
        if close:
            work.close(output, project, name)
        elif hold:
            work.hold(output, project, name, hold)
        else:
            wish = work.ConnectOptions(background, port, browser, form and form.value, member)
            work.connect(output, project, name, wish)
