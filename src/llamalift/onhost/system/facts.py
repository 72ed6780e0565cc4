"""What the host is, in one round trip."""

import os
import platform
import pwd
import re
import shlex
import shutil
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from importlib.util import find_spec
from pathlib import Path
from typing import Literal, TypedDict

from llamalift.debug import log_swallowed, suppress
from llamalift.onhost.runtime.calls import call
from llamalift.onhost.runtime.wire import HostError, send
from llamalift.onhost.system import allocation, gpus, limits, toolkits
from llamalift.onhost.system.paths import Paths
from llamalift.onhost.system.shared_files import free_bytes
from llamalift.onhost.system.shell import (
    answer,
    capture,
    environment,
    exists,
    read_text,
    search_path,
)
from llamalift.onhost.system.supervisor.systemd import has_systemd

_PROGRAMS = ("c++", "cmake", "ninja", "git", "venv", "docker", "nvidia-ctk")
# The kernel's other flags tell of the hypervisor and of microcode, and differ between like CPUs.
_INSTRUCTIONS = re.compile(
    r"avx|amx|ssse|sse|fma|f16c|bmi|abm|adx|gfni|vaes|vpclmul|movbe|popcnt|sha|apx|"
    r"asimd|sve|sme|i8mm|bf16|fphp|atomics|lrcpc|crc32"
)
_GPU_QUERY = ["--query-gpu=name,driver_version,memory.total,compute_cap", "--format=csv"]


class GpuQuery(TypedDict):
    """How `nvidia-smi --query-gpu` ended."""

    code: int
    output: str


class HostFacts(TypedDict):
    """What `values.facts.Facts` is made from. It has nvidia-smi's own words for the driver."""

    root: bool
    docker: Literal["absent", "open", "closed"]
    amd: list[gpus.AmdGpu]
    gpu_query: GpuQuery | None
    gpu_banner: str
    cpu: str
    system: str
    system_version: str
    distribution: str
    arch: str
    glibc: str | None
    cores: int
    host_cores: int | None
    ram_mib: int
    ram_limit_mib: int | None
    user: str
    systemd: bool
    apt: bool
    python: str
    disk_bytes: int
    programs: list[str]
    compiler: str
    cards: list[str]
    render_nodes: bool
    toolkits: dict[str, list[str]]
    rocm: str | None
    variables: dict[str, str]
    in_job: bool
    cuda_modules: dict[str, str]


@call
def read_facts(root: Path) -> HostFacts:
    """Return all that the choice of a route and of a backend depends on."""
    release = _os_release()
    system = release.get("ID", platform.system().lower())
    version = release.get("VERSION_ID", "")
    library, glibc = platform.libc_ver()
    in_job = allocation.is_inside()
    # nvidia-smi alone can take seconds, each time.
    with ThreadPoolExecutor(5) as pool:
        has_root = pool.submit(_has_root)
        docker = pool.submit(_try_docker)
        amd = pool.submit(gpus.list_amd_gpus)
        query = pool.submit(_query_gpus)
        banner = pool.submit(answer, ["nvidia-smi"])
    modules = toolkits.find_modules()
    return {
        "root": has_root.result(),
        "docker": docker.result(),
        "amd": amd.result(),
        "gpu_query": query.result(),
        "gpu_banner": banner.result(),
        "cpu": _cpu(),
        "system": system,
        "system_version": version or platform.mac_ver()[0],
        "distribution": system + version.replace(".", ""),
        "arch": platform.machine(),
        "glibc": glibc if library == "glibc" else None,
        "cores": limits.count_cpus(),
        "host_cores": os.cpu_count(),
        "ram_mib": allocation.memory_mib() or limits.memory_mib(own=False),
        "ram_limit_mib": limits.memory_mib(),
        "user": _user(),
        "systemd": has_systemd(),
        "apt": exists("apt-get") and not in_job,
        "python": f"{sys.version_info.major}.{sys.version_info.minor}",
        "disk_bytes": free_bytes(root) + _models_bytes(root),
        "programs": [program for program in _PROGRAMS if _has(program)],
        "compiler": shutil.which("c++", path=search_path()) or "/usr/bin/c++",
        "cards": gpus.list_vendors(),
        "render_nodes": bool(gpus.list_render_nodes()),
        "toolkits": {kind: toolkits.find_versions(kind) for kind in toolkits.KINDS},
        "rocm": find_rocm(root),
        "variables": gpus.pick_variables(os.environ),
        "in_job": in_job,
        "cuda_modules": {name: str(folder) for name, folder in modules.items()},
    }


@call
def find_missing_programs(root: Path, programs: list[str]) -> list[str]:
    """Return those of the programs that the host lacks. `venv` stands for Python's module."""
    return [program for program in programs if not _has(program)]


@call
def find_rocm(root: Path) -> str | None:
    """Return the folder of a ROCm that has the compiler and hipBLAS's headers."""
    parts = ("llvm/bin/clang", "include/hipblas", "include/rocblas")
    for folder in [Path("/opt/rocm"), *sorted(Path("/opt").glob("rocm-*"), reverse=True)]:
        if all((folder / part).exists() for part in parts):
            return str(folder.resolve())
    return None


@call(counts_as_use=True)
def await_cloud_init(root: Path, timeout: float) -> str | None:
    """Wait for the first boot to end, and return cloud-init's status if the host has one."""
    if not exists("cloud-init"):
        return None
    deadline = time.monotonic() + timeout
    with subprocess.Popen(
        ["cloud-init", "status", "--wait"],
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        env=environment(),
        text=True,
    ) as process:
        try:
            while time.monotonic() < deadline:
                try:
                    return process.communicate(timeout=1)[0].rpartition("status:")[2].strip()
                except subprocess.TimeoutExpired:
                    send(progress={"text": "waiting for cloud-init"})
        finally:
            process.kill()
    raise HostError(
        f"cloud-init is still running after {timeout:g} s.", remedy="Raise timeouts.cloud_init."
    )


def _has(program: str) -> bool:
    # Debian and Ubuntu ship the module venv without the part that puts pip in it.
    return bool(find_spec("ensurepip")) if program == "venv" else exists(program)


def _has_root() -> bool:
    # A cluster's administrators get a mail for each try at sudo.
    if allocation.is_inside():
        return False
    return os.geteuid() == 0 or capture(["sudo", "-n", "true"])[0] == 0


def _query_gpus() -> GpuQuery | None:
    if not exists("nvidia-smi"):
        return None
    code, output = capture(["nvidia-smi", *_GPU_QUERY])
    return {"code": code, "output": output}


def _try_docker() -> Literal["absent", "open", "closed"]:
    if allocation.is_inside() or not exists("docker"):
        return "absent"
    return "closed" if capture(["docker", "ps", "--quiet"], timeout=20)[0] else "open"


def _models_bytes(root: Path) -> int:
    total = 0
    for path in Paths(root).models.glob("*/*"):
        # A download renames its files meanwhile.
        with suppress(OSError):
            total += (path.stat() if allocation.is_inside() else path.lstat()).st_size
    return total


def _cpu() -> str:
    """Return what decides the instructions that a compiler may use."""
    if sys.platform == "darwin":
        return answer(["sysctl", "-n", "machdep.cpu.brand_string"])
    match = re.search(r"(?m)^(?:flags|Features)\s*:(.*)", read_text(Path("/proc/cpuinfo")))
    flags = match[1].split() if match else []
    return " ".join(sorted(filter(_INSTRUCTIONS.match, flags)))


def _user() -> str:
    try:
        return pwd.getpwuid(os.geteuid()).pw_name
    except KeyError as error:  # a container run under a bare number
        log_swallowed(error)
        return str(os.geteuid())


def _os_release() -> dict[str, str]:
    path = Path("/etc/os-release")
    words = shlex.split(path.read_text(), comments=True) if path.exists() else []
    return {name: value for name, _, value in (word.partition("=") for word in words)}
