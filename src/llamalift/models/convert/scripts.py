"""llama.cpp's conversion scripts of one build, kept as an archive in the user's cache."""

import gzip
import hashlib
import io
import tarfile
from pathlib import Path

from llamalift.debug import log_swallowed, suppress
from llamalift.errors import LlamaliftError
from llamalift.files import fingerprint, write_whole
from llamalift.folders import cache_folder
from llamalift.models.convert.script_sources import (
    Files,
    ScriptsUnavailable,
    from_bindings,
    from_repository,
    read_archive,
)
from llamalift.spec.stack import Mirrors
from llamalift.values.catalog.builds import BUILDS_INSIDE
from llamalift.values.lock import LockedScripts
from llamalift.values.progress import Progress, Report

BUNDLED_IN = {f"b{build}": release for release, build in BUILDS_INSIDE.items()}
"""The builds that a release of the bindings holds, each with that release."""
_REQUIREMENTS = "requirements-convert_hf_to_gguf.txt"


def fetch_scripts(build: str, mirrors: Mirrors, stall: float, report: Report) -> Files:
    """Return the scripts of a build, or of a release of the bindings. They are fetched once."""
    path = _archive_path(build, mirrors)
    with suppress(OSError, EOFError, tarfile.TarError):
        return read_archive(path)
    report(Progress(f"fetching llama.cpp's conversion scripts, {build}"))
    files = _download(build, mirrors, stall)
    write_whole(path, _pack(files))
    return files


def digest_of(files: Files) -> str:
    """Return a SHA-256 of the scripts' names and contents, whichever source they came from."""
    return fingerprint({name: hashlib.sha256(data).hexdigest() for name, data in files.items()}, 64)


def scripts_archive(locked: LockedScripts, mirrors: Mirrors, stall: float, report: Report) -> Path:
    """Return a .tar.gz of exactly the locked scripts."""
    path = _archive_path(locked.build, mirrors)
    for _ in range(2):
        if digest_of(fetch_scripts(locked.build, mirrors, stall, report)) == locked.sha256:
            return path
        path.unlink()  # the cached copy may be the one that differs
    raise LlamaliftError(
        f"The conversion scripts of llama.cpp {locked.build} are not the locked ones.",
        remedy="Check mirrors.llama_cpp. If you trust them, run `llamalift lock`.",
    )


def requirements_of(archive: Path) -> list[str]:
    """Return the Python packages that the scripts ask for, as lines of a requirements file."""
    return _read_requirements(read_archive(archive), _REQUIREMENTS)


def _read_requirements(files: Files, name: str) -> list[str]:
    found = []
    for line in files[f"requirements/{name}"].decode().splitlines():
        if line.startswith("-r "):
            found += _read_requirements(files, Path(line).name)
        elif line.strip() and not line.startswith(("#", "-")):
            found.append(line.strip())
    return found


def _download(build: str, mirrors: Mirrors, stall: float) -> Files:
    if not build.startswith("b"):
        return from_bindings(build, mirrors.pypi)
    try:
        return from_repository(mirrors.llama_cpp, build, stall)
    except ScriptsUnavailable as error:
        if build not in BUNDLED_IN:
            raise
        log_swallowed(error)
        try:
            return from_bindings(BUNDLED_IN[build], mirrors.pypi)
        except ScriptsUnavailable as second:
            raise ScriptsUnavailable(f"{error}\n{second}") from None


def _archive_path(build: str, mirrors: Mirrors) -> Path:
    return cache_folder() / "scripts" / f"{build}-{fingerprint(mirrors.llama_cpp, 8)}.tar.gz"


def _pack(files: Files) -> bytes:
    """Return an archive whose bytes depend on the files alone."""
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w") as archive:
        for name, data in sorted(files.items()):
            member = tarfile.TarInfo(name)
            member.size = len(data)
            archive.addfile(member, io.BytesIO(data))
    return gzip.compress(buffer.getvalue(), compresslevel=6, mtime=0)
