"""The `init` command."""

from pathlib import Path
from typing import Annotated

import typer

from llamalift.cli.options import Folder, Json, StackName, running
from llamalift.cli.render.hints import command


def init(
    directory: Annotated[
        Path, typer.Argument(metavar="DIR", help="Where it goes; the current folder if unset.")
    ] = Path(),
    folder: Folder = None,
    stack: StackName = "local",
    backend: Annotated[
        str | None, typer.Option(metavar="URL", help="A team's state: s3://BUCKET or file:///DIR.")
    ] = None,
    as_json: Json = False,
) -> None:
    """Write a new project, or give one a team's backend."""
    from llamalift.workflows.setup.init import init_project

    with running(folder, as_json=as_json) as output:
        result = init_project((folder or Path()) / directory.expanduser(), backend)
        root = result.project.root
        if result.files:
            output.say(f"Wrote {', '.join(result.files)} in {root}.")
        else:
            output.say("Nothing to write.")
        if result.team_advice:
            output.say(result.team_advice)
        output.say(f"Next: {command(result.project, stack, 'up')}")
        output.result({"root": str(root), "files": result.files})
