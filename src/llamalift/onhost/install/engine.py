"""The engine that the next server runs: a program, an image, or the bindings' Python.

Each one that llamalift installs lies in a folder of its own under engines/.
"""

import json
import mmap
import os
import pkgutil
import shutil
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Literal, TypedDict, cast

from llamalift.debug import suppress
from llamalift.files import read_json, write_whole
from llamalift.onhost.install import docker
from llamalift.onhost.runtime.calls import call
from llamalift.onhost.system import allocation, gpus
from llamalift.onhost.system.paths import Paths
from llamalift.onhost.system.shell import capture, search_path

_UI_TEXTS = (b"gzip is not supported by this browser", b"<!doctype html")
_COMPLETE = ".complete"
# Beside these and the GPUs' variables all stays out: on `local` it holds the user's cloud keys.
_INHERITED = ("LD_LIBRARY_PATH", "VK_ICD_FILENAMES", "VK_DRIVER_FILES")
_FOR_DOCKER = ("HOME", "DOCKER_HOST", "DOCKER_CONTEXT", "DOCKER_CONFIG")


class _PlannedKeys(TypedDict, total=False):
    install: str
    """The route that it came by."""
    backend: str
    version: str | None
    plan: str
    """The digest of the plan that it was chosen for."""
    subcommand: list[str]
    """For a program that holds all of llama.cpp's tools."""
    in_container: bool
    """The host is a rented container."""


class EngineSettings(docker.ImageSettings, _PlannedKeys):
    """What engine.json holds. An engine that `doctor` comes across has only a kind and a path."""

    kind: Literal["program", "image", "bindings"]


class DescribedEngine(EngineSettings):
    """An engine, and what it says of itself."""

    runs: bool
    help: str
    listing: str
    """What it prints when asked for its devices."""
    has_ui: bool


class ArgumentsTried(TypedDict):
    """How an engine took some arguments."""

    code: int
    complaint: str
    """What it printed, if its exit code was not 0."""


def mark_complete(folder: Path, notes: Mapping[str, str] | None = None) -> None:
    """Mark an install as whole. The notes are what it consists of, for the lock."""
    write_whole(folder / _COMPLETE, json.dumps(notes or {}))


def is_complete(folder: Path) -> bool:
    """Return whether an install is whole."""
    return (folder / _COMPLETE).exists()


@call
def read_notes(root: Path, folder: str) -> dict[str, str] | None:
    """Return what an install consists of, or None unless it is whole."""
    return read_json(root / folder / _COMPLETE) if is_complete(root / folder) else None


@call
def choose_engine(root: Path, engine: EngineSettings) -> bool:
    """Make this the engine of the next server, and return whether its program is there.

    Its path may start from the stack's folder or the user's home, or be a name on PATH.
    """
    path = os.path.expanduser(engine["path"])
    program = root / path
    if Paths(root).engines not in program.parents and not program.is_file():
        on_path = shutil.which(engine["path"], path=search_path())
        program = Path(on_path) if on_path else Path.home() / path
    if program.is_dir():
        program /= "llama-server"
    if not os.access(program, os.X_OK):
        return False
    adopt_engine(root, {**engine, "path": str(program)})
    return True


def adopt_engine(root: Path, engine: EngineSettings) -> None:
    """Save an engine whose path is absolute as that of the next server."""
    # One path for the user's own programs, whichever folder the bindings lie in.
    Paths(root).venv.unlink(missing_ok=True)
    if engine["kind"] == "bindings":
        Paths(root).venv.symlink_to(Path(engine["path"]).parents[1])
    write_whole(Paths(root).chosen_engine, json.dumps(engine))


def read_chosen(root: Path) -> EngineSettings | None:
    """Return the engine of the next server, if one was chosen."""
    saved = read_json(Paths(root).chosen_engine)
    return cast(EngineSettings, saved) if saved else None


@call
def describe_engine(root: Path, plan: str) -> DescribedEngine | None:
    """Return the engine with its --help and devices, unless it was chosen for another plan."""
    engine = read_chosen(root)
    if engine is None or engine.get("plan") != plan:
        return None
    is_bindings = engine["kind"] == "bindings"
    code = 0
    usage = ""
    listing = ""
    if not is_bindings:
        code, usage = ask_engine(root, engine, "--help")
    # With RPC or the CPU no device is chosen, but the bindings have yet to show that they load.
    if not code and (is_bindings or engine["backend"] not in ("cpu", "rpc")):
        code, listing = ask_engine(root, engine, "--list-devices")
    has_ui = engine["kind"] != "program" or _has_ui(engine["path"])
    return {**engine, "runs": code == 0, "help": usage, "listing": listing, "has_ui": has_ui}


@call
def try_arguments(root: Path, words: Sequence[str]) -> ArgumentsTried:
    """Have the chosen engine read these arguments and exit."""
    engine = read_chosen(root)
    assert engine
    # It reads them all before it acts on --help, which comes first so as to be no flag's value.
    code, said = ask_engine(root, engine, "--help", *words)
    return {"code": code, "complaint": said if code else ""}


def ask_engine(root: Path, engine: EngineSettings, *words: str) -> tuple[int, str]:
    """Run the engine for a moment, and return its exit code and output."""
    argv = build_command(root, engine, list(words))
    return capture([*docker.sudo_for(engine), *argv], env=build_environment(engine))


def build_command(
    root: Path,
    engine: EngineSettings,
    words: list[str],
    files: list[str] | None = None,
    port: int = 0,
) -> list[str]:
    """Return the command that runs the engine. Only a server has `files` and a `port`."""
    if engine["kind"] == "image":
        return docker.build_command(root, engine, words, files or [], port)
    if engine["kind"] == "bindings":
        return [engine["path"], "-I", str(_write_launcher(root)), *words]
    return [engine["path"], *engine.get("subcommand", ()), *words]


def build_environment(engine: EngineSettings) -> dict[str, str]:
    """Return all the variables that the engine gets, which are few of the agent's own."""
    names = list(_INHERITED)
    if engine["kind"] == "image" and not engine["as_root"]:
        names += _FOR_DOCKER
    variables = {
        "PATH": "/usr/local/bin:/usr/bin:/bin:/usr/sbin:/sbin",
        **allocation.environment(),
        "LC_ALL": "C",
        **gpus.pick_variables(os.environ),
        **{name: os.environ[name] for name in names if name in os.environ},
    }
    if engine.get("in_container"):
        # llama.cpp's image finds the libraries beside its program only from its working folder.
        folders = [str(Path(engine["path"]).parent), variables.get("LD_LIBRARY_PATH")]
        variables["LD_LIBRARY_PATH"] = ":".join(filter(None, folders))
    return variables


def _has_ui(program: str) -> bool:
    """Return whether the web UI is built in. Without it the flags are the same, and / is a 404."""
    real = Path(program).resolve()
    folders = (real.parent, real.parent.parent / "lib")
    for path in [real, *(each for folder in folders for each in folder.glob("libllama-server*"))]:
        with suppress(OSError, ValueError), path.open("rb") as file:
            content = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
            if any(content.find(text) >= 0 for text in _UI_TEXTS):
                return True
    return False


def _write_launcher(root: Path) -> Path:
    path = Paths(root).launcher
    code = pkgutil.get_data("llamalift.onhost", "server/launcher.py") or b""
    if not path.exists() or path.read_bytes() != code:
        write_whole(path, code)
    return path
