"""The commands and their flags."""

import gc
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated

import typer

from llamalift.cli.fit import fit, schema
from llamalift.cli.hints import adapt
from llamalift.cli.output import Output
from llamalift.errors import Cancelled, LlamaliftError
from llamalift.project.project import Project, check_stack_name

app = typer.Typer(
    help="Rent a GPU machine and serve a model on it with llama.cpp.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,  # they would show local variables, keys among them
    context_settings={"help_option_names": ["-h", "--help"]},
)


def _accept_host_key(given: bool) -> None:
    # As a variable it also reaches the provider plugin.
    if given:
        from llamalift.provision.host_keys import ACCEPT_VARIABLE

        os.environ[ACCEPT_VARIABLE] = "1"


def _hold_to_lock(given: bool) -> None:
    if given:
        from llamalift.project.lockfile import LOCKED_VARIABLE

        os.environ[LOCKED_VARIABLE] = "1"


Locked = Annotated[
    bool, typer.Option("--locked", callback=_hold_to_lock, help="Refuse any change to the lock.")
]
Folder = Annotated[Path | None, typer.Option("-C", metavar="DIR", help="The project's folder.")]
Stack = Annotated[str, typer.Option("-s", "--stack", help="A name from stacks/.")]
Json = Annotated[bool, typer.Option("--json", help="Print one JSON object.")]
Yes = Annotated[bool, typer.Option("-y", "--yes", help="Agree to spend, and to stop.")]
AcceptHostKey = Annotated[
    bool,
    typer.Option("--accept-host-key", callback=_accept_host_key, help="Trust a changed host key."),
]


@contextmanager
def _command(folder: Path | None, as_json: bool = False) -> Iterator[Output]:
    output = Output(as_json)
    try:
        try:
            yield output
        except KeyboardInterrupt:
            raise Cancelled from None
        except BrokenPipeError:
            raise typer.Exit from None
        except OSError as error:
            raise LlamaliftError(str(error)) from None
    except LlamaliftError as error:
        message = adapt(str(error), folder)
        output.note(f"error: {message}")
        output.result({"error": message})
        raise typer.Exit(error.exit_code) from None


@app.command()
def init(
    directory: Annotated[Path, typer.Argument(metavar="DIR")] = Path(),
    folder: Folder = None,
    stack: Stack = "local",
    as_json: Json = False,
) -> None:
    """Write a new project."""
    from llamalift.cli import projects

    with _command(folder, as_json) as output:
        projects.init(output, (folder or Path()) / directory.expanduser(), stack)


@app.command()
def env(folder: Folder = None, stack: Stack = "local", as_json: Json = False) -> None:
    """Print the exports for plain pulumi and fab, and create missing Pulumi stacks."""
    from llamalift.cli import projects

    with _command(folder, as_json) as output:
        projects.env(output, Project.find(folder), check_stack_name(stack))


@app.command()
def plan(
    folder: Folder = None, stack: Stack = "local", locked: Locked = False, as_json: Json = False
) -> None:
    """Show what `up` would rent and install. Changes nothing."""
    from llamalift.cli import planning

    with _command(folder, as_json) as output:
        planning.show_plan(output, Project.find(folder), check_stack_name(stack))


@app.command()
def lock(folder: Folder = None, stack: Stack = "local", as_json: Json = False) -> None:
    """Write the stack's lock file anew."""
    from llamalift.cli import planning

    with _command(folder, as_json) as output:
        planning.renew_lock(output, Project.find(folder), check_stack_name(stack))


@app.command()
def up(
    folder: Folder = None,
    stack: Stack = "local",
    yes: Yes = False,
    replace: Annotated[
        bool, typer.Option("--replace", help="Replace a machine that no longer suits the stack.")
    ] = False,
    locked: Locked = False,
    accept_host_key: AcceptHostKey = False,
    as_json: Json = False,
) -> None:
    """Create the stack's server, or repair it."""
    from llamalift.infra.workspace import export_ahead

    with _command(folder, as_json) as output:
        project, name = Project.find(folder), check_stack_name(stack)
        export = export_ahead(project, name)
        from llamalift.cli.up import bring_up

        bring_up(output, project, name, yes, replace, export)


@app.command()
def down(
    folder: Folder = None,
    stack: Annotated[
        str | None, typer.Option("-s", "--stack", help="Needed unless just one stack is running.")
    ] = None,
    yes: Yes = False,
    purge: Annotated[
        bool, typer.Option("--purge", help="Also destroy the keys and your own resources.")
    ] = False,
    machine: Annotated[
        str | None, typer.Option(metavar="ID", help="Stop this machine, with or without a project.")
    ] = None,
    forget: Annotated[
        bool, typer.Option("--forget", help="Drop a machine that we can neither stop nor see.")
    ] = False,
    accept_host_key: AcceptHostKey = False,
    as_json: Json = False,
) -> None:
    """Stop the stack's machine, and confirm that it has stopped."""
    from llamalift.cli import down as work

    with _command(folder, as_json) as output:
        if machine:
            work.stop_by_id(output, machine, yes)
        else:
            name = stack and check_stack_name(stack)
            work.take_down(output, Project.find(folder), name, yes, purge, forget)


@app.command()
def status(
    folder: Folder = None,
    stack: Stack = "local",
    accept_host_key: AcceptHostKey = False,
    as_json: Json = False,
) -> None:
    """Show the machine, and whether its server is still proven."""
    from llamalift.cli.status import show_status

    with _command(folder, as_json) as output:
        show_status(output, Project.find(folder), check_stack_name(stack))


@app.command()
def connect(
    folder: Folder = None,
    stack: Stack = "local",
    background: Annotated[
        bool, typer.Option("--background", help="Leave the tunnel open, and return.")
    ] = False,
    port: Annotated[
        int | None, typer.Option(min=1, max=65535, help="The port on this computer.")
    ] = None,
    close: Annotated[bool, typer.Option("--close", help="Close the stack's tunnel.")] = False,
    accept_host_key: AcceptHostKey = False,
    as_json: Json = False,
) -> None:
    """Open a tunnel to the server, and print its address and key."""
    from llamalift.cli import connect as work

    with _command(folder, as_json) as output:
        project, name = Project.find(folder), check_stack_name(stack)
        if close:
            work.close(output, project, name)
        else:
            work.connect(output, project, name, background, port)


@app.command()
def logs(
    folder: Folder = None,
    stack: Stack = "local",
    follow: Annotated[bool, typer.Option("-f", "--follow", help="Keep printing.")] = False,
    lines: Annotated[int, typer.Option("-n", "--lines", min=0, help="How many to show.")] = 500,
    step: Annotated[str, typer.Option(help="A set-up step, such as engine or cuda.")] = "server",
    accept_host_key: AcceptHostKey = False,
    as_json: Json = False,
) -> None:
    """Print the end of the server's log."""
    from llamalift.cli import shell

    with _command(folder, as_json) as output:
        shell.logs(output, Project.find(folder), check_stack_name(stack), step, lines, follow)


@app.command()
def doctor(
    folder: Folder = None,
    stack: Stack = "local",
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
    from llamalift.cli.doctor import examine

    with _command(folder, as_json) as output:
        full = examine(output, folder, check_stack_name(stack), log, host, engine)
    raise typer.Exit(0 if full else 1)


@app.command()
def ssh(
    command: Annotated[list[str] | None, typer.Argument(metavar="[-- COMMAND]")] = None,
    folder: Folder = None,
    stack: Stack = "local",
    accept_host_key: AcceptHostKey = False,
) -> None:
    """Open a shell on the machine, or run a command as ssh would."""
    from llamalift.cli import shell

    with _command(folder):
        shell.ssh(Project.find(folder), check_stack_name(stack), command or [])


app.command()(fit)
app.command()(schema)


def main() -> None:
    gc.set_threshold(50_000)  # most of a command's time is imports, which leave no garbage
    # A model may answer in any script, whatever the terminal's encoding.
    for stream in (sys.stdout, sys.stderr):
        if reconfigure := getattr(stream, "reconfigure", None):
            reconfigure(errors="replace")
    try:
        app(prog_name="llamalift")
    finally:
        gc.freeze()  # nor is there any use in collecting at the exit
