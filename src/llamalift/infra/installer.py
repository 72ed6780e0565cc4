"""Finding Pulumi, or fetching it."""

import os
import shlex
import shutil
import sys
from pathlib import Path

from llamalift.errors import LlamaliftError
from llamalift.files import fingerprint, locked, write_whole
from llamalift.folders import cache_folder
from llamalift.values.progress import Progress, Report

_VERSION = "3.125.0"
_PACKAGES = ("pulumi-core", "pulumi-sdk-python")
_LAUNCHERS = {
    "pulumi-resource-llamalift": "from llamalift.infra.plugin_start import main; main()",
    "llamalift": "from llamalift.cli.main import main; main()",
    "fab": "from fabric.main import program; program.run()",
}


def has_pulumi() -> bool:
    return bool(shutil.which("pulumi")) or (_prefix() / ".complete").exists()


def _prefix() -> Path:
    return cache_folder() / f"pulumi-{_VERSION}"


def pulumi_folder(mirror: str | None, report: Report) -> Path:
    """Where the `pulumi` on PATH lies; else conda-forge's, in the user's cache."""
    if found := shutil.which("pulumi"):
        return Path(found).parent
    prefix = _prefix()
    with locked(cache_folder() / "pulumi.lock"):
        if not (prefix / ".complete").exists():
            report(Progress(f"fetching Pulumi {_VERSION} from conda-forge"))
            shutil.rmtree(prefix, ignore_errors=True)
            install_pulumi(prefix, mirror)
            (prefix / ".complete").touch()
    return prefix / "bin"


def install_pulumi(prefix: Path, mirror: str | None) -> None:
    import asyncio

    try:
        asyncio.run(_install(prefix, mirror or "conda-forge"))
    except Exception as error:  # rattler's errors share no base class
        raise LlamaliftError(
            f"Cannot fetch Pulumi from conda-forge ({str(error)[:300]}). Check the network, or "
            "install Pulumi yourself so that it is on PATH."
        ) from None


def launchers() -> Path:
    """A folder for PATH with our programs alone, so that the user's `python` stays theirs."""
    folder = cache_folder() / "bin" / fingerprint(sys.executable, 12)
    for name, entry in _LAUNCHERS.items():
        # Not -m, which lets a file in the current folder take the place of a module.
        start = f"import sys; del sys.path[0]; sys.argv[0] = {name!r}; {entry}"
        write_script(folder / name, f'exec {shlex.join([sys.executable, "-c", start])} "$@"')
    return folder


def write_script(path: Path, body: str) -> None:
    """A shell script. One that says the same already is left alone."""
    script = f"#!/bin/sh\n{body}\n"
    if not os.access(path, os.X_OK) or path.read_text() != script:
        write_whole(path, script, 0o755)


async def _install(prefix: Path, channel: str) -> None:
    import rattler

    specs = [f"{name} =={_VERSION}" for name in _PACKAGES]
    system = rattler.VirtualPackage.detect()
    records = await rattler.solve([channel], specs, virtual_packages=system)
    # The programs are static. Their dependencies are a second Python, which would land on PATH.
    wanted = [record for record in records if record.name.normalized in _PACKAGES]
    await rattler.install(wanted, prefix, show_progress=False)
