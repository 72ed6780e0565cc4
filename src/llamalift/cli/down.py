"""Moved."""  # TRANSITION

from llamalift.cli.options import intent_with
from llamalift.cli.render.output import Output
from llamalift.cli.render.stack.down import show_down
from llamalift.project.project import Project
from llamalift.workflows.down.workflow import down
from llamalift.workflows.stack import Stack


def take_down(output: Output, project: Project, stack: str, yes: bool) -> None:
    show_down(output, down(Stack(project, stack), intent_with(yes=yes), output))
