"""NVIDIA's apt repository."""

import re
import tempfile
from pathlib import Path
from typing import Literal

from llamalift.files import write_whole
from llamalift.onhost.download.downloader import Download, download_all
from llamalift.onhost.install.debian import apt, changes
from llamalift.onhost.runtime.wire import HostError
from llamalift.onhost.system.operations import Operation, operation
from llamalift.onhost.system.shell import capture

_SOURCES = Path("/etc/apt/sources.list.d")
_PIN = Path("/etc/apt/preferences.d/llamalift-keep-driver")
# The first match counts, so the container toolkit stays installable.
_PIN_TEXT = f"""\
Package: {" ".join(apt.CONTAINER_PACKAGES)}
Pin: release l=NVIDIA CUDA
Pin-Priority: 500

Package: {" ".join(apt.DRIVER_PACKAGES)}
Pin: release l=NVIDIA CUDA
Pin-Priority: -1
"""
_REPOSITORY = "/compute/cuda/repos/"


@operation(as_root=True)
def add_repository(
    operation: Operation, keyring: Download, repository: str, lock_timeout: float, stall: float
) -> Literal["listed", "absent", "retired"]:
    """Have apt list the repository, and pin its driver packages away.

    Return what there was before: an entry that works, none, or one whose key is retired.
    """
    # A second entry with another key setting would break apt.
    if entries := _find_entries(repository):
        complaints = apt.update_lists(operation, lock_timeout).splitlines()
        if not any("NO_PUBKEY" in line and _is_nvidias(line, repository) for line in complaints):
            changes.write_file(operation.root, _PIN, _PIN_TEXT)
            return "listed"
    if not keyring["sha256"]:
        raise HostError(
            "llamalift knows NVIDIA's keyring for Ubuntu 22.04, Ubuntu 24.04 and Debian 12 only.",
            remedy="Add NVIDIA's repository yourself, or use install: conda.",
        )
    # apt, as root, must not install a file that lies where the login user could swap it.
    with tempfile.TemporaryDirectory() as folder:
        package = f"{folder}/{keyring['path']}"
        download_all(operation, [{**keyring, "path": package}], stall)
        for path, text in entries.items():
            changes.write_file(operation.root, path, text)
        # The keyring ranks NVIDIA's packages above the system's, so that without this pin the next
        # `apt upgrade` would replace the running driver.
        changes.write_file(operation.root, _PIN, _PIN_TEXT)
        reinstall = ["--reinstall", "-oDpkg::Options::=--force-confnew", package]
        apt.add_packages(operation, reinstall, lock_timeout)
    # The package names NVIDIA's own address, whichever mirror it came from.
    for name in capture(["dpkg-query", "-L", "cuda-keyring"])[1].split():
        if name.endswith(".list") and Path(name).exists():
            text = re.sub(r"(?m)^# (?=deb)", "", Path(name).read_text())
            write_whole(Path(name), re.sub(r"https?://\S+", lambda _: f"{repository}/", text))
    return "retired" if entries else "absent"


def _find_entries(repository: str) -> dict[Path, str]:
    """Return each of apt's files that lists the repository, with that entry turned off."""
    found = {}
    for path in [_SOURCES.with_suffix(""), *_SOURCES.glob("*.list"), *_SOURCES.glob("*.sources")]:
        text = path.read_text(errors="replace") if path.is_file() else ""
        separator = "\n\n" if path.suffix == ".sources" else "\n"
        changed = separator.join(
            re.sub(r"(?m)^(?=.)", "# ", entry) if _is_active(entry, repository) else entry
            for entry in text.split(separator)
        )
        if changed != text:
            found[path] = changed
    return found


def _is_active(entry: str, repository: str) -> bool:
    entry = re.sub(r"#.*", "", entry)
    return _is_nvidias(entry, repository) and not re.search(r"(?im)^Enabled: *no", entry)


def _is_nvidias(text: str, repository: str) -> bool:
    return repository in text or _REPOSITORY in text
