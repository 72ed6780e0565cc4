"""The `clouds` command."""

from typing import Annotated

import typer

from llamalift.cli.options import BaseFolder, Json, UnusedStack, running


def clouds(
    folder: BaseFolder = None,
    stack: UnusedStack = "local",
    forget: Annotated[
        bool, typer.Option("--forget", help="Forget the bad hosts that were given back.")
    ] = False,
    as_json: Json = False,
) -> None:
    """Say which clouds have working credentials, and how to get the others'."""
    from llamalift.cli.render.choosing.clouds import show_clouds
    from llamalift.workflows.clouds import check_clouds, forget_bad_hosts, list_bad_hosts

    with running(None, as_json=as_json) as output:
        if forget:
            output.note(f"Forgot {forget_bad_hosts()} bad host(s).")
        with output.working():
            output.status("clouds: checking")
            found = check_clouds()
        show_clouds(output, found, list_bad_hosts())
