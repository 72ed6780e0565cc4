"""`init` and `env`."""

import shlex
from contextlib import suppress
from pathlib import Path

from llamalift.cli.hints import command
from llamalift.cli.output import Output
from llamalift.errors import BadInput
from llamalift.infra.workspace import Workspace
from llamalift.project.project import Project, check_stack_name
from llamalift.project.scaffold import write_project
from llamalift.spec.load import load_spec


def init(output: Output, folder: Path, stack: str) -> None:
    project = Project(folder.resolve())
    files = write_project(project.root)
    output.say(f"Wrote {', '.join(files)} in {project.root}." if files else "Nothing to write.")
    output.say(f"Next: {command(project, stack, 'up')}")
    output.result({"root": str(project.root), "files": files})


def env(output: Output, project: Project, stack: str) -> None:
    mirror, names = None, []
    # This must work with a broken stack file too: it is the way to `pulumi destroy`.
    with suppress(BadInput):
        mirror = load_spec(project.stack_file(stack)).mirrors.conda
    for name in project.stacks():
        with suppress(BadInput):
            names.append(check_stack_name(name))
    with output.working():
        workspace = Workspace(project, mirror, output.report("pulumi"))
        workspace.create_stacks(names)
    if output.as_json:
        output.result(workspace.variables)
        return
    for name, value in workspace.variables.items():
        print(f"unset {name}" if value is None else f"export {name}={shlex.quote(value)}")
