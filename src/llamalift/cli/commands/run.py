"""The `run` command."""

from typing import Annotated

import typer

from llamalift.cli.options import AcceptHostKey, Folder, Json, Stack, running
from llamalift.errors import BadInput
from llamalift.project.project import Project, check_stack_name


def run(
    command: Annotated[list[str] | None, typer.Argument(metavar="-- COMMAND")] = None,
    folder: Folder = None,
    stack: Stack = "local",
    then: Annotated[
        str | None, typer.Option(metavar="down", help="Stop the machine when the job ends.")
    ] = None,
    env: Annotated[
        list[str] | None,
        typer.Option("-e", "--env", metavar="NAME[=VALUE]", help="Pass on a variable, or set it."),
    ] = None,
    detach: Annotated[bool, typer.Option("-d", "--detach", help="Start it, and return.")] = False,
    attach: Annotated[bool, typer.Option("--attach", help="Return to a job.")] = False,
    stop: Annotated[bool, typer.Option("--stop", help="End a job.")] = False,
    show: Annotated[bool, typer.Option("--list", help="List the machine's jobs.")] = False,
    job: Annotated[
        int | None, typer.Option(metavar="N", help="For --attach and --stop. Else the last one.")
    ] = None,
    # Scripts pass it to whatever stops a machine. Here `--then down` has said as much.
    yes: Annotated[bool, typer.Option("-y", "--yes", hidden=True)] = False,
    accept_host_key: AcceptHostKey = False,
    as_json: Json = False,
) -> None:
    """Run a command on the machine, as a job that outlives the connection."""
    from llamalift.cli import jobs
    from llamalift.workflows.reach import Reach

    code = 0
    with running(folder, as_json) as output:
        if sum(map(bool, (command, attach, stop, show))) != 1:
            raise BadInput("Give one of: -- COMMAND, --attach, --stop, --list.")
        if then not in (None, "down"):
            raise BadInput(f"--then takes only down, and not {then}.")
        if not command and (env or detach or (then and not attach)):
            raise BadInput("--env, --detach and --then are for a new job. Add -- COMMAND.")
        if job is not None and not (attach or stop):
            raise BadInput("--job is for --attach and --stop. Add one, or leave it out.")
        reach = Reach(Project.find(folder), check_stack_name(stack))
        if command:
            code = jobs.start(output, reach, command, env or [], bool(then), detach)
        elif attach:
            code = jobs.attach(output, reach, job, bool(then))
        elif stop:
            jobs.stop(output, reach, job)
        else:
            jobs.show(output, reach)
    raise typer.Exit(code)
