"""What the host is, in one round trip."""

import os
import platform
import pwd
import shlex
import subprocess
import time
from pathlib import Path
from typing import Any

from llamalift.onhost.shell import capture, environment, exists
from llamalift.onhost.wire import HostError, send

_GPU_QUERY = ["--query-gpu=name,driver_version,memory.total,compute_cap", "--format=csv"]


def read(root: Path) -> dict[str, Any]:
    release = _os_release()
    system, version = release.get("ID", platform.system().lower()), release.get("VERSION_ID", "")
    library, glibc = platform.libc_ver()
    smi = exists("nvidia-smi")
    return {
        "system": system,
        "system_version": version or platform.mac_ver()[0],
        "distribution": system + version.replace(".", ""),
        "arch": platform.machine(),
        "glibc": glibc if library == "glibc" else None,
        "cores": _cores(),
        "ram_mib": os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") >> 20,
        "user": _user(),
        "root": os.geteuid() == 0 or capture(["sudo", "-n", "true"])[0] == 0,
        "systemd": Path("/run/systemd/system").is_dir(),
        "apt": exists("apt-get"),
        "gpu_query": capture(["nvidia-smi", *_GPU_QUERY]) if smi else None,
        "gpu_banner": capture(["nvidia-smi"])[1] if smi else "",
    }


def missing_programs(root: Path, programs: list[str]) -> list[str]:
    return [program for program in programs if not exists(program)]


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
