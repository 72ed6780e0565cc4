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
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from llamalift.debug import suppress
from llamalift.onhost.install import cuda
from llamalift.onhost.runtime.wire import HostError, send
from llamalift.onhost.slurm import allocation
from llamalift.onhost.system import gpus
from llamalift.onhost.system.shell import (
    answer,
    capture,
    environment,
    exists,
    read_text,
    search_path,
)

_PROGRAMS = ("c++", "cmake", "ninja", "git", "venv", "docker", "nvidia-ctk")
# The kernel's other flags tell of the hypervisor and of microcode, and differ between like CPUs.
_INSTRUCTIONS = re.compile(
    r"avx|amx|ssse|sse|fma|f16c|bmi|abm|adx|gfni|vaes|vpclmul|movbe|popcnt|sha|apx|"
    r"asimd|sve|sme|i8mm|bf16|fphp|atomics|lrcpc|crc32"
)
_GPU_QUERY = ["--query-gpu=name,driver_version,memory.total,compute_cap", "--format=csv"]


def read(root: Path) -> dict[str, Any]:
    release = _os_release()
    system, version = release.get("ID", platform.system().lower()), release.get("VERSION_ID", "")
    library, glibc = platform.libc_ver()
    # nvidia-smi alone can take seconds, each time.
    slow: dict[str, Callable[[], Any]] = {
        "root": lambda: os.geteuid() == 0 or capture(["sudo", "-n", "true"])[0] == 0,
        "docker": _docker,
        "amd": gpus.amd,
        "gpu_query": lambda: capture(["nvidia-smi", *_GPU_QUERY]) if exists("nvidia-smi") else None,
        "gpu_banner": lambda: answer(["nvidia-smi"]),
    }
    # A cluster's administrators get a mail for each try at sudo.
    if in_job := allocation.is_inside():
        slow |= {"root": lambda: False, "docker": lambda: "absent"}
    ram_mib = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") >> 20
    with ThreadPoolExecutor(len(slow)) as pool:
        asked = {name: pool.submit(ask) for name, ask in slow.items()}
    return {
        **{name: future.result() for name, future in asked.items()},
        "cpu": _cpu(),
        "system": system,
        "system_version": version or platform.mac_ver()[0],
        "distribution": system + version.replace(".", ""),
        "arch": platform.machine(),
        "glibc": glibc if library == "glibc" else None,
        "cores": allocation.cpus() or _cores(),
        "ram_mib": allocation.memory_mib() or ram_mib,
        "ram_limit_mib": ram_limit_mib(Path("/sys/fs/cgroup")),
        "user": _user(),
        "systemd": Path("/run/systemd/system").is_dir(),
        "apt": exists("apt-get") and not in_job,
        "python": f"{sys.version_info.major}.{sys.version_info.minor}",
        "disk_bytes": shutil.disk_usage(root).free + _models_bytes(root),
        "programs": [program for program in _PROGRAMS if _has(program)],
        "compiler": shutil.which("c++", path=search_path()) or "/usr/bin/c++",
        "cards": gpus.cards(),
        "render_nodes": bool(gpus.render_nodes()),
        "toolkits": {kind: list(cuda.toolkits(root, kind)) for kind in cuda.KINDS},
        "rocm": rocm(root),
        "variables": gpus.variables(os.environ),
        "in_job": in_job,
        "cuda_modules": {version: str(folder) for version, folder in cuda.modules().items()},
    }


def ram_limit_mib(cgroups: Path) -> int | None:
    """Return a container's limit on memory. The RAM that it sees is that of the whole machine."""
    for name in ("memory.max", "memory/memory.limit_in_bytes"):
        limit = read_text(cgroups / name).strip()
        if limit.isdigit():
            return int(limit) >> 20
    return None


def missing_programs(root: Path, programs: list[str]) -> list[str]:
    return [program for program in programs if not _has(program)]


def rocm(root: Path) -> str | None:
    """The folder of a ROCm that has the compiler and hipBLAS's headers."""
    folders = [Path("/opt/rocm"), *sorted(Path("/opt").glob("rocm-*"), reverse=True)]
    parts = ("llvm/bin/clang", "include/hipblas", "include/rocblas")
    return next(
        (str(f.resolve()) for f in folders if all((f / part).exists() for part in parts)), None
    )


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
    raise HostError(f"cloud-init is still running after {timeout:g} s. Raise timeouts.cloud_init.")


def _has(program: str) -> bool:
    # Debian and Ubuntu ship the module venv without the part that puts pip in it.
    return bool(find_spec("ensurepip")) if program == "venv" else exists(program)


def _docker() -> str:
    if not exists("docker"):
        return "absent"
    return "closed" if capture(["docker", "ps", "--quiet"], timeout=20)[0] else "open"


def _models_bytes(root: Path) -> int:
    total = 0
    for path in root.glob("models/*/*"):
        # A download renames its files meanwhile.
        with suppress(OSError):
            total += (path.stat() if allocation.is_inside() else path.lstat()).st_size
    return total


def _cpu() -> str:
    """What decides the instructions that a compiler may use."""
    if sys.platform == "darwin":
        return answer(["sysctl", "-n", "machdep.cpu.brand_string"])
    match = re.search(r"(?m)^(?:flags|Features)\s*:(.*)", read_text(Path("/proc/cpuinfo")))
    return " ".join(
        sorted(f for f in (match[1] if match else "").split() if _INSTRUCTIONS.match(f))
    )


def _cores() -> int:
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


def _user() -> str:
    try:
        return pwd.getpwuid(os.geteuid()).pw_name
    except KeyError:  # a container run under a bare number
        return str(os.geteuid())


def _os_release() -> dict[str, str]:
    path = Path("/etc/os-release")
    words = shlex.split(path.read_text(), comments=True) if path.exists() else []
    return {name: value for name, _, value in (word.partition("=") for word in words)}
