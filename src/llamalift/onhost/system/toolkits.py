"""Finding the CUDA toolkits that the host has."""

import re
import shutil
from functools import cache
from pathlib import Path

from llamalift.onhost.system import allocation
from llamalift.onhost.system.shell import capture

_MINIMAL = ("bin/nvcc", "include/cuda_runtime.h", "include/cublas_v2.h", "lib64/libcublas.so")
KINDS = {
    "runtime": ("lib64/libcudart.so.{major}", "lib64/libcublas.so.{major}"),
    "minimal": _MINIMAL,
    "minimal+nvml": (*_MINIMAL, "include/nvml.h"),
    "full": (*_MINIMAL, "bin/cuda-gdb", "include/cufft.h"),
}
"""How much of a toolkit there can be, and the files that show it."""


@cache
def find_modules() -> dict[str, Path]:
    """Return, in a Slurm job, the version and folder of the toolkit whose nvcc is on PATH."""
    if not allocation.is_inside() or not (nvcc := shutil.which("nvcc")):
        return {}
    match = re.search(r"release (\d+\.\d+)", capture([nvcc, "--version"])[1])
    return {match[1]: Path(nvcc).resolve().parents[1]} if match else {}


def find_versions(kind: str) -> list[str]:
    """Return each CUDA version of which the host has that much."""
    toolkits = find_modules() or _find_in_usr_local()
    found = [
        version
        for version, folder in toolkits.items()
        if all((folder / part.format(major=version.split(".")[0])).exists() for part in KINDS[kind])
    ]
    if kind != "runtime" or not found:
        return found
    # A wheel has no path to its libraries, so they count only if the loader knows them.
    known = re.findall(r"libcublas\.so\.\d+ .*=> (.*)", capture(["ldconfig", "-p"])[1])
    folders = {Path(path).parent.resolve() for path in known}
    return [version for version in found if library_folder(version).resolve() in folders]


def library_folder(version: str) -> Path:
    """Return where NVIDIA's packages put a version's libraries."""
    return Path(f"/usr/local/cuda-{version}/lib64")


def _find_in_usr_local() -> dict[str, Path]:
    return {
        match[1]: folder
        for folder in Path("/usr/local").glob("cuda-*.*")
        if (match := re.fullmatch(r"cuda-(\d+\.\d+)", folder.name))
    }
