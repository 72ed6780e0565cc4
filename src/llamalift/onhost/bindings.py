"""llama-cpp-python in a virtual environment of its own, from a wheel or from source.

pip first downloads every file, so that each can be held against the lock before it is installed.
"""

import hashlib
import re
import shlex
import shutil
import sys
from pathlib import Path

from llamalift.files import read_chunks, write_whole
from llamalift.onhost.build import build_tree
from llamalift.onhost.engine import complete
from llamalift.onhost.jobs import Job
from llamalift.onhost.wire import HostError

_NAME = "llama-cpp-python"
_WHEELS_ONLY = "--only-binary=:all:"


class _Pip:
    def __init__(self, job: Job, venv: Path, files: Path, pypi: str | None) -> None:
        self.job, self.python, self.files = job, str(venv / "bin/python"), files
        self.env = {
            # pip would reuse a wheel that it once built for the CPU.
            "PIP_NO_CACHE_DIR": "1",
            "PIP_DISABLE_PIP_VERSION_CHECK": "1",
            "PIP_NO_INPUT": "1",
            # /tmp may be in RAM, and a CUDA wheel unpacks to 6.5 GB.
            "TMPDIR": str(files),
            **({"PIP_INDEX_URL": pypi} if pypi else {}),
        }

    def run(self, *words: str, **env: str) -> int:
        return self.job.attempt([self.python, "-m", "pip", *words], {**self.env, **env})[0]

    def download(self, *words: str, **env: str) -> int:
        return self.run("download", "--dest", str(self.files), *words, **env)


def install(
    job: Job,
    folder: str,
    version: str,
    index: str | None,
    options: list[str],
    parallel: int,
    pypi: str | None,
    locked: dict[str, str],
) -> None:
    """From the wheel `index`; or with none, compiled with CMake's `options`."""
    venv, files = job.root / folder, job.root / "downloads"
    for each in (venv, files):
        shutil.rmtree(each, ignore_errors=True)
    files.mkdir()
    job.run([sys.executable, "-m", "venv", str(venv)])
    pip = _Pip(job, venv, files, pypi)
    main = _fetch_wheel(pip, version, index) if index else _fetch_source(pip, version)
    # Every index gives its wheel the same name.
    name = f"{index.rpartition('/')[2]}/{main.name}" if index else main.name
    fetched = _checked({name: main}, locked)
    wheel = main if index else _compile(pip, main, folder, options, parallel)
    _fetch_dependencies(pip, wheel, locked)
    fetched |= _checked({path.name: path for path in files.glob("*.whl") if path != wheel}, locked)
    if pip.run("install", "--no-index", "--find-links", str(files), f"{wheel}[server]"):
        raise HostError(f"pip failed to install {_NAME}.")
    complete(venv, fetched)
    shutil.rmtree(files)


def _fetch_wheel(pip: _Pip, version: str, index: str) -> Path:
    # From this index alone, and never the source, which pip would quietly compile for the CPU.
    only = {"PIP_INDEX_URL": index, "PIP_EXTRA_INDEX_URL": index}
    if pip.download("--no-deps", _WHEELS_ONLY, f"{_NAME}=={version}", **only):
        raise HostError(
            f"{index} has no wheel of {_NAME} {version} for this host, or is out of reach. Check "
            "engine.version and the network, or use install: source."
        )
    return next(pip.files.glob("*.whl"))


def _fetch_source(pip: _Pip, version: str) -> Path:
    if pip.download("--no-deps", f"--no-binary={_NAME}", f"{_NAME}=={version}"):
        raise HostError(f"pip cannot get {_NAME} {version}. Check engine.version and the network.")
    return next(pip.files.glob("*.tar.gz"))


def _compile(pip: _Pip, archive: Path, folder: str, options: list[str], parallel: int) -> Path:
    # In a folder that stays, so that a cut build resumes.
    tree = build_tree(pip.job.root, folder)
    (tree / "source").mkdir(exist_ok=True)
    pip.job.run(["tar", "-xf", str(archive), "-C", str(tree / "source"), "--strip-components=1"])
    env = {
        "CMAKE_ARGS": shlex.join(options),
        "CMAKE_BUILD_PARALLEL_LEVEL": str(parallel),
        "SKBUILD_BUILD_DIR": str(tree / "cmake"),
    }
    words = ["--no-deps", "--verbose", "--wheel-dir", str(pip.files), str(tree / "source")]
    if pip.run("wheel", *words, **env):
        raise HostError(f"{_NAME} did not compile.")
    shutil.rmtree(tree)
    return next(pip.files.glob("*.whl"))


def _fetch_dependencies(pip: _Pip, wheel: Path, locked: dict[str, str]) -> None:
    named = (re.match(r"(\w+)-([^-]+)-.*\.whl", name) for name in locked)
    pins = pip.files / "locked.txt"
    write_whole(pins, "".join(f"{match[1]}=={match[2]}\n" for match in named if match))
    wanted = [_WHEELS_ONLY, f"{wheel}[server]"]
    # The lock may have been made for another Python.
    if pip.download("--constraint", str(pins), *wanted) and pip.download(*wanted):
        raise HostError(f"pip cannot get the packages that {_NAME} needs. Check the network.")


def _checked(files: dict[str, Path], locked: dict[str, str]) -> dict[str, str]:
    found = {}
    for name, path in sorted(files.items()):
        digest = hashlib.sha256()
        for chunk in read_chunks(path):
            digest.update(chunk)
        found[name] = digest.hexdigest()
        if locked.get(name, found[name]) != found[name]:
            raise HostError(
                f"{name} has changed upstream: its SHA-256 is {found[name]}, and the lock file has "
                f"{locked[name]}. Nothing was installed. If you trust it, run `llamalift lock`."
            )
    return found
