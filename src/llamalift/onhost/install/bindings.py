"""llama-cpp-python: compiling its wheel, and installing a wheel in a virtual environment."""

import os
import shlex
import shutil
from collections.abc import Mapping, Sequence

from llamalift.debug import log_swallowed
from llamalift.onhost.download.checked_file import was_verified
from llamalift.onhost.install.build import bundle_openmp, prepare_build_folder
from llamalift.onhost.install.engine import is_complete, mark_complete
from llamalift.onhost.install.pip import Pip, check_against_lock
from llamalift.onhost.runtime.wire import HostError
from llamalift.onhost.system.operations import Operation, operation
from llamalift.onhost.system.shared_files import lock_path

_NAME = "llama-cpp-python"
_WHEELS_ONLY = "--only-binary=:all:"


@operation
def compile_wheel(
    operation: Operation,
    folder: str,
    version: str,
    options: Sequence[str],
    parallel: int,
    pypi: str | None,
    locked: Mapping[str, str],
) -> None:
    """Compile the source package into a wheel in `folder`, with these options for CMake."""
    engine = (operation.root / folder).resolve()
    with lock_path(operation.root, engine / "venv", operation.say):
        if is_complete(engine):
            return
        pip = Pip(operation, engine / "venv", pypi)
        if not pip.download("--no-deps", f"--no-binary={_NAME}", f"{_NAME}=={version}"):
            raise HostError(
                f"pip cannot get {_NAME} {version}.", remedy="Check engine.version and the network."
            )
        archive = next(pip.downloads.glob("*.tar.gz"))
        fetched = check_against_lock([archive], locked)
        # In a folder that stays, so that a cut build resumes.
        build = prepare_build_folder(operation.root, folder)
        source = build / "source"
        source.mkdir(exist_ok=True)
        operation.run(["tar", "-xf", str(archive), "-C", str(source), "--strip-components=1"])
        env = {
            "CMAKE_ARGS": shlex.join(options),
            "CMAKE_BUILD_PARALLEL_LEVEL": str(parallel),
            "SKBUILD_BUILD_DIR": str(build / "cmake"),
        }
        words = ["--no-deps", "--verbose", "--wheel-dir", str(engine), str(source)]
        if not pip.run("wheel", *words, **env):
            raise HostError(f"{_NAME} did not compile.")
        bundle_openmp(engine, list(build.glob("cmake/**/libggml-cpu.so")))
        mark_complete(engine, fetched)
        shutil.rmtree(build)


@operation
def install(
    operation: Operation,
    folder: str,
    origin: Mapping[str, str],
    pypi: str | None,
    locked: Mapping[str, str],
) -> None:
    """Install the folder's wheel, which came from the files in `origin`, and all that it needs."""
    engine = (operation.root / folder).resolve()
    with lock_path(operation.root, engine / "venv", operation.say):
        if is_complete(engine / "venv"):
            return
        pip = Pip(operation, engine / "venv", pypi)
        wheel = next(engine.glob("*.whl"))
        try:
            os.link(wheel, pip.downloads / wheel.name)  # pip would copy it there
        except OSError as error:  # the cache lies on another file system
            log_swallowed(error)
            shutil.copy(wheel, pip.downloads)
        wanted = [_WHEELS_ONLY, f"{pip.downloads / wheel.name}[server]"]
        if not pip.download_locked(locked, *wanted):
            raise HostError(
                f"pip cannot get the packages that {_NAME} needs.", remedy="Check the network."
            )
        needed = [path for path in pip.downloads.glob("*.whl") if path.name != wheel.name]
        fetched = check_against_lock(needed, locked)
        if not pip.run("install", "--no-index", "--find-links", str(pip.downloads), *wanted):
            raise HostError(f"pip failed to install {_NAME}.")
        for library in engine.glob("lib*.so*"):
            shutil.copy(library, next(engine.glob("venv/lib/*/site-packages/llama_cpp/lib")))
        mark_complete(engine / "venv", {**origin, **fetched})
        shutil.rmtree(pip.downloads)
        # A compiled wheel is still to be saved. A downloaded one would only fill the disk.
        if was_verified(wheel):
            wheel.unlink()
