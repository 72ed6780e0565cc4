"""A project's folder, and its place in the user's state folder."""

import json
import re
import secrets
from pathlib import Path

import platformdirs

from llamalift.debug import log_swallowed, suppress
from llamalift.errors import BadInput, has_working_folder, suggest
from llamalift.files import fingerprint, locked, read_json, write_whole
from llamalift.folders import state_folder
from llamalift.project import team

DEFAULT_NAME = "llama"
"""Of the one LlamaServer in the program that `init` writes."""

DEFAULT_STACK = "local"
"""What a command means without -s, unless another stack is the one that runs."""


class NoProject(BadInput):
    """A folder lies in no project."""


def is_stack_name(name: str) -> bool:
    """Return whether a stack may have that name."""
    return bool(re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9_.-]{0,59}", name))


def check_stack_name(stack: str) -> str:
    """Return the name of the stack that the user typed, or raise if it cannot be one."""
    # `-s stacks/dev.yaml` is what the shell's completion gives.
    name = re.sub(r"^(\./)?stacks/|\.ya?ml$", "", stack)
    if not is_stack_name(name):
        raise BadInput(f"{stack} is not a stack's name. Use up to 60 letters, digits, -, _ and .")
    return name


class Project:
    """A checkout that holds stacks, and the folder in which this user keeps its state."""

    def __init__(self, root: Path) -> None:
        self.root = root
        self.private = root / ".llamalift"
        """Ignored by git. Nothing is lost with it that the state folder does not also hold."""
        self._id: str | None = None
        self._backend: str | None = None
        self._has_read_backend = False

    @classmethod
    def find(cls, start: Path | None = None) -> "Project":
        """Return the project in or around a folder, which by default is the current one."""
        if start is None and not has_working_folder():
            raise NoProject("The current folder has been deleted.", remedy="Go to one that exists.")
        start = (start or Path.cwd()).expanduser().resolve()
        if not start.is_dir():
            raise BadInput(f"There is no folder {start}.", remedy="Check -C.")
        for folder in [start, *start.parents]:
            if (folder / "Pulumi.yaml").is_file() or (folder / ".llamalift/project.json").is_file():
                return cls(folder)
        raise NoProject(
            f"{start} is not in a project: there is no Pulumi.yaml.",
            remedy="Go to one, name it with -C, or make one with `llamalift init DIR`. "
            "`serve` starts a server without one.",
        )

    @classmethod
    def personal(cls) -> "Project":
        """Return the project that `serve` uses outside any other, whether or not it exists yet."""
        return cls((platformdirs.user_config_path("llamalift") / "personal").resolve())

    @property
    def is_personal(self) -> bool:
        """Whether this is the project that commands find from any folder."""
        return self.root == Project.personal().root

    def stacks(self) -> list[str]:
        """List the names of the stack files."""
        return sorted({path.stem for path in self.root.glob("stacks/*.y*ml")})

    def takes_stack_files(self) -> bool:
        """Return whether it is laid out as `init` does it. Other Pulumi projects are not."""
        return (self.root / "stacks").is_dir() or (self.root / "provision/fabfile.py").is_file()

    def stack_file(self, stack: str) -> Path:
        """Return the path of a stack's file, or raise unless there is exactly one."""
        paths = [self.root / "stacks" / f"{stack}{ending}" for ending in (".yaml", ".yml")]
        found = [path for path in paths if path.exists()]
        if not found:
            raise BadInput(f"There is no stacks/{stack}.yaml. {suggest(stack, self.stacks())}")
        if len(found) > 1:
            raise BadInput(f"Both stacks/{stack}.yaml and stacks/{stack}.yml exist. Keep one.")
        return found[0]

    def lock_file(self, stack: str) -> Path:
        """Return the path of a stack's lock file, whether or not it exists."""
        return self.root / "stacks" / f"{stack}.lock.json"

    def label(self, stack: str, name: str = DEFAULT_NAME) -> str:
        """Return the name of a server's folder and unit on its host, unique to this project."""
        return f"{stack}-{fingerprint([self.ensure_id(), stack, name], 8)}"

    @property
    def last_root(self) -> Path:
        """The checkout's folder as the user knows it, even if it is no longer there."""
        return self.root

    def ensure_state(self) -> Path:
        """Return the folder of the project's state, and link the checkout to it if it is not."""
        return projects_folder() / self.ensure_id()

    def ensure_id(self) -> str:
        """Return the project's id, and on first use write it to the checkout and the state folder.

        It is random, so that no two clones share machines, unless a team's backend gives it. The
        checkout and the state folder each name the other, so the link survives a move of the
        checkout, `git clean`, and the loss of the state folder.
        """
        if self._id is None:
            try:
                self._id = self._link()
            except OSError as error:
                # Stopping a machine must work with a disk that takes no write.
                self._id = self.known_id()
                if self._id is None:
                    raise
                log_swallowed(error)
        return self._id

    def known_id(self) -> str | None:
        """Return the project's id if it has one already. This writes nothing."""
        if backend := self.read_backend():
            return team.project_id(backend)
        if mine := _id_in(self.root):
            home = _read_link(projects_folder() / mine / "project.json").get("root", str(self.root))
            # If the folder that the state names still has this id, this one is a copy of it.
            if home == str(self.root) or _id_in(Path(home)) != mine:
                return mine
        for link in sorted(projects_folder().glob("*/project.json")):
            if _read_link(link).get("root") == str(self.root):
                return link.parent.name
        return None

    def read_backend(self) -> str | None:
        """Return the address of the team's backend, if there is one. Its file is read once."""
        if not self._has_read_backend:
            self._backend = team.backend_of(self.root)
            self._has_read_backend = True
        return self._backend

    def _link(self) -> str:
        """Make the checkout and the state folder name each other, and return the id."""
        state_folder().mkdir(mode=0o700, parents=True, exist_ok=True)
        with locked(state_folder() / "lock"):
            found = self.known_id() or secrets.token_hex(8)
            home = {"root": str(self.root)}
            if backend := self.read_backend():
                home["backend"] = backend
            links = {
                self.private / "project.json": {"format": 1, "id": found},
                projects_folder() / found / "project.json": {"format": 1, **home},
            }
            for path, content in links.items():
                if read_json(path) != content:
                    write_whole(path, json.dumps(content))
            if not (self.private / ".gitignore").exists():
                write_whole(self.private / ".gitignore", "*\n")
        return found


class Abandoned(Project):
    """A project known only from its state, since its checkout was moved or deleted."""

    def __init__(self, state: Path) -> None:
        super().__init__(state / "checkout")
        self._state = state
        self._home = _read_link(state / "project.json")

    @property
    def last_root(self) -> Path:
        """The folder in which the checkout was last seen."""
        return Path(self._home.get("root") or self.root)

    def ensure_id(self) -> str:
        """Return the name of the state's folder. There is no checkout to link it to."""
        return self._state.name

    def known_id(self) -> str:
        """Return the name of the state's folder."""
        return self._state.name

    def read_backend(self) -> str | None:
        """Return the backend that the checkout last named."""
        return self._home.get("backend")


def nearest_project(folder: Path | None) -> Project:
    """Return the project that -C names, or the one around here, or else the personal one."""
    try:
        return Project.find(folder)
    except NoProject:
        personal = Project.personal()
        if folder or not (personal.root / "Pulumi.yaml").is_file():
            raise
        return personal


def projects_in_reach(folder: Path | None) -> list[Project]:
    """Return the project that -C names, or else the one around here and then the personal one."""
    here = nearest_project(folder)
    personal = Project.personal()
    if folder or not (personal.root / "Pulumi.yaml").is_file():
        return [here]
    is_unrelated = not here.takes_stack_files() and here.known_id() is None
    return [personal] if here.is_personal or is_unrelated else [here, personal]


def find_project(folder: Path | None, stack: str | None = None) -> Project:
    """Return the first project in reach that knows the stack, or else simply the first."""
    first, *others = projects_in_reach(folder)
    for other in others:
        if stack in other.stacks() and stack not in first.stacks() and not _has_run(first, stack):
            return other
    return first


def is_in_reach(project: Project, stack: str) -> bool:
    """Return whether a command that is typed here finds that stack without -C."""
    with suppress(BadInput, OSError):
        return find_project(None, stack).root == project.root
    return False


def _has_run(project: Project, stack: str) -> bool:
    """Return whether the project has had that stack, although it has no file of it."""
    if project.known_id() is None:
        return False
    # Pulumi's settings last until `down --purge`, and launch records can outlast those.
    has_settings = (project.private / "config" / f"Pulumi.{stack}.yaml").exists()
    return has_settings or any(project.ensure_state().glob(f"machines/{stack}-????????.json"))


def all_projects() -> list[Project]:
    """Return every project that this user has run on this computer."""
    found: list[Project] = []
    for link in sorted(projects_folder().glob("*/project.json")):
        project = Project(Path(_read_link(link).get("root", "")))
        is_there = False
        with suppress(BadInput, OSError):
            is_there = project.root.is_dir() and project.known_id() == link.parent.name
        found.append(project if is_there else Abandoned(link.parent))
    return found


def all_project_states() -> list[Abandoned]:
    """Return every project as its state alone shows it, which takes no network, lock or write."""
    return [Abandoned(link.parent) for link in sorted(projects_folder().glob("*/project.json"))]


def projects_folder() -> Path:
    """Return the folder that holds the state of each project, under its id."""
    return state_folder() / "projects"


def _read_link(path: Path) -> dict[str, str]:
    """Return what a project's state says of its checkout. What is not text counts as missing."""
    return {key: value for key, value in read_json(path).items() if isinstance(value, str)}


def _id_in(root: Path) -> str | None:
    found = str(read_json(root / ".llamalift" / "project.json").get("id"))
    return found if re.fullmatch(r"[0-9a-f]{16}", found) else None
