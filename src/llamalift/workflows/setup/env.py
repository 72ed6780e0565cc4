"""`env`: readying a project for plain Pulumi and Fabric."""

from collections.abc import Mapping

from llamalift.debug import suppress
from llamalift.errors import BadInput, LlamaliftError
from llamalift.infra.driver.workspace import Workspace
from llamalift.project.project import Project, check_stack_name
from llamalift.spec.load import load_sections
from llamalift.spec.stack import FetchSections
from llamalift.values.console import Console
from llamalift.workflows.stack_choice import list_stacks


def prepare_environment(project: Project, stack: str, console: Console) -> Mapping[str, str | None]:
    """Create the missing Pulumi stacks, and return the variables to set, or with None to unset."""
    mirror = None
    # This must work with a broken stack file too: it is the way to `pulumi destroy`.
    with suppress(BadInput):
        mirror = load_sections(FetchSections, project.stack_file(stack)).mirrors.conda
    with console.working():
        workspace = Workspace(project, mirror, console.report("pulumi"))
        for name, resources in workspace.create_stacks(_valid_stacks(project)).items():
            if resources:
                _install_plugins(workspace, name, console)
    if note := workspace.pin_toolchain():
        console.note(note)
    return workspace.variables


def _valid_stacks(project: Project) -> list[str]:
    """List the project's stacks, without mere bases and the files whose names no stack may have."""
    names = []
    for name in list_stacks(project):
        with suppress(BadInput):
            names.append(check_stack_name(name))
    return names


def _install_plugins(workspace: Workspace, stack: str, console: Console) -> None:
    """Install what plain Pulumi needs for a stack. A failure does not hold up the others."""
    try:
        workspace.require_plugins(stack)
    except LlamaliftError as error:
        console.note(f"warning: stack {stack}: {error}")
