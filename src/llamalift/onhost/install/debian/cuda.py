"""CUDA's packages: the runtime alone, what a build needs, or the whole toolkit."""

import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TypedDict

from llamalift.onhost.install.debian import apt, changes
from llamalift.onhost.runtime.calls import call
from llamalift.onhost.runtime.wire import HostError
from llamalift.onhost.system import toolkits
from llamalift.onhost.system.operations import Operation, operation
from llamalift.onhost.system.paths import CONTAINER
from llamalift.onhost.system.shell import capture, exists


class CudaInstalled(TypedDict):
    """How an install of CUDA went."""

    exact: bool
    """Unless apt no longer offers some package at its locked version."""


@call
def list_toolkits(root: Path, kind: str, *, versions: bool = False) -> dict[str, dict[str, str]]:
    """Return each CUDA version of which the host has that much; if asked, with its packages."""
    found = toolkits.find_versions(kind)
    installed = apt.list_installed() if found and versions and exists("dpkg-query") else {}
    return {version: _of_toolkit(version, installed) for version in found}


@operation(as_root=True)
def install(
    operation: Operation,
    kind: str,
    choices: Mapping[str, Sequence[str]],
    locked: Mapping[str, str],
    *,
    optional: bool,
    lock_timeout: float,
) -> CudaInstalled:
    """Install the first of the choices that apt has, at the locked versions where it can.

    `choices` has the packages of each CUDA version. If it is `optional`, apt need have none.
    """
    apt.update_lists(operation, lock_timeout)
    offered = (version for version, names in choices.items() if apt.is_offered(names[0]))
    version = next(offered, None)
    if version is None:
        if optional:
            return {"exact": True}
        raise HostError(
            f"apt offers none of the CUDA versions that suit this driver and GPU "
            f"({', '.join(choices)}).",
            remedy="Use an image with a newer driver, or another engine.install.",
        )
    if CONTAINER.home.exists():
        # NVIDIA's images hold cuBLAS back, and its newest headers need the newest library.
        capture(["apt-mark", "unhold", f"libcublas-{version.replace('.', '-')}"])
    pins = _find_pins(version, choices[version], locked)
    exact = _are_offered(pins)
    wanted = {name: name for name in choices[version]}
    if exact:
        wanted |= {name: f"{name}={release}" for name, release in pins.items() if release}
    apt.add_packages(operation, list(wanted.values()), lock_timeout)
    if kind == "runtime":
        _tell_loader(operation, version)
    return {"exact": exact}


def _find_pins(version: str, packages: Sequence[str], locked: Mapping[str, str]) -> dict[str, str]:
    # The lock may list a whole toolkit where only its runtime is needed now.
    needed = apt.simulate_install(packages) if locked else []
    return {
        name: release for name, release in _of_toolkit(version, locked).items() if name in needed
    }


def _are_offered(pins: Mapping[str, str]) -> bool:
    listing = capture(["apt-cache", "madison", *pins])[1] if pins else ""
    return set(pins.items()) <= set(re.findall(r"(?m)^\s*(\S+) \| +(\S+) \|", listing))


def _tell_loader(operation: Operation, version: str) -> None:
    operation.run(["ldconfig"])
    if version not in toolkits.find_versions("runtime"):
        settings = Path(f"/etc/ld.so.conf.d/llamalift-cuda-{version}.conf")
        changes.write_file(operation.root, settings, f"{toolkits.library_folder(version)}\n")
        operation.run(["ldconfig"])


def _of_toolkit(version: str, packages: Mapping[str, str]) -> dict[str, str]:
    suffix = f"-{version.replace('.', '-')}"
    return {name: release for name, release in packages.items() if name.endswith(suffix)}
