"""The engine that the next server runs: a program, an image, or the bindings' Python.

Each one that we install lies in a folder of its own under engines/.
"""

import json
import mmap
import os
import pkgutil
import shutil
from pathlib import Path
from typing import Any

from llamalift.debug import suppress
from llamalift.files import read_json, write_whole
from llamalift.onhost.install import docker
from llamalift.onhost.slurm import allocation
from llamalift.onhost.system import gpus
from llamalift.onhost.system.shell import capture, search_path

Engine = dict[str, Any]
"""`kind` (program, image or bindings), `path`, `install`, `backend` and `version`.

A program that holds all of llama.cpp's tools has a `subcommand`. An image has more keys.
"""

_UI_SIGNS = (b"gzip is not supported by this browser", b"<!doctype html")
_COMPLETE = ".complete"
# Beside these and the GPUs' variables all stays out: on `local` it holds the user's cloud keys.
_INHERITED = ("LD_LIBRARY_PATH", "VK_ICD_FILENAMES", "VK_DRIVER_FILES")
_FOR_DOCKER = ("HOME", "DOCKER_HOST", "DOCKER_CONTEXT", "DOCKER_CONFIG")


def complete(folder: Path, notes: dict[str, str] | None = None) -> None:
    """Mark an install as whole. The notes are what it consists of, for the lock."""
    write_whole(folder / _COMPLETE, json.dumps(notes or {}))


def notes(root: Path, folder: str) -> dict[str, str] | None:
    """None unless the install is whole."""
    mark = root / folder / _COMPLETE
    return read_json(mark) if mark.exists() else None


def choose(root: Path, path: str, plan: str, **engine: Any) -> bool:
    """Make this the engine, if it is there."""
    program = root / os.path.expanduser(path)
    if root / "engines" not in program.parents and not program.is_file():
        found = shutil.which(path, path=search_path())
        program = Path(found or os.path.join(Path.home(), os.path.expanduser(path)))
    if program.is_dir():
        program /= "llama-server"
    if not os.access(program, os.X_OK):
        return False
    adopt(root, {**engine, "path": str(program), "plan": plan})
    return True


def adopt(root: Path, engine: Engine) -> None:
    # One path for the user's own programs, whichever folder the bindings lie in.
    (root / "venv").unlink(missing_ok=True)
    if engine["kind"] == "bindings":
        (root / "venv").symlink_to(Path(engine["path"]).parents[1])
    write_whole(root / "engine.json", json.dumps(engine))


def chosen(root: Path) -> Engine:
    return read_json(root / "engine.json")


def describe(root: Path, plan: str) -> dict[str, Any] | None:
    """The engine with its --help and devices, or None when it was chosen for another plan."""
    engine = chosen(root)
    if engine.get("plan") != plan:
        return None
    code, usage = (0, "") if engine["kind"] == "bindings" else ask(root, engine, "--help")
    # With RPC or the CPU no device is chosen, but the bindings have yet to show that they load.
    asks = engine["kind"] == "bindings" or engine["backend"] not in ("cpu", "rpc")
    listing = ""
    if asks and not code:
        code, listing = ask(root, engine, "--list-devices")
    found = {"runs": code == 0, "help": usage, "listing": listing}
    return {**engine, **found, "has_ui": engine["kind"] != "program" or _has_ui(engine["path"])}


def try_arguments(root: Path, words: list[str]) -> tuple[int, str]:
    """Have the engine read these arguments and exit. Returns its exit code and its complaint."""
    # It reads them all before it acts on --help, which comes first so as to be no flag's value.
    code, said = ask(root, chosen(root), "--help", *words)
    return code, said if code else ""


def ask(root: Path, engine: Engine, *words: str) -> tuple[int, str]:
    """Run the engine for a moment."""
    argv = command(root, engine, list(words))
    return capture([*docker.sudo_for(engine), *argv], env=environment(engine))


def command(
    root: Path, engine: Engine, words: list[str], files: list[str] | None = None, port: int = 0
) -> list[str]:
    """Only a server has `files`, its models, and a `port`."""
    if engine["kind"] == "image":
        return docker.command(root, engine, words, files or [], port)
    if engine["kind"] == "bindings":
        return [engine["path"], "-I", str(_launcher(root)), *words]
    return [engine["path"], *engine.get("subcommand", ()), *words]


def environment(engine: Engine) -> dict[str, str]:
    own_docker = engine["kind"] == "image" and not engine["as_root"]
    names = [*_INHERITED, *(_FOR_DOCKER if own_docker else ())]
    return {
        "PATH": "/usr/local/bin:/usr/bin:/bin:/usr/sbin:/sbin",
        **allocation.environment(),
        "LC_ALL": "C",
        **gpus.variables(os.environ),
        **{name: os.environ[name] for name in names if name in os.environ},
    }


def _has_ui(program: str) -> bool:
    """A build without the web UI has the same flags, and only answers 404."""
    real = Path(program).resolve()
    folders = (real.parent, real.parents[0].parent / "lib")
    for path in [real, *(each for folder in folders for each in folder.glob("libllama-server*"))]:
        with suppress(OSError, ValueError), path.open("rb") as file:
            content = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
            if any(content.find(sign) >= 0 for sign in _UI_SIGNS):
                return True
    return False


def _launcher(root: Path) -> Path:
    path, code = (
        root / "launcher.py",
        pkgutil.get_data("llamalift.onhost", "server/launcher.py") or b"",
    )
    if not path.exists() or path.read_bytes() != code:
        write_whole(path, code)
    return path
