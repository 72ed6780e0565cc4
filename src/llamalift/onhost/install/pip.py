"""Python packages in a virtual environment.

pip first downloads every file, so that each can be held against the lock before it is installed.
"""

import re
import shutil
import sys
from collections.abc import Iterable, Mapping
from pathlib import Path

from llamalift.files import file_sha256, write_whole
from llamalift.onhost.install.engine import is_complete
from llamalift.onhost.runtime.wire import HostError
from llamalift.onhost.system.operations import Operation, operation
from llamalift.onhost.system.shared_files import lock_path

_UNUSED = ".unused"
_NAME_AND_VERSION = r"([\w.-]+?)-(\d[^-]*?)(-.*\.whl|\.tar\.gz|\.zip)$"


@operation
def make_venv(operation: Operation, folder: str) -> None:
    """Make a virtual environment for the bindings, unless another stack has filled one there."""
    venv = (operation.root / folder).resolve()
    with lock_path(operation.root, venv, operation.say):
        if not is_complete(venv):
            _renew_venv(operation, venv)


def _renew_venv(operation: Operation, venv: Path) -> None:
    """Make a new virtual environment, unless one is there that pip has not yet touched."""
    if not (venv / _UNUSED).exists():
        shutil.rmtree(venv, ignore_errors=True)
        operation.run([sys.executable, "-m", "venv", str(venv)])
        (venv / _UNUSED).touch()


class Pip:
    """The pip of a new virtual environment, with an empty folder for its downloads."""

    def __init__(
        self, operation: Operation, venv: Path, pypi: str | None, downloads: str = "downloads"
    ) -> None:
        self._operation = operation
        self._python = str(venv / "bin/python")
        self.downloads = operation.root / downloads
        shutil.rmtree(self.downloads, ignore_errors=True)
        self.downloads.mkdir()
        _renew_venv(operation, venv)
        (venv / _UNUSED).unlink()
        self._env = {
            # pip would reuse a wheel that it once built for the CPU.
            "PIP_NO_CACHE_DIR": "1",
            "PIP_DISABLE_PIP_VERSION_CHECK": "1",
            "PIP_NO_INPUT": "1",
            # /tmp may be in RAM, and a CUDA wheel unpacks to 6.5 GB.
            "TMPDIR": str(self.downloads),
        }
        if pypi:
            self._env["PIP_INDEX_URL"] = pypi

    def run(self, *words: str, **env: str) -> bool:
        """Run pip with these arguments and more variables, and return whether it succeeded."""
        code, _ = self._operation.attempt([self._python, "-m", "pip", *words], {**self._env, **env})
        return code == 0

    def download(self, *words: str) -> bool:
        """Download packages without installing them, and return whether that succeeded."""
        with self._operation.fetching():
            return self.run("download", "--dest", str(self.downloads), *words)

    def download_locked(self, locked: Mapping[str, str], *words: str) -> bool:
        """Download at the locked versions, unless they do not suit this Python or the request."""
        matches = (re.match(_NAME_AND_VERSION, name) for name in locked)
        pins = self.downloads / "locked.txt"
        write_whole(pins, "".join(f"{match[1]}=={match[2]}\n" for match in matches if match))
        return self.download("--constraint", str(pins), *words) or self.download(*words)


def require_unchanged(files: Mapping[str, str], locked: Mapping[str, str]) -> None:
    """Raise if the lock has another SHA-256 for any of these files."""
    for name, found in files.items():
        if locked.get(name, found) != found:
            raise HostError(
                f"{name} has changed upstream: its SHA-256 is {found}, and the lock file has "
                f"{locked[name]}. Nothing was installed.",
                remedy="If you trust it, run `llamalift lock`.",
            )


def check_against_lock(paths: Iterable[Path], locked: Mapping[str, str]) -> dict[str, str]:
    """Return each file's name and SHA-256, or raise if the lock has another."""
    found = {path.name: file_sha256(path) for path in sorted(paths)}
    require_unchanged(found, locked)
    return found
