"""Finding a Pulumi that works, and the launchers that it needs on PATH."""

import json
import os
import re
import shlex
import shutil
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

from llamalift.debug import suppress
from llamalift.errors import LlamaliftError
from llamalift.files import fingerprint, read_json, write_whole
from llamalift.folders import cache_folder
from llamalift.infra.driver.install.download import VERSION, install_pulumi
from llamalift.infra.driver.install.fetching import fetch_once, is_fetched
from llamalift.values.catalog.builds import release_numbers
from llamalift.values.progress import Report

OLDEST_VERSION = "3.125.0"
# A version manager's shim stays the same when Pulumi changes. Pulumi itself has about 100 MB.
_LARGEST_SHIM = 50_000_000
_LAUNCHERS = {
    "pulumi-resource-llamalift": "from llamalift.infra.plugin_start import main; main()",
    "llamalift": "from llamalift.cli.main import main; main()",
    "fab": "from fabric.main import program; program.run()",
}


@dataclass(frozen=True)
class Pulumi:
    """A Pulumi CLI on this computer."""

    program: Path
    version: str | None
    """None for a build that does not say, which is taken to be new."""

    def is_at_least(self, version: str) -> bool:
        """Return whether it is that version or a newer one."""
        return self.version is None or release_numbers(self.version) >= release_numbers(version)


def has_pulumi() -> bool:
    """Return whether `find_pulumi` has nothing to fetch."""
    return bool(shutil.which("pulumi")) or is_fetched("pulumi", VERSION)


def find_pulumi(conda_mirror: str | None, report: Report) -> Pulumi:
    """Return the `pulumi` on PATH, or else the pinned one, which is fetched into the cache."""
    if found := shutil.which("pulumi"):
        return _require_new_enough(Path(found))
    program = fetch_once("pulumi", VERSION, lambda to: install_pulumi(to, conda_mirror, report))
    return Pulumi(program, VERSION)


def ask_version_ahead() -> None:
    """Have `find_pulumi` know the version of the `pulumi` on PATH. Asking takes 0.2 s, once."""
    if found := shutil.which("pulumi"):
        with suppress(OSError):
            _version_of(Path(found))


def write_launchers() -> Path:
    """Return a folder for PATH with only llamalift's programs, so the user's `python` stays."""
    folder = cache_folder() / "bin" / fingerprint(sys.executable, 12)
    for name, entry in _LAUNCHERS.items():
        # Not -m, which lets a file in the current folder take the place of a module.
        start = f"import sys; del sys.path[0]; sys.argv[0] = {name!r}; {entry}"
        write_script(folder / name, f'exec {shlex.join([sys.executable, "-c", start])} "$@"')
    return folder


def write_script(path: Path, body: str) -> None:
    """Write a shell script, unless one that says the same is there already."""
    script = f"#!/bin/sh\n{body}\n"
    if not os.access(path, os.X_OK) or path.read_text() != script:
        write_whole(path, script, 0o755)


def _require_new_enough(program: Path) -> Pulumi:
    pulumi = Pulumi(program, _version_of(program))
    if not pulumi.is_at_least(OLDEST_VERSION):
        raise LlamaliftError(
            f"{program} is Pulumi {pulumi.version}, and llamalift needs {OLDEST_VERSION} or newer.",
            remedy="Upgrade it, or take it off PATH so that llamalift fetches its own.",
        )
    return pulumi


def _version_of(program: Path) -> str | None:
    """Ask the program for its version. The answer is remembered until the file changes."""
    real = program.resolve()
    memory = cache_folder() / "pulumi-version.json"
    stat = real.stat()
    key = fingerprint([str(real), stat.st_size, stat.st_mtime_ns, stat.st_ino])
    saved = read_json(memory)
    if saved.get("key") == key and isinstance(saved.get("version"), str):
        return str(saved["version"])
    said = subprocess.run(
        [program, "version"],
        env={**os.environ, "PULUMI_SKIP_UPDATE_CHECK": "true"},
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        errors="replace",
    )
    match = re.search(r"(?m)^v?(\d+\.\d+\.\d+)", said.stdout)
    if match and stat.st_size > _LARGEST_SHIM:
        with suppress(OSError):
            write_whole(memory, json.dumps({"format": 1, "key": key, "version": match[1]}))
    return match[1] if match else None
