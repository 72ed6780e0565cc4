"""Where Pulumi keeps a project's state, and the passphrase of its secrets."""

import json
import os
import secrets
from contextlib import nullcontext
from pathlib import Path
from urllib.parse import unquote

from llamalift.debug import hide, log_swallowed
from llamalift.errors import BadInput, LlamaliftError
from llamalift.files import locked, write_whole
from llamalift.infra.properties import MACHINE
from llamalift.project import team
from llamalift.project.project import Project, projects_folder
from llamalift.storage.stores import folder_of, url_of

URL = "PULUMI_BACKEND_URL"
PHRASE = "PULUMI_CONFIG_PASSPHRASE"
PHRASE_FILE = "PULUMI_CONFIG_PASSPHRASE_FILE"


def shared_backend() -> str | None:
    """Return the backend that the user's variable names.

    Unlike a team's backend it shares only Pulumi's state, and no launch records.
    """
    return _read_users_variable(URL)


def chosen_backend(project: Project) -> str | None:
    """Return the team's backend, or else the variable's, or None if neither is set."""
    named = shared_backend()
    teams = project.read_backend()
    if teams and named and named.rstrip("/") != teams:
        raise BadInput(
            f"{URL} names another backend than {team.FILE} does.", remedy="Unset the variable."
        )
    return teams or named


def backend_url(project: Project) -> str:
    """Return the URL of the backend that holds the project's state."""
    return chosen_backend(project) or url_of(own_backend(project))


def own_backend(project: Project) -> Path:
    """Return the folder on this computer that is the backend unless another is chosen."""
    return project.ensure_state() / "pulumi"


def own_stacks_in_use(project: Project) -> list[str]:
    """Return the stacks whose state on this computer names a machine, or is damaged.

    It reads Pulumi's files, since asking Pulumi would take a second for each stack.
    """
    texts = {path.stem: _read_checkpoint(path) for path in _own_checkpoints(project)}
    # The second is a server's output, which can outlive the machine's resource.
    marks = (f'"{MACHINE}"', '"machine": {')
    return [name for name, text in texts.items() if not text or any(m in text for m in marks)]


def describe_damage(project: Project, stack: str | None = None) -> str | None:
    """Say what to do if the state of the stack, or else of any, is a damaged file in a folder."""
    url = project.read_backend() or shared_backend()
    folder = folder_of(url) if url else own_backend(project)
    if folder is None:
        return None
    for path in _checkpoints_in(folder):
        if stack in (None, path.stem) and not _read_checkpoint(path):
            return (
                f"Pulumi's state {path} cannot be read. Replace it with a copy of {path.name}.bak, "
                f"which lies beside it. Or, once `llamalift down -s {path.stem}` has stopped its "
                "machines, delete it, which changes the API key."
            )
    return None


def _own_checkpoints(project: Project) -> list[Path]:
    if project.known_id() is None:
        return []
    return _checkpoints_in(own_backend(project))


def _checkpoints_in(backend: Path) -> list[Path]:
    return sorted(backend.glob(".pulumi/stacks/*/*.json"))


def _read_checkpoint(path: Path) -> str | None:
    try:
        text = path.read_text("utf-8")
        json.loads(text)
    except (OSError, ValueError) as error:
        log_swallowed(error)
        return None
    return text


def backend_variables(project: Project) -> dict[str, str | None]:
    """Return the variables that give Pulumi its backend and passphrase. None unsets one.

    The project's own backend and its passphrase are made at first use.
    """
    theirs = _read_users_variable(PHRASE_FILE)
    has_phrase = PHRASE in os.environ or theirs is not None
    if url := chosen_backend(project):
        # Pulumi Cloud encrypts secrets itself.
        if not has_phrase and not url.startswith("http"):
            raise BadInput(
                "The state is in a backend of your own, so its passphrase must be yours too. Set "
                f"{PHRASE_FILE} to the file that holds it; a team shares one."
            )
        return {URL: url, PHRASE_FILE: theirs}
    folder = own_backend(project)
    file = project.ensure_state() / "passphrase"
    folder.mkdir(parents=True, exist_ok=True)
    variables: dict[str, str | None] = {URL: url_of(folder)}
    # A state folder that cannot be written can still be read.
    with nullcontext() if file.exists() else locked(project.ensure_state() / "lock"):
        if not file.exists():
            if not _checkpoints_in(folder):
                write_whole(file, hide(secrets.token_urlsafe(32)), 0o600)
            elif has_phrase:
                return {**variables, PHRASE_FILE: theirs}
            else:
                raise LlamaliftError(
                    f"The passphrase of this project's state is lost ({file}). Restore that file. "
                    f"Otherwise stop each machine with `llamalift down`, then delete {folder} to "
                    "start afresh with new keys."
                )
    # A passphrase in the environment would win over the file, and be some other project's.
    return {**variables, PHRASE_FILE: str(file), PHRASE: None}


def require_own_exports(project: Project) -> None:
    """Refuse the variables of another project's `env`.

    With them, plain Pulumi would act on that project's machines.
    """
    url = os.environ.get(URL)
    if url and url.rstrip("/") != backend_url(project).rstrip("/"):
        raise BadInput(
            f"{URL} names the state of another project than {project.root}. Run "
            '`eval "$(llamalift env)"` here first.'
        )


def _read_users_variable(name: str) -> str | None:
    """Return a variable, unless `llamalift env` set it, perhaps for another project."""
    value = os.environ.get(name)
    if not value or any(str(projects_folder()) in text for text in (value, unquote(value))):
        return None
    return value
