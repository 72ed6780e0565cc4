"""The CPUs and the memory that this process may use. A container sees the whole machine's.

The limits are those of its cgroups, of version 1 or 2, and of each cgroup above them.
"""

import os
import re
from pathlib import Path

from llamalift.onhost.system import allocation
from llamalift.onhost.system.shell import read_text

THREADS_VARIABLE = "LLAMA_ARG_THREADS"
"""llama-server takes it unless it has --threads, and its other counts of threads follow that."""
HTTP_THREADS_VARIABLE = "LLAMA_ARG_THREADS_HTTP"
# OpenMP, PyTorch, numpy, the tokenizers and micromamba each start a thread for every CPU they see.
_POOL_VARIABLES = (
    *("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS", "RAYON_NUM_THREADS"),
    "MAMBA_EXTRACT_THREADS",
)
# A router and its servers have up to ten threads for each CPU, and a compile has five processes.
_TASKS_PER_CPU = 16
# llama-server's own margin, for health and metrics.
_SPARE_HTTP_THREADS = 4
_TOP = Path("/")


def cpu_limit(top: Path = _TOP) -> int | None:
    """Return how many CPUs it can keep busy, or None if that is all of the machine's."""
    limits = [len(_allowed_cpus()), allocation.cpus()]
    for folder in _list_cgroups(top, "cpu"):
        quota, _, period = _read(folder / "cpu.max").partition(" ")
        if not quota:
            quota, period = _read(folder / "cpu.cfs_quota_us"), _read(folder / "cpu.cfs_period_us")
        if quota.isdigit() and period.isdigit():
            limits.append(max(1, int(quota) // int(period)))
    for folder in _list_cgroups(top, "pids"):
        if (tasks := _read(folder / "pids.max")).isdigit():
            limits.append(max(1, int(tasks) // _TASKS_PER_CPU))
    least = min(filter(None, limits))
    return least if least < (os.cpu_count() or 1) else None


def count_cpus() -> int:
    """Return how many CPUs it can keep busy."""
    return cpu_limit() or os.cpu_count() or 1


def memory_mib(top: Path = _TOP, *, own: bool = True) -> int:
    """Return the RAM that it may use.

    Without `own`, only the outermost cgroup counts, which also holds the host's services.
    """
    limits = [os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")]
    folders = _list_cgroups(top, "memory")
    for folder in folders if own else folders[:1]:
        names = ("memory.max", "memory.high", "memory.limit_in_bytes")
        texts = [_read(folder / name) for name in names]
        # Version 1 tells of the cgroups that lie above a container's view.
        texts += re.findall(r"hierarchical_memory_limit (\d+)", _read(folder / "memory.stat"))
        limits += [int(text) for text in texts if text.isdigit()]
    return min(limits) >> 20


def thread_limit(top: Path = _TOP) -> int | None:
    """Return the threads to compute with, or None where llama.cpp's own choice is right.

    That is one for each of the machine's cores, since two on one core slow it down.
    """
    if (limit := cpu_limit(top)) is None:
        return None
    folders = (top / f"sys/devices/system/cpu/cpu{number}" for number in _allowed_cpus())
    cores = {_read(folder / "topology/thread_siblings") or folder.name for folder in folders}
    # Slurm's count is what the stack asked for.
    return limit if allocation.cpus() else min(limit, len(cores))


def pool_variables() -> dict[str, str]:
    """Return the variables that hold libraries' threads to the limit, if there is one."""
    threads = thread_limit()
    return dict.fromkeys(_POOL_VARIABLES, str(threads)) if threads else {}


def server_variables(slots: int | None = None) -> dict[str, str]:
    """Return the same for a server that answers `slots` requests at once.

    Its own flags go before them, and a router's servers inherit them.
    """
    if not (threads := thread_limit()):
        return {}
    variables = {**pool_variables(), THREADS_VARIABLE: str(threads)}
    if slots:
        variables[HTTP_THREADS_VARIABLE] = str(max(slots + _SPARE_HTTP_THREADS, threads))
    return variables


def _allowed_cpus() -> set[int]:
    """Return the CPUs of its affinity, in which a cpuset shows."""
    if hasattr(os, "sched_getaffinity"):
        return os.sched_getaffinity(0)
    return set(range(os.cpu_count() or 1))


def _list_cgroups(top: Path, controller: str) -> list[Path]:
    """Return the folders from the outermost cgroup that it sees down to its own."""
    paths = {}
    for line in _read(top / "proc/self/cgroup").splitlines():
        _, controllers, path = line.split(":", 2)
        paths.update(dict.fromkeys(controllers.split(","), Path(path)))
    # Version 2 has no names. It holds each controller that version 1 does not.
    is_v1 = controller in paths
    own = paths.get(controller if is_v1 else "", _TOP)
    mounts = re.findall(
        r"(?m)^\S+ \S+ \S+ (\S+) (\S+) .* - (cgroup2?) \S+ (\S+)$",
        _read(top / "proc/self/mountinfo"),
    )
    # A later mount may cover an earlier one.
    for mounted, place, kind, options in reversed(mounts):
        has_controller = controller in options.split(",") if is_v1 else kind == "cgroup2"
        if not has_controller:
            continue
        folders = [top / place.lstrip("/")]
        if own.is_relative_to(mounted) and ".." not in own.relative_to(mounted).parts:
            for name in own.relative_to(mounted).parts:
                folders.append(folders[-1] / name)
        return folders
    return []


def _read(path: Path) -> str:
    # Most of these files are not there, which is no news for the log.
    return read_text(path).strip() if os.path.exists(path) else ""
