"""Putting llama-server on the host. Each build lies in a folder of its own under engines/."""

import json
import os
import shutil
import tarfile
from pathlib import Path
from typing import Any

from llamalift.files import locked, read_json, write_whole
from llamalift.onhost.download import download_all
from llamalift.onhost.jobs import Job
from llamalift.onhost.server import server_environment
from llamalift.onhost.shell import capture

_COMPLETE = ".complete"


def source_commit(root: Path) -> str | None:
    mark = root / "source" / ".git" / "llamalift-commit"
    return mark.read_text() if mark.exists() else None


def fetch_source(job: Job, repository: str, commit: str, stall: float) -> None:
    folder = job.root / "source"
    shutil.rmtree(folder, ignore_errors=True)
    job.run(["git", "init", "--quiet", str(folder)])
    git = ["git", "-C", str(folder)]
    patience = ["-c", "http.lowSpeedLimit=1", "-c", f"http.lowSpeedTime={int(stall) + 1}"]
    # Asked for by commit, which git verifies, so a moved tag changes nothing.
    fetch = [*git, *patience, "fetch", "--progress", "--depth=1", "--", repository, commit]
    silent = {"GIT_TERMINAL_PROMPT": "0"}
    if job.attempt(fetch, silent)[0]:
        job.run(fetch, silent)
    job.run([*git, "checkout", "--quiet", "--detach", commit])
    write_whole(folder / ".git" / "llamalift-commit", commit)


def build(job: Job, folder: str, options: list[str], parallel: int) -> None:
    tree, engine = job.root / "build", job.root / folder
    # CMake remembers options that are no longer given. With the same ones, a cut build resumes.
    if read_json(tree / "llamalift.json").get("for") != folder:
        shutil.rmtree(tree, ignore_errors=True)
        write_whole(tree / "llamalift.json", json.dumps({"for": folder}))
    job.run(["cmake", "-S", str(job.root / "source"), "-B", str(tree), *options])
    job.run(
        ["cmake", "--build", str(tree), "--parallel", str(parallel), "--target", "llama-server"]
    )
    shutil.rmtree(engine, ignore_errors=True)
    engine.mkdir(parents=True)
    os.replace(tree / "bin", engine / "bin")
    (engine / _COMPLETE).touch()
    shutil.rmtree(tree)


def install_conda(
    job: Job, folder: str, cache: str, installer: dict[str, Any], packages: list[Any], stall: float
) -> None:
    """Install packages that are already solved, with no look at any channel."""
    shared, engine = job.root / cache, job.root / folder
    entries = [{**entry, "path": str(shared / entry["path"])} for entry in [installer, *packages]]
    with locked(shared / "lock"):
        download_all(job, entries, stall)
        micromamba = shared / "micromamba"
        with tarfile.open(entries[0]["path"]) as archive:
            program = archive.extractfile("bin/micromamba")
            write_whole(micromamba, program.read() if program else b"", 0o755)
        listing = shared / "explicit.txt"
        addresses = [Path(entry["path"]).as_uri() for entry in entries[1:]]
        write_whole(listing, "\n".join(["@EXPLICIT", *addresses, ""]))
        shutil.rmtree(engine, ignore_errors=True)
        job.say("unpacking")
        create = ["create", "--yes", "--offline", "--no-rc", "--no-env", "--file", str(listing)]
        places = ["--root-prefix", str(shared / "mamba"), "--prefix", str(engine)]
        # It registers each environment under HOME, which is not ours to write in.
        home = {"HOME": str(shared), "XDG_CACHE_HOME": str(shared)}
        job.run([str(micromamba), *create, *places], home)
    (engine / _COMPLETE).touch()


def choose(root: Path, path: str, plan: str) -> bool:
    """Make this the engine that the next server runs, if it is there."""
    program = root / os.path.expanduser(path)
    ours = root / "engines" in program.parents
    if not ours and not program.is_file():
        program = Path(shutil.which(path) or os.path.join(Path.home(), os.path.expanduser(path)))
    if program.is_dir():
        program /= "llama-server"
    if not os.access(program, os.X_OK) or (ours and not (program.parents[1] / _COMPLETE).exists()):
        return False
    write_whole(root / "engine.json", json.dumps({"path": str(program), "plan": plan}))
    return True


def describe(root: Path, plan: str) -> dict[str, Any] | None:
    """The chosen engine with its --help, or None when it was chosen for another plan."""
    chosen = read_json(root / "engine.json")
    if chosen.get("plan") != plan:
        return None
    code, usage = capture([chosen["path"], "--help"], env=server_environment())
    if code < 0:
        usage += "\nIllegal instruction" if code == -4 else f"\nKilled by signal {-code}"
    return {"path": chosen["path"], "runs": code == 0, "help": usage}
