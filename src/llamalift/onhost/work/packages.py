"""The stack's own Python packages, in a virtual environment that lies over the bindings'.

Jobs see both. The server's environment stays as it was proven, and no package can bring another
build of the bindings with it.
"""

import shutil
from collections.abc import Mapping, Sequence
from pathlib import Path

from llamalift.files import write_whole
from llamalift.onhost.install.engine import mark_complete
from llamalift.onhost.install.pip import Pip, check_against_lock
from llamalift.onhost.runtime.calls import call
from llamalift.onhost.runtime.wire import HostError
from llamalift.onhost.system.operations import Operation, operation
from llamalift.onhost.system.paths import Paths


@operation
def install(
    operation: Operation,
    folder: str,
    wanted: Sequence[str],
    pypi: str | None,
    locked: Mapping[str, str],
) -> None:
    """Install the `wanted` packages and all that they need, but for the bindings."""
    venv = operation.root / folder
    pip = Pip(operation, venv, pypi, "package-downloads")
    if not pip.download_locked(locked, *wanted):
        raise HostError(
            "pip cannot get the stack's packages.", remedy="Check their names and versions."
        )
    files = [path for path in pip.downloads.iterdir() if _is_package(path)]
    fetched = check_against_lock(files, locked)
    if files and not pip.run("install", "--no-deps", *map(str, files)):
        raise HostError("pip failed to install the stack's packages.")
    (site,) = venv.glob("lib/*/site-packages")
    write_whole(site / "bindings.pth", f"{Paths(operation.root).venv / site.relative_to(venv)}\n")
    mark_complete(venv, fetched)
    shutil.rmtree(pip.downloads)


@call
def choose_packages(root: Path, folder: str) -> None:
    """Give that environment the one path that jobs use, and delete those of earlier lists."""
    paths = Paths(root)
    paths.python.unlink(missing_ok=True)
    paths.python.symlink_to(root / folder)
    for other in set(paths.packages.glob("*")) - {root / folder}:
        shutil.rmtree(other, ignore_errors=True)


def _is_package(path: Path) -> bool:
    bindings = path.name.lower().replace("-", "_").startswith("llama_cpp_python_")
    return path.name.endswith((".whl", ".tar.gz", ".zip")) and not bindings
