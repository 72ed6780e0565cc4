"""The commands that reach a running stack."""

from enum import Enum
from pathlib import Path
from typing import Annotated

import typer

from llamalift.cli.options import AcceptHostKey, Folder, Json, Stack, running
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


def chat(
    question: Annotated[list[str], typer.Argument(help="A - stands for standard input.")],
    folder: Folder = None,
    stack: Stack = "local",
    model: Annotated[str | None, typer.Option("-m", "--model", metavar="ALIAS")] = None,
    system: Annotated[str | None, typer.Option(help="A system message.")] = None,
    max_tokens: Annotated[int | None, typer.Option(min=1, help="The longest answer.")] = None,
    accept_host_key: AcceptHostKey = False,
    as_json: Json = False,
) -> None:
    """Ask the model, and print its answer as it comes, then its speed."""
    from llamalift.cli import chat as work

    with running(folder, as_json) as output:
        project, name = Project.find(folder), check_stack_name(stack)
        work.chat(output, project, name, question, model, system, max_tokens)


def keys(folder: Folder = None, stack: Stack = "local", as_json: Json = False) -> None:
    """Print the server's key, and that of each member of its gateway."""
    from llamalift.cli.keys import show_keys

    with running(folder, as_json) as output:
        show_keys(output, Project.find(folder), check_stack_name(stack))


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

    with running(folder, as_json) as output:
        shell.logs(output, Project.find(folder), check_stack_name(stack), step, lines, follow)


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

    with running(folder, as_json) as output:
        full = examine(output, folder, check_stack_name(stack), log, host, engine)
    raise typer.Exit(0 if full else 1)


def ssh(
    command: Annotated[list[str] | None, typer.Argument(metavar="[-- COMMAND]")] = None,
    folder: Folder = None,
    stack: Stack = "local",
    accept_host_key: AcceptHostKey = False,
) -> None:
    """Open a shell on the machine, or run a command as ssh would."""
    from llamalift.cli import shell

    with running(folder):
        shell.ssh(Project.find(folder), check_stack_name(stack), command or [])


COMMANDS = (connect, chat, keys, logs, doctor, ssh)
