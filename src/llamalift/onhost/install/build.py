"""Fetching llama.cpp, and compiling llama-server."""

import json
import re
import shutil
from collections.abc import Sequence
from pathlib import Path

from llamalift.files import read_json, write_whole
from llamalift.onhost.install.engine import is_complete, mark_complete
from llamalift.onhost.runtime.calls import call
from llamalift.onhost.system.operations import Operation, operation
from llamalift.onhost.system.paths import Paths
from llamalift.onhost.system.shared_files import lock_path
from llamalift.onhost.system.shell import answer

_COMMIT_MARK = ".git/llamalift-commit"


@call
def read_source_commit(root: Path) -> str | None:
    """Return the commit of llama.cpp that the host has whole, if it has one."""
    mark = Paths(root).source / _COMMIT_MARK
    return mark.read_text() if mark.exists() else None


@operation
def fetch_source(operation: Operation, repository: str, commit: str, stall: float) -> None:
    """Check out one commit of llama.cpp, in place of any other."""
    folder = Paths(operation.root).source
    shutil.rmtree(folder, ignore_errors=True)
    operation.run(["git", "init", "--quiet", str(folder)])
    git = ["git", "-C", str(folder)]
    stall_limit = ["-c", "http.lowSpeedLimit=1", "-c", f"http.lowSpeedTime={int(stall) + 1}"]
    # Asked for by commit, which git verifies, so a moved tag changes nothing.
    fetch = [*git, *stall_limit, "fetch", "--progress", "--depth=1", "--", repository, commit]
    silent = {"GIT_TERMINAL_PROMPT": "0"}
    with operation.fetching():
        code, _ = operation.attempt(fetch, silent)
        if code:
            operation.run(fetch, silent)
    operation.run([*git, "checkout", "--quiet", "--detach", commit])
    write_whole(folder / _COMMIT_MARK, commit)


@operation
def compile_server(
    operation: Operation,
    folder: str,
    options: Sequence[str],
    parallel: int,
    tools: Sequence[str] = (),
) -> None:
    """Compile llama-server and `tools` into `folder` with CMake's `options`, unless it is there."""
    engine = (operation.root / folder).resolve()
    with lock_path(operation.root, engine, operation.say):
        if is_complete(engine):
            return
        build = prepare_build_folder(operation.root, folder)
        operation.run(
            ["cmake", "-S", str(Paths(operation.root).source), "-B", str(build), *options]
        )
        target = ["--parallel", str(parallel), "--target", "llama-server", *tools]
        operation.run(["cmake", "--build", str(build), *target])
        shutil.rmtree(engine, ignore_errors=True)
        engine.mkdir(parents=True)
        shutil.move(build / "bin", engine / "bin")
        bundle_openmp(engine / "bin", list(engine.glob("bin/libggml-cpu.so")))
        mark_complete(engine)
        shutil.rmtree(build)


def prepare_build_folder(root: Path, folder: str) -> Path:
    """Return where to compile the engine of `folder`, emptied unless a cut build of it can resume.

    CMake remembers options that are no longer given, so another engine's build is of no use.
    """
    build = Paths(root).build
    if read_json(build / "llamalift.json").get("for") != folder:
        shutil.rmtree(build, ignore_errors=True)
        write_whole(build / "llamalift.json", json.dumps({"for": folder}))
    return build


def bundle_openmp(folder: Path, libraries: Sequence[Path]) -> None:
    """Copy the OpenMP library that these libraries use into the folder.

    It comes with the compiler, which a host that restores the build does not have.
    """
    links = answer(["ldd", *map(str, libraries)])
    if match := re.search(r"(libgomp\.so\.\d+) => (/.+) \(", links):
        shutil.copyfile(match[2], folder / match[1])
