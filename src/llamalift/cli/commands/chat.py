"""The `chat` command."""

from typing import Annotated

import typer

from llamalift.cli.options import AcceptHostKey, Folder, Json, Stack, running
from llamalift.project.project import Project, check_stack_name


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
