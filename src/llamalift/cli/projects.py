"""`init` and `env`."""

import shlex
from pathlib import Path

from llamalift.cli.render.hints import command
from llamalift.cli.render.output import Output
from llamalift.debug import suppress
from llamalift.errors import BadInput, LlamaliftError
from llamalift.infra.driver.backend import PHRASE_FILE
from llamalift.infra.driver.toolchain import pin_toolchain
from llamalift.infra.driver.workspace import Workspace
from llamalift.project import records, team
from llamalift.project.project import Project, check_stack_name
from llamalift.project.scaffold import write_project
from llamalift.spec.load import load_spec
from llamalift.storage.stores import folder_of, store_at


def init(output: Output, folder: Path, stack: str, backend: str | None) -> None:
    project = Project(folder.resolve())
    url = None if backend is None else _usable_backend(project, backend)
    files = [] if url and (project.root / "Pulumi.yaml").exists() else write_project(project.root)
    if url and url != project.read_backend():
        team.name_backend(project.root, url)
        files.append(team.FILE)
    output.say(f"Wrote {', '.join(files)} in {project.root}." if files else "Nothing to write.")
    if url:
        output.say(
            f"Commit {team.FILE}. Everyone sets {PHRASE_FILE} to a file with one passphrase."
        )
    output.say(f"Next: {command(project, stack, 'up')}")
    output.result({"root": str(project.root), "files": files})


def _usable_backend(project: Project, typed: str) -> str:
    url = team.check_backend(typed)
    moving = team.project_id(url) != project.known_id()
    if moving and (stacks := sorted({machine.stack for machine in records.load(project)})):
        raise BadInput(
            f"The state does not move to a new backend, and it knows of running stacks: "
            f"{', '.join(stacks)}. Take them down first."
        )
    if folder := folder_of(url):
        folder.mkdir(parents=True, exist_ok=True)
    if shelf := store_at(url):
        shelf.read(".llamalift/machines", fresh=True)
    return url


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
        for name, resources in workspace.create_stacks(names).items():
            if resources:
                _offer_plugins(output, workspace, name)
    if note := pin_toolchain(project.root, workspace.pulumi):
        output.note(note)
    if output.as_json:
        output.result(workspace.variables)
        return
    for name, value in workspace.variables.items():
        print(f"unset {name}" if value is None else f"export {name}={shlex.quote(value)}")


def _offer_plugins(output: Output, workspace: Workspace, stack: str) -> None:
    """Install what plain Pulumi needs for a stack. A failure does not hold up the others."""
    try:
        workspace.require_plugins(stack)
    except LlamaliftError as error:
        output.note(f"warning: stack {stack}: {error}")
