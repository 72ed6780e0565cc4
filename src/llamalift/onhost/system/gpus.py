"""What the kernel and the drivers say of the host's GPUs."""

import os
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TypedDict, TypeVar

from llamalift.onhost.system.shell import answer, capture, exists, read_text

T = TypeVar("T")

_VARIABLES = (
    "CUDA_VISIBLE_DEVICES",
    "CUDA_DEVICE_ORDER",
    "HIP_VISIBLE_DEVICES",
    "ROCR_VISIBLE_DEVICES",
    "HSA_OVERRIDE_GFX_VERSION",
    "GGML_VK_VISIBLE_DEVICES",
)
# These borrow from the RAM as they need.
_INTEGRATED = re.compile(r"gfx(90[29c]|103[3567]|1103|115.)")
_VENDORS = {"0x10de": "nvidia", "0x1002": "amd"}
# Display controllers, and processing accelerators such as the MI300X.
_GPU_CLASSES = ("0x03", "0x12")


class AmdGpu(TypedDict):
    """One of AMD's GPUs."""

    name: str
    memory_mib: int | None
    """None where it has no memory of its own, or does not say."""
    capability: str
    """Its target, such as gfx942."""


class GpuLoad(TypedDict):
    """What one GPU is doing. A figure that the driver does not give is None."""

    percent: int | None
    used_mib: int | None
    total_mib: int | None


class GpuUsage(TypedDict):
    """What the GPUs are doing, or why the driver does not tell."""

    gpus: list[GpuLoad]
    driver_error: str | None


def pick_variables(environment: Mapping[str, str]) -> dict[str, str]:
    """Return the variables that choose or hide GPUs."""
    return {name: environment[name] for name in _VARIABLES if name in environment}


def filter_visible(gpus: Sequence[T], environment: Mapping[str, str]) -> list[T]:
    """Return the GPUs that CUDA_VISIBLE_DEVICES names by number. Slurm sets it for AMD's too."""
    named = [word.strip() for word in environment.get("CUDA_VISIBLE_DEVICES", "").split(",")]
    numbered = {str(number): gpu for number, gpu in enumerate(gpus)}
    return [numbered[word] for word in named] if set(named) <= set(numbered) else list(gpus)


def list_vendors() -> list[str]:
    """Return the makers of the GPUs on the PCI bus, whether or not they have a driver."""
    found = {
        _VENDORS.get(read_text(device / "vendor").strip())
        for device in Path("/sys/bus/pci/devices").glob("*")
        if read_text(device / "class").startswith(_GPU_CLASSES)
    }
    return [vendor for vendor in _VENDORS.values() if vendor in found]


def list_render_nodes() -> list[Path]:
    """Return the device files through which Vulkan reaches the GPUs."""
    return sorted(Path("/dev/dri").glob("renderD*"))


def list_device_files() -> list[Path]:
    """Return the device files of AMD and Vulkan, which are open only to a group."""
    return [*Path("/dev").glob("kfd"), *list_render_nodes()]


def list_device_groups() -> list[int]:
    """Return the groups, other than root's, of the GPUs' device files."""
    files = [*list_device_files(), *Path("/dev").glob("nvidia*")]
    return sorted({path.stat().st_gid for path in files if path.exists()} - {0})


def list_amd_gpus() -> list[AmdGpu]:
    """Return AMD's GPUs. The kernel knows each one's target, also on a host that has no ROCm."""
    if not Path("/dev/kfd").exists():
        return []
    found: list[tuple[str, int | None]] = []
    for node in sorted(Path("/sys/class/kfd/kfd/topology/nodes").glob("*")):
        if match := re.search(r"gfx_target_version ([1-9]\d+)", read_text(node / "properties")):
            major, rest = divmod(int(match[1]), 10000)
            target = f"gfx{major}{rest // 100:x}{rest % 100:x}"
            bank = re.search(r"size_in_bytes (\d+)", read_text(node / "mem_banks/0/properties"))
            if bank and not _INTEGRATED.fullmatch(target):
                found.append((target, int(bank[1]) >> 20))
            else:
                found.append((target, None))
    if not found and exists("rocminfo"):
        names = re.findall(r"(?m)^\s+Name:\s+(gfx\w+)", answer(["rocminfo"]))
        found = [(name, None) for name in names]
    return [{"name": f"AMD {name}", "memory_mib": mib, "capability": name} for name, mib in found]


def read_memory_in_use(vendor: str | None, pid: int | None) -> int | None:
    """Return the MiB in use: the process's own where the driver lists it, or else all programs'."""
    if vendor == "amd":
        counters = Path("/sys/class/drm").glob("renderD*/device/mem_info_*_used")
        used = [read_text(path).strip() for path in counters if "vis_" not in path.name]
        return sum(int(each) for each in used if each.isdigit()) >> 20 if used else None
    if vendor != "nvidia":
        return None
    # In a container or under WSL the driver's process ids are not the agent's.
    if own := re.findall(rf"(?m)^{pid}, (\d+) MiB", _query("compute-apps=pid,used_memory")):
        return sum(map(int, own))
    rows = filter_visible(_query("gpu=memory.used").splitlines()[1:], os.environ)
    if rows and all(re.fullmatch(r"\d+ MiB", row) for row in rows):
        return sum(int(row.split()[0]) for row in rows)
    return None


def read_usage(vendor: str | None) -> GpuUsage:
    """Return the load and the memory of each visible GPU of this vendor's."""
    found: list[GpuLoad] = []
    error = None
    if vendor == "nvidia":
        asked = "--query-gpu=utilization.gpu,memory.used,memory.total"
        code, output = capture(["nvidia-smi", asked, "--format=csv"], timeout=10)
        if code:
            error = " ".join(output.split())[:200] or f"exit code {code}"
        else:
            found = _parse_nvidia_loads(output)
    elif vendor == "amd":
        found = _read_amd_loads()
    return {"gpus": filter_visible(found, os.environ), "driver_error": error}


def _parse_nvidia_loads(table: str) -> list[GpuLoad]:
    rows = [line.split(",") for line in table.strip().splitlines()[1:]]
    return [
        {"percent": _number(row[0]), "used_mib": _number(row[1]), "total_mib": _number(row[2])}
        for row in rows
        if len(row) == 3
    ]


def _read_amd_loads() -> list[GpuLoad]:
    found: list[GpuLoad] = []
    for device in sorted(Path("/sys/class/drm").glob("renderD*/device")):
        if total := _number(read_text(device / "mem_info_vram_total")):
            used = _number(read_text(device / "mem_info_vram_used")) or 0
            percent = _number(read_text(device / "gpu_busy_percent"))
            found.append({"percent": percent, "used_mib": used >> 20, "total_mib": total >> 20})
    return found


def _number(text: str) -> int | None:
    """Return the first number, or None for the driver's [N/A]."""
    return int(match[0]) if (match := re.search(r"\d+", text)) else None


def _query(what: str) -> str:
    return answer(["nvidia-smi", f"--query-{what}", "--format=csv"])
