"""The `clouds` command."""

from llamalift.cli.options import BaseFolder, Json, UnusedStack, running


def clouds(folder: BaseFolder = None, stack: UnusedStack = "local", as_json: Json = False) -> None:
    """Say which clouds have working credentials, and how to get the others'."""
    from llamalift.cli.render.choosing.clouds import show_clouds
    from llamalift.workflows.clouds import check_clouds

    with running(None, as_json=as_json) as output:
        with output.working():
            output.status("clouds: checking")
            found = check_clouds()
        show_clouds(output, found)
