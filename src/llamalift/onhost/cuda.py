"""NVIDIA's apt repository, and the CUDA toolkit from it."""

import re
from pathlib import Path
from typing import Any

from llamalift.files import write_whole
from llamalift.onhost import apt
from llamalift.onhost.jobs import Job
from llamalift.onhost.shell import capture, exists
from llamalift.onhost.wire import HostError

_SOURCES = Path("/etc/apt/sources.list.d")
_PIN = Path("/etc/apt/preferences.d/llamalift-keep-driver")
# The first match counts, so the container toolkit stays installable.
_PIN_TEXT = f"""\
Package: nvidia-container* libnvidia-container*
Pin: release l=NVIDIA CUDA
Pin-Priority: 500

Package: {" ".join(apt.DRIVER_PACKAGES)}
Pin: release l=NVIDIA CUDA
Pin-Priority: -1
"""
_PARTS = ("bin/nvcc", "include/cuda_runtime.h", "include/cublas_v2.h", "lib64/libcublas.so")


def toolkits(root: Path) -> dict[str, dict[str, str]]:
    """Each complete toolkit's version, with the versions of its packages."""
    found = [
        folder.name.removeprefix("cuda-")
        for folder in Path("/usr/local").glob("cuda-*.*")
        if all((folder / part).exists() for part in _PARTS)
    ]
    installed = apt.versions() if found and exists("dpkg-query") else {}
    return {version: _of_toolkit(version, installed) for version in found}


def is_listed(root: Path, repository: str) -> bool:
    """Whether apt knows the repository already. A second entry with another key breaks apt."""
    for path in [_SOURCES.with_suffix(""), *_SOURCES.glob("*.list"), *_SOURCES.glob("*.sources")]:
        text = path.read_text(errors="replace") if path.is_file() else ""
        for entry in re.sub(r"(?m)#.*", "", text).split("\n\n"):
            ours = repository in entry or "/compute/cuda/repos/" in entry
            if ours and not re.search(r"(?im)^Enabled: *no", entry):
                return True
    return False


def add_keyring(job: Job, package: str, repository: str, lock_timeout: float) -> None:
    # The keyring ranks NVIDIA's packages above the system's, so that without this pin the next
    # `apt upgrade` would replace the running driver.
    apt.note(job.root, files=[str(_PIN)])
    write_whole(_PIN, _PIN_TEXT)
    apt.add(job, [str(job.root / package)], lock_timeout)
    # The package names NVIDIA's own address, whichever mirror it came from.
    for name in capture(["dpkg-query", "-L", "cuda-keyring"])[1].split():
        if name.endswith(".list") and Path(name).exists():
            text = Path(name).read_text()
            write_whole(Path(name), re.sub(r"https?://\S+", lambda _: f"{repository}/", text))


def install(
    job: Job, choices: dict[str, list[str]], locked: dict[str, str], lock_timeout: float
) -> dict[str, Any]:
    """Install the first of the toolkits that apt has, at the locked versions where it can."""
    apt.update(job, lock_timeout)
    offered = capture(["apt-cache", "pkgnames", "cuda-nvcc-"])[1].split()
    version = next((v for v, names in choices.items() if names[0] in offered), None)
    if version is None:
        raise HostError(
            f"apt offers none of the CUDA versions that suit this driver and GPU "
            f"({', '.join(choices)}). Use an image with a newer driver, or install: conda."
        )
    pins = _of_toolkit(version, locked)
    listing = capture(["apt-cache", "madison", *pins])[1] if pins else ""
    available = set(re.findall(r"(?m)^\s*(\S+) \| +(\S+) \|", listing))
    exact = set(pins.items()) <= available
    wanted: dict[str, str | None] = {**dict.fromkeys(choices[version]), **(pins if exact else {})}
    apt.add(job, [f"{n}={v}" if v else n for n, v in wanted.items()], lock_timeout)
    return {"version": version, "exact": exact}


def _of_toolkit(version: str, packages: dict[str, str]) -> dict[str, str]:
    suffix = f"-{version.replace('.', '-')}"
    return {name: release for name, release in packages.items() if name.endswith(suffix)}
