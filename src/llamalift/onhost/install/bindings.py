"""llama-cpp-python: compiling its wheel, and installing a wheel in a virtual environment.

pip first downloads every file, so that each can be held against the lock before it is installed.
"""

import os
import re
import shlex
import shutil
import sys
from pathlib import Path

from llamalift.files import file_sha256, write_whole
from llamalift.onhost.install.archive import bundle_openmp
from llamalift.onhost.install.build import build_tree
from llamalift.onhost.install.engine import complete
from llamalift.onhost.runtime.operations import Job
from llamalift.onhost.runtime.wire import HostError

_NAME = "llama-cpp-python"
_UNUSED = ".unused"
_WHEELS_ONLY = "--only-binary=:all:"


def make_venv(job: Job, folder: str) -> None:
    venv = job.root / folder
    if not (venv / _UNUSED).exists():
        shutil.rmtree(venv, ignore_errors=True)
        job.run([sys.executable, "-m", "venv", str(venv)])
        (venv / _UNUSED).touch()


class Pip:
    """That of a new virtual environment."""

    def __init__(self, job: Job, venv: Path, pypi: str | None, files: str = "downloads") -> None:
        self.job, self.python, self.files = job, str(venv / "bin/python"), job.root / files
        shutil.rmtree(self.files, ignore_errors=True)
        self.files.mkdir()
        make_venv(job, str(venv))
        (venv / _UNUSED).unlink()
        self.env = {
            # pip would reuse a wheel that it once built for the CPU.
            "PIP_NO_CACHE_DIR": "1",
            "PIP_DISABLE_PIP_VERSION_CHECK": "1",
            "PIP_NO_INPUT": "1",
            # /tmp may be in RAM, and a CUDA wheel unpacks to 6.5 GB.
            "TMPDIR": str(self.files),
            **({"PIP_INDEX_URL": pypi} if pypi else {}),
        }

    def run(self, *words: str, **env: str) -> int:
        return self.job.attempt([self.python, "-m", "pip", *words], {**self.env, **env})[0]

    def download(self, *words: str) -> int:
        with self.job.fetching():
            return self.run("download", "--dest", str(self.files), *words)

    def download_locked(self, locked: dict[str, str], *words: str) -> int:
        """At the locked versions, unless they do not suit this Python or what is asked for."""
        named = (re.match(r"([\w.-]+?)-(\d[^-]*?)(-.*\.whl|\.tar\.gz|\.zip)$", n) for n in locked)
        pins = self.files / "locked.txt"
        write_whole(pins, "".join(f"{match[1]}=={match[2]}\n" for match in named if match))
        return self.download("--constraint", str(pins), *words) and self.download(*words)


def compile_wheel(
    job: Job,
    folder: str,
    version: str,
    options: list[str],
    parallel: int,
    pypi: str | None,
    locked: dict[str, str],
) -> None:
    engine = job.root / folder
    pip = Pip(job, engine / "venv", pypi)
    if pip.download("--no-deps", f"--no-binary={_NAME}", f"{_NAME}=={version}"):
        raise HostError(f"pip cannot get {_NAME} {version}. Check engine.version and the network.")
    archive = next(pip.files.glob("*.tar.gz"))
    fetched = checked([archive], locked)
    # In a folder that stays, so that a cut build resumes.
    tree = build_tree(job.root, folder)
    (tree / "source").mkdir(exist_ok=True)
    job.run(["tar", "-xf", str(archive), "-C", str(tree / "source"), "--strip-components=1"])
    env = {
        "CMAKE_ARGS": shlex.join(options),
        "CMAKE_BUILD_PARALLEL_LEVEL": str(parallel),
        "SKBUILD_BUILD_DIR": str(tree / "cmake"),
    }
    words = ["--no-deps", "--verbose", "--wheel-dir", str(engine), str(tree / "source")]
    if pip.run("wheel", *words, **env):
        raise HostError(f"{_NAME} did not compile.")
    bundle_openmp(engine, list(tree.glob("cmake/**/libggml-cpu.so")))
    complete(engine, fetched)
    shutil.rmtree(tree)


def install(
    job: Job, folder: str, origin: dict[str, str], pypi: str | None, locked: dict[str, str]
) -> None:
    """The folder's wheel, which came from the files in `origin`, and all that it needs."""
    engine = job.root / folder
    pip, wheel = Pip(job, engine / "venv", pypi), next(engine.glob("*.whl"))
    # pip would copy it there.
    os.link(wheel, pip.files / wheel.name)
    wanted = [_WHEELS_ONLY, f"{pip.files / wheel.name}[server]"]
    if pip.download_locked(locked, *wanted):
        raise HostError(f"pip cannot get the packages that {_NAME} needs. Check the network.")
    fetched = checked([path for path in pip.files.glob("*.whl") if path.name != wheel.name], locked)
    if pip.run("install", "--no-index", "--find-links", str(pip.files), *wanted):
        raise HostError(f"pip failed to install {_NAME}.")
    for library in engine.glob("lib*.so*"):
        shutil.copy(library, next(engine.glob("venv/lib/*/site-packages/llama_cpp/lib")))
    complete(engine / "venv", {**origin, **fetched})
    shutil.rmtree(pip.files)
    # A compiled wheel is still to be saved. A downloaded one would only fill the disk.
    if wheel.with_name(f"{wheel.name}.verified").exists():
        wheel.unlink()


def require_unchanged(files: dict[str, str], locked: dict[str, str]) -> None:
    for name, found in files.items():
        if locked.get(name, found) != found:
            raise HostError(
                f"{name} has changed upstream: its SHA-256 is {found}, and the lock file has "
                f"{locked[name]}. Nothing was installed. If you trust it, run `llamalift lock`."
            )


def checked(paths: list[Path], locked: dict[str, str]) -> dict[str, str]:
    found = {path.name: file_sha256(path) for path in sorted(paths)}
    require_unchanged(found, locked)
    return found
