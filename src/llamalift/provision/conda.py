"""Solving conda-forge's packages for a host, on the user's computer."""

import asyncio
from typing import Any

import rattler

from llamalift.errors import LlamaliftError
from llamalift.onhost.download.proxies import suspect_variables
from llamalift.plan import cuda
from llamalift.plan.routes.source import conda_spec
from llamalift.spec.sections.engine import Backend
from llamalift.values.facts import Facts

# One static program, which does the installing on the host.
_INSTALLER = "micromamba ==2.9.0 0"
_PLATFORMS = {
    (False, "x86_64"): "linux-64",
    (False, "aarch64"): "linux-aarch64",
    (True, "x86_64"): "osx-64",
    (True, "arm64"): "osx-arm64",
}


def find_build(version: str | None, backend: Backend, facts: Facts, mirror: str | None) -> str:
    """Return the name of the channel's build for this host: that version, or else its newest."""
    records = _solve([conda_spec(version, backend)], facts, mirror, _cuda_limits(facts))
    return next(f"b{each.version}" for each in records if each.name.normalized == "llama.cpp")


def solve(
    specs: list[str], facts: Facts, mirror: str | None, locked: dict[str, str]
) -> tuple[dict[str, Any], list[dict[str, Any]], dict[str, str]]:
    """The installer's file, the packages' files, and each package's `version build sha256`."""
    pins = [f"{name} =={build.rpartition(' ')[0]}" for name, build in locked.items()]
    try:
        records = _solve(specs, facts, mirror, pins or _cuda_limits(facts))
    except LlamaliftError:
        if not pins:
            raise
        # The lock was made for another version or kind of host.
        records = _solve(specs, facts, mirror, _cuda_limits(facts))
    installer = _solve([_INSTALLER], facts, mirror, [])
    files = {record.name.normalized: _file(record) for record in records}
    return (
        next(_file(record) for record in installer if record.name.normalized == "micromamba"),
        [files[each.name.normalized] for each in rattler.PackageRecord.sort_topologically(records)],
        {r.name.normalized: f"{r.version} {r.build} {r.sha256.hex()}" for r in records},
    )


def _cuda_limits(facts: Facts) -> list[str]:
    """The solver sees only the driver's major version of CUDA, and nothing of the cards."""
    cards = [cuda.number(gpu.capability) for gpu in facts.driver.gpus if gpu.capability]
    if not cards:
        return []
    if min(cards) < (7, 5):
        return ["cuda-version <13"]
    major, minor = cuda.driver_cuda(facts.driver)
    # A driver cannot compile the PTX of a later CUDA. For CUDA 12 the channel has 12.9 alone.
    return [f"cuda-version <={major}.{minor}"] if major >= 13 else []


def _file(record: Any) -> dict[str, Any]:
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
    system = {
        "__unix": "0",
        "__osx" if mac else "__linux": facts.system_version if mac else "4.18",
        "__glibc": facts.glibc,
        "__cuda": facts.driver.cuda,
    }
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
        raise LlamaliftError(
            f"Cannot get {specs[0]} from conda-forge for this host. Check engine.version and the "
            f"network, or use install: source. The solver says: {str(error)[:600].strip()}"
            f"{suspect_variables(mirror or 'conda-forge')}"
        ) from None
