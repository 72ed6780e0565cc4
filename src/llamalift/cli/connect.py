"""What cli/render/serving/connect.py replaces."""  # TRANSITION

from typing import Any

from llamalift.cli.options import intent_with
from llamalift.cli.render.output import Output
from llamalift.cli.render.serving.connect import show_after_up
from llamalift.project.project import Project
from llamalift.workflows.serving.connect import open_tunnel
from llamalift.workflows.stack import Stack


def after_up(output: Output, project: Project, stack: str) -> dict[str, Any]:
    return show_after_up(output, open_tunnel(Stack(project, stack), intent_with(), output))
