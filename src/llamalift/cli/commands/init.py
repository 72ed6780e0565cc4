"""The `init` command."""

from pathlib import Path
from typing import Annotated

import typer

from llamalift.cli.options import (
    Folder,
    Json,
    Stack,
    running,
)


def init(
    directory: Annotated[Path, typer.Argument(metavar="DIR")] = Path(),
    folder: Folder = None,
    stack: Stack = "local",
    backend: Annotated[
        str | None, typer.Option(metavar="URL", help="A team's state: s3://BUCKET or file:///DIR.")
    ] = None,
    as_json: Json = False,
) -> None:
    """Write a new project, or give one a team's backend."""
    from llamalift.cli import projects

    with running(folder, as_json) as output:
        projects.init(output, (folder or Path()) / directory.expanduser(), stack, backend)
