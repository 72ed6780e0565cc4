"""Solving conda-forge's packages for a host, on the user's computer."""

import asyncio
from typing import Any, NamedTuple

import rattler

from llamalift.debug import log_swallowed
from llamalift.errors import LlamaliftError
from llamalift.onhost.download.downloader import Download
from llamalift.onhost.download.proxies import suspect_variables
from llamalift.plan import cuda
from llamalift.plan.routes.source import conda_spec
from llamalift.spec.routes import Backend
from llamalift.values.facts import Facts

# One static program, which does the installing on the host.
_INSTALLER = "micromamba ==2.9.0 0"
_PLATFORMS = {
    (False, "x86_64"): "linux-64",
    (False, "aarch64"): "linux-aarch64",
    (True, "x86_64"): "osx-64",
    (True, "arm64"): "osx-arm64",
}


class Unsolved(LlamaliftError):
    """The channel cannot be read, or has no packages that go together. `cause` says which."""

    def __init__(self, wanted: str, remedy: str, cause: str) -> None:
        super().__init__(
            f"Cannot get {wanted} from conda-forge for this host. {remedy}. "
            f"The solver says: {cause}"
        )
        self.cause = cause


class Solution(NamedTuple):
    """What a host has to download and link."""

    installer: Download
    packages: list[Download]
    """In the order in which they are linked."""
    builds: dict[str, str]
    """Each package's `version build sha256`."""


def find_build(version: str | None, backend: Backend, facts: Facts, mirror: str | None) -> str:
    """Return the name of the channel's build for this host: that version, or else its newest."""
    records = _solve([conda_spec(version, backend)], facts, mirror, _cuda_limits(facts))
    return next(f"b{each.version}" for each in records if each.name.normalized == "llama.cpp")


def solve(specs: list[str], facts: Facts, mirror: str | None, locked: dict[str, str]) -> Solution:
    """Return the locked packages for `specs` if they suit the host, and else the newest."""
    pins = [f"{name} =={build.rpartition(' ')[0]}" for name, build in locked.items()]
    try:
        records = _solve(specs, facts, mirror, pins or _cuda_limits(facts))
    except LlamaliftError as error:
        if not pins:
            raise
        log_swallowed(error)
        # The lock was made for another version or kind of host.
        records = _solve(specs, facts, mirror, _cuda_limits(facts))
    installer = _solve([_INSTALLER], facts, mirror, [])
    files = {record.name.normalized: _file(record) for record in records}
    return Solution(
        next(_file(record) for record in installer if record.name.normalized == "micromamba"),
        [files[each.name.normalized] for each in rattler.PackageRecord.sort_topologically(records)],
        {r.name.normalized: f"{r.version} {r.build} {r.sha256.hex()}" for r in records},
    )


def _cuda_limits(facts: Facts) -> list[str]:
    """Return the limits that the solver cannot see: the cards, and the driver's minor version."""
    cards = [cuda.number(gpu.capability) for gpu in facts.driver.gpus if gpu.capability]
    if not cards:
        return []
    if min(cards) < (7, 5):
        return ["cuda-version <13"]
    major, minor = cuda.driver_cuda(facts.driver)
    # A driver cannot compile the PTX of a later CUDA. For CUDA 12 the channel has 12.9 alone.
    return [f"cuda-version <={major}.{minor}"] if major >= 13 else []


def _file(record: Any) -> Download:
    return {
        "url": record.url,
        "path": f"{record.subdir}/{record.file_name}",
        "size": record.size,
        "sha256": record.sha256.hex(),
    }


def _solve(specs: list[str], facts: Facts, mirror: str | None, pins: list[str]) -> list[Any]:
    mac = facts.mac
    if (mac, facts.arch) not in _PLATFORMS:
        raise LlamaliftError(f"conda-forge has no llama.cpp for {facts.arch}. Use install: source.")
    kernel = {"__osx": facts.system_version} if mac else {"__linux": "4.18"}
    system = {"__unix": "0", **kernel, "__glibc": facts.glibc, "__cuda": facts.driver.cuda}
    build = rattler.BuildString("0")
    virtual = [
        rattler.GenericVirtualPackage(rattler.PackageName(name), rattler.Version(version), build)
        for name, version in system.items()
        if version
    ]
    platforms: Any = [_PLATFORMS[mac, facts.arch], "noarch"]
    solving = rattler.solve(
        [mirror or "conda-forge"],
        specs,
        platforms=platforms,
        virtual_packages=virtual,
        constraints=pins,
    )
    try:
        return asyncio.run(solving)
    except Exception as error:  # its errors share no base class
        raise Unsolved(
            specs[0],
            "Check engine.version and the network, or use install: source",
            f"{str(error)[:600].strip()}{suspect_variables(mirror or 'conda-forge')}",
        ) from None
