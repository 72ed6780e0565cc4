"""What the kernel and the drivers say of the host's GPUs."""

import os
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, TypeVar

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


def variables(environment: Mapping[str, str]) -> dict[str, str]:
    """Those that choose or hide GPUs."""
    return {name: environment[name] for name in _VARIABLES if name in environment}


def visible(gpus: Sequence[T], environment: Mapping[str, str]) -> list[T]:
    """Those that CUDA_VISIBLE_DEVICES names by number. Slurm sets it for AMD's too."""
    named = [word.strip() for word in environment.get("CUDA_VISIBLE_DEVICES", "").split(",")]
    numbered = {str(number): gpu for number, gpu in enumerate(gpus)}
    return [numbered[word] for word in named] if set(named) <= set(numbered) else list(gpus)


def cards() -> list[str]:
    found = {
        _VENDORS.get(read_text(device / "vendor").strip())
        for device in Path("/sys/bus/pci/devices").glob("*")
        if read_text(device / "class").startswith(_GPU_CLASSES)
    }
    return [vendor for vendor in _VENDORS.values() if vendor in found]


def render_nodes() -> list[Path]:
    return sorted(Path("/dev/dri").glob("renderD*"))


def device_files() -> list[Path]:
    """Those of AMD and Vulkan, which are open only to a group."""
    return [*Path("/dev").glob("kfd"), *render_nodes()]


def amd() -> list[dict[str, Any]]:
    """The kernel knows each GPU's target, also on a host that has no ROCm."""
    if not Path("/dev/kfd").exists():
        return []
    found: list[tuple[str, int | None]] = []
    for node in sorted(Path("/sys/class/kfd/kfd/topology/nodes").glob("*")):
        if match := re.search(r"gfx_target_version ([1-9]\d+)", read_text(node / "properties")):
            major, rest = divmod(int(match[1]), 10000)
            target = f"gfx{major}{rest // 100:x}{rest % 100:x}"
            bank = re.search(r"size_in_bytes (\d+)", read_text(node / "mem_banks/0/properties"))
            own = bank and not _INTEGRATED.fullmatch(target)
            found.append((target, int(bank[1]) >> 20 if bank and own else None))
    if not found and exists("rocminfo"):
        names = re.findall(r"(?m)^\s+Name:\s+(gfx\w+)", answer(["rocminfo"]))
        found = [(name, None) for name in names]
    return [{"name": f"AMD {name}", "memory_mib": mib, "capability": name} for name, mib in found]


def memory_in_use(vendor: str | None, pid: int | None) -> int | None:
    """MiB: the process's own where the driver lists it, or else that of all programs."""
    if vendor == "amd":
        counters = Path("/sys/class/drm").glob("renderD*/device/mem_info_*_used")
        used = [read_text(path).strip() for path in counters if "vis_" not in path.name]
        return sum(int(each) for each in used if each.isdigit()) >> 20 if used else None
    if vendor != "nvidia":
        return None
    # In a container or under WSL the driver's process ids are not ours.
    if own := re.findall(rf"(?m)^{pid}, (\d+) MiB", _query("compute-apps=pid,used_memory")):
        return sum(map(int, own))
    rows = visible(_query("gpu=memory.used").splitlines()[1:], os.environ)
    known = rows and all(re.fullmatch(r"\d+ MiB", row) for row in rows)
    return sum(int(row.split()[0]) for row in rows) if known else None


def usage(vendor: str | None) -> dict[str, Any]:
    """Each GPU's load in percent and its memory in MiB, and why the driver does not tell."""
    rows: list[list[str]] = []
    error = None
    if vendor == "nvidia":
        asked = "--query-gpu=utilization.gpu,memory.used,memory.total"
        code, output = capture(["nvidia-smi", asked, "--format=csv"], timeout=10)
        rows = [] if code else [row.split(",") for row in output.strip().splitlines()[1:]]
        error = (" ".join(output.split())[:200] or f"exit code {code}") if code else None
    elif vendor == "amd":
        for device in sorted(Path("/sys/class/drm").glob("renderD*/device")):
            sizes = [_number(read_text(device / f"mem_info_vram_{n}")) for n in ("used", "total")]
            if sizes[1]:
                mib = [str((size or 0) >> 20) for size in sizes]
                rows.append([read_text(device / "gpu_busy_percent"), *mib])
    names = ("percent", "used_mib", "total_mib")
    found = [
        {name: _number(row[n]) for n, name in enumerate(names)} for row in rows if len(row) == 3
    ]
    return {"gpus": visible(found, os.environ), "driver_error": error}


def _number(text: str) -> int | None:
    """None for the driver's [N/A]."""
    return int(match[0]) if (match := re.search(r"\d+", text)) else None


def _query(what: str) -> str:
    return answer(["nvidia-smi", f"--query-{what}", "--format=csv"])
