"""CUDA's packages: the runtime alone, what a build needs, or the whole toolkit."""

import re
import shutil
from functools import cache
from pathlib import Path
from typing import Any

from llamalift.onhost.install import apt, changes
from llamalift.onhost.runtime.operations import Job
from llamalift.onhost.runtime.wire import HostError
from llamalift.onhost.slurm import allocation
from llamalift.onhost.system.shell import capture, exists

_MINIMAL = ("bin/nvcc", "include/cuda_runtime.h", "include/cublas_v2.h", "lib64/libcublas.so")
KINDS = {
    "runtime": ("lib64/libcudart.so.{major}", "lib64/libcublas.so.{major}"),
    "minimal": _MINIMAL,
    "minimal+nvml": (*_MINIMAL, "include/nvml.h"),
    "full": (*_MINIMAL, "bin/cuda-gdb", "include/cufft.h"),
}


@cache
def modules() -> dict[str, Path]:
    """In a job, the toolkit whose nvcc is on PATH."""
    nvcc = shutil.which("nvcc") if allocation.is_inside() else None
    match = nvcc and re.search(r"release (\d+\.\d+)", capture([nvcc, "--version"])[1])
    return {match[1]: Path(nvcc).resolve().parents[1]} if nvcc and match else {}


def toolkits(root: Path, kind: str, versions: bool = False) -> dict[str, dict[str, str]]:
    """Each CUDA version of which the host has that much; if asked, with its packages' versions."""
    folders_by_version = modules() or {
        match[1]: folder
        for folder in Path("/usr/local").glob("cuda-*.*")
        if (match := re.fullmatch(r"cuda-(\d+\.\d+)", folder.name))
    }
    found = [
        version
        for version, folder in folders_by_version.items()
        if all((folder / part.format(major=version.split(".")[0])).exists() for part in KINDS[kind])
    ]
    if kind == "runtime" and found:
        # A wheel has no path to its libraries, so they count only if the loader knows them.
        known = re.findall(r"libcublas\.so\.\d+ .*=> (.*)", capture(["ldconfig", "-p"])[1])
        folders = {Path(path).parent.resolve() for path in known}
        found = [version for version in found if _libraries(version).resolve() in folders]
    installed = apt.versions() if found and versions and exists("dpkg-query") else {}
    return {version: _of_toolkit(version, installed) for version in found}


def install(
    job: Job,
    kind: str,
    choices: dict[str, list[str]],
    locked: dict[str, str],
    optional: bool,
    lock_timeout: float,
) -> dict[str, Any]:
    """Install the first of the choices that apt has, at the locked versions where it can."""
    apt.update(job, lock_timeout)
    version = next((v for v, names in choices.items() if apt.offers(names[0])), None)
    if version is None:
        if optional:
            return {"exact": True}
        raise HostError(
            f"apt offers none of the CUDA versions that suit this driver and GPU "
            f"({', '.join(choices)}). Use an image with a newer driver, or another engine.install."
        )
    # The lock may list a whole toolkit where only its runtime is needed now.
    needed = apt.would_add(choices[version]) if locked else []
    pins = {
        name: release for name, release in _of_toolkit(version, locked).items() if name in needed
    }
    listing = capture(["apt-cache", "madison", *pins])[1] if pins else ""
    available = set(re.findall(r"(?m)^\s*(\S+) \| +(\S+) \|", listing))
    exact = set(pins.items()) <= available
    wanted: dict[str, str | None] = {**dict.fromkeys(choices[version]), **(pins if exact else {})}
    apt.add(job, [f"{n}={v}" if v else n for n, v in wanted.items()], lock_timeout)
    if kind == "runtime":
        job.run(["ldconfig"])
        if version not in toolkits(job.root, kind):
            conf = Path(f"/etc/ld.so.conf.d/llamalift-cuda-{version}.conf")
            changes.write(job.root, conf, f"{_libraries(version)}\n")
            job.run(["ldconfig"])
    return {"exact": exact}


def _libraries(version: str) -> Path:
    return Path(f"/usr/local/cuda-{version}/lib64")


def _of_toolkit(version: str, packages: dict[str, str]) -> dict[str, str]:
    suffix = f"-{version.replace('.', '-')}"
    return {name: release for name, release in packages.items() if name.endswith(suffix)}
