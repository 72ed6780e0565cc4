"""The stack's own Python packages, in a virtual environment that lies over the bindings'.

Jobs see both. The server's environment stays as it was proven, and no package can bring another
build of the bindings with it.
"""

import shutil
from pathlib import Path

from llamalift.files import write_whole
from llamalift.onhost.install.bindings import Pip, checked
from llamalift.onhost.install.engine import complete
from llamalift.onhost.runtime.operations import Job
from llamalift.onhost.runtime.wire import HostError


def install(
    job: Job, folder: str, wanted: list[str], pypi: str | None, locked: dict[str, str]
) -> None:
    venv = job.root / folder
    pip = Pip(job, venv, pypi, "package-downloads")
    if pip.download_locked(locked, *wanted):
        raise HostError("pip cannot get the stack's packages. Check their names and versions.")
    files = [path for path in pip.files.iterdir() if _is_package(path)]
    fetched = checked(files, locked)
    if files and pip.run("install", "--no-deps", *map(str, files)):
        raise HostError("pip failed to install the stack's packages.")
    (site,) = venv.glob("lib/*/site-packages")
    write_whole(site / "bindings.pth", f"{job.root / 'venv' / site.relative_to(venv)}\n")
    complete(venv, fetched)
    shutil.rmtree(pip.files)


def choose(root: Path, folder: str) -> None:
    """Give it the one path that jobs use, and delete those of earlier lists."""
    (root / "python").unlink(missing_ok=True)
    (root / "python").symlink_to(root / folder)
    for other in set(root.glob("packages/*")) - {root / folder}:
        shutil.rmtree(other, ignore_errors=True)


def _is_package(path: Path) -> bool:
    bindings = path.name.lower().replace("-", "_").startswith("llama_cpp_python_")
    return path.name.endswith((".whl", ".tar.gz", ".zip")) and not bindings
