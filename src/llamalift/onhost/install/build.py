"""Fetching llama.cpp, and compiling llama-server."""

import json
import os
import shutil
from pathlib import Path

from llamalift.files import read_json, write_whole
from llamalift.onhost.install.archive import bundle_openmp
from llamalift.onhost.install.engine import complete, notes
from llamalift.onhost.runtime.operations import Job
from llamalift.onhost.system.shared_files import turn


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
    with job.fetching():
        if job.attempt(fetch, silent)[0]:
            job.run(fetch, silent)
    job.run([*git, "checkout", "--quiet", "--detach", commit])
    write_whole(folder / ".git" / "llamalift-commit", commit)


def build(job: Job, folder: str, options: list[str], parallel: int) -> None:
    with turn(job.root, job.root / folder, job.say):
        if notes(job.root, folder) is None:
            _compile(job, folder, options, parallel)


def _compile(job: Job, folder: str, options: list[str], parallel: int) -> None:
    tree, engine = build_tree(job.root, folder), job.root / folder
    job.run(["cmake", "-S", str(job.root / "source"), "-B", str(tree), *options])
    job.run(
        ["cmake", "--build", str(tree), "--parallel", str(parallel), "--target", "llama-server"]
    )
    shutil.rmtree(engine, ignore_errors=True)
    engine.mkdir(parents=True)
    os.replace(tree / "bin", engine / "bin")
    bundle_openmp(engine / "bin", list(engine.glob("bin/libggml-cpu.so")))
    complete(engine)
    shutil.rmtree(tree)


def build_tree(root: Path, folder: str) -> Path:
    """CMake remembers options that are no longer given. With the same ones, a cut build resumes."""
    tree = root / "build"
    if read_json(tree / "llamalift.json").get("for") != folder:
        shutil.rmtree(tree, ignore_errors=True)
        write_whole(tree / "llamalift.json", json.dumps({"for": folder}))
    return tree
