"""`init`: writing a new project, or giving one a team's backend."""

from dataclasses import dataclass
from pathlib import Path

from llamalift.errors import BadInput
from llamalift.infra.driver.backend import PHRASE_FILE
from llamalift.project import records, team
from llamalift.project.project import Project
from llamalift.project.scaffold import write_project
from llamalift.storage.stores import folder_of, store_at

_TEAM_ADVICE = f"Commit {team.FILE}. Everyone sets {PHRASE_FILE} to a file with one passphrase."


@dataclass(frozen=True)
class InitResult:
    """A project, and the files that `init` has just written in it."""

    project: Project
    files: list[str]
    team_advice: str | None
    """What is left for the team to do, if a backend was named."""


def init_project(folder: Path, backend: str | None) -> InitResult:
    """Write what a project lacks. One that exists and is given a backend gets only that."""
    project = Project(folder.resolve())
    if backend is None:
        return InitResult(project, write_project(project.root), team_advice=None)

    url = team.check_backend(backend)
    _refuse_move_while_running(project, url)
    _require_reachable(url)
    files = [] if (project.root / "Pulumi.yaml").exists() else write_project(project.root)
    if url != project.read_backend():
        team.name_backend(project.root, url)
        files.append(team.FILE)
    return InitResult(project, files, _TEAM_ADVICE)


def _refuse_move_while_running(project: Project, url: str) -> None:
    if team.project_id(url) == project.known_id():
        return
    if stacks := sorted({machine.stack for machine in records.load(project)}):
        raise BadInput(
            "The state does not move to a new backend, and it knows of running stacks: "
            f"{', '.join(stacks)}.",
            remedy="Take them down first.",
        )


def _require_reachable(url: str) -> None:
    """Raise unless the backend can be read. A folder is made if it is missing."""
    if folder := folder_of(url):
        folder.mkdir(parents=True, exist_ok=True)
    if store := store_at(url):
        store.read(".llamalift/machines", fresh=True)
