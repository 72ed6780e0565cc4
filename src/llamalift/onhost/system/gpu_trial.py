"""Trying a new machine's NVIDIA GPUs: what nvidia-smi shows, and whether CUDA really starts."""

import json
import re
import subprocess
import sys
from pathlib import Path
from typing import TypedDict

from llamalift.debug import log_swallowed, suppress
from llamalift.onhost.runtime.calls import call
from llamalift.onhost.system.shell import environment, exists

_FIELDS = ("uuid", "name", "compute_cap", "memory.total", "memory.used")
# How nvidia-smi ends when it does not know an option, or the card has no answer to it.
_NOT_UNDERSTOOD = (2, 3)
# It takes the number of GPUs that must each give a context, and prints one JSON list: the call
# that failed, its code and the code's name, or nothing. With no libcuda it ends in a traceback.
_START_CUDA = """\
import ctypes, json, sys
cuda = ctypes.CDLL("libcuda.so.1")

def run(function, *arguments):
    code = getattr(cuda, function)(*arguments)
    if not code:
        return []
    name = ctypes.c_char_p()
    cuda.cuGetErrorName(code, ctypes.byref(name))
    return [function, code, (name.value or b"an error").decode()]

def start(wanted):
    count, device, context = ctypes.c_int(), ctypes.c_int(), ctypes.c_void_p()
    failure = run("cuInit", 0) or run("cuDeviceGetCount", ctypes.byref(count))
    if failure:
        return failure
    left = min(wanted, count.value)
    for number in range(count.value):
        failed = run("cuDeviceGet", ctypes.byref(device), number)
        failed = failed or run("cuDevicePrimaryCtxRetain", ctypes.byref(context), device)
        if failed:
            failure = failed
            continue
        left -= 1
        if not left:
            return []
    return failure

print("\\n" + json.dumps(start(int(sys.argv[1]))))
"""


class SeenGpu(TypedDict):
    """One GPU, as nvidia-smi shows it. A figure that it does not give is None."""

    uuid: str
    name: str
    capability: str | None
    total_mib: int | None
    used_mib: int | None


class GpuTrial(TypedDict):
    """What came of trying the GPUs. With no GPUs and no error, nothing could be told."""

    gpus: list[SeenGpu]
    driver_error: str | None
    """How nvidia-smi failed."""
    cuda_error: str | None
    cuda_code: int | None
    """The driver's number for `cuda_error`, unless that is a hang."""
    has_hung: bool
    has_started: bool
    """CUDA has made the contexts."""


@call(counts_as_use=True)
def try_gpus(root: Path, contexts: int, limit: float) -> GpuTrial:
    """List the GPUs, then make a CUDA context on so many of them. Each gets `limit` seconds."""
    trial: GpuTrial = {
        "gpus": [],
        "driver_error": None,
        "cuda_error": None,
        "cuda_code": None,
        "has_hung": False,
        "has_started": False,
    }
    # First, since a context takes memory itself.
    if exists("nvidia-smi"):
        _list_gpus(trial, limit)
    if contexts and not trial["driver_error"]:
        _start_cuda(trial, contexts, limit)
    return trial


def _list_gpus(trial: GpuTrial, limit: float) -> None:
    code, output = _run(["nvidia-smi", f"--query-gpu={','.join(_FIELDS)}", "--format=csv"], limit)
    if code is None:
        trial["driver_error"] = f"no answer in {limit:g} s"
        trial["has_hung"] = True
    elif code == 0:
        rows = [[cell.strip() for cell in line.split(",")] for line in output.splitlines()]
        table = [row for row in rows if len(row) == len(_FIELDS)]
        trial["gpus"] = [_read_gpu(*row) for row in table[1:]]
    elif code not in _NOT_UNDERSTOOD:
        trial["driver_error"] = " ".join(output.split())[:200] or f"exit code {code}"


def _read_gpu(uuid: str, name: str, capability: str, total: str, used: str) -> SeenGpu:
    def mib(text: str) -> int | None:
        return int(match[1]) if (match := re.fullmatch(r"(\d+) MiB", text)) else None

    return {
        "uuid": uuid,
        "name": name,
        "capability": capability if re.fullmatch(r"\d+\.\d+", capability) else None,
        "total_mib": mib(total),
        "used_mib": mib(used),
    }


def _start_cuda(trial: GpuTrial, contexts: int, limit: float) -> None:
    code, output = _run([sys.executable, "-I", "-c", _START_CUDA, str(contexts)], limit)
    if code is None:
        trial["cuda_error"] = f"no answer in {limit:g} s"
        trial["has_hung"] = True
    elif code == 0:
        with suppress(ValueError, IndexError):
            if failure := json.loads(output.splitlines()[-1]):
                function, number, name = failure
                trial["cuda_error"] = f"{function} gives {name} ({number})"
                trial["cuda_code"] = number
            else:
                trial["has_started"] = True


def _run(argv: list[str], limit: float) -> tuple[int | None, str]:
    """Return a program's exit code and output. The code is None if it hangs.

    Unlike `capture`, this does not wait for the kill, which a process inside a hung driver ignores.
    """
    variables = environment()
    variables.pop("CUDA_VISIBLE_DEVICES", None)
    process = subprocess.Popen(
        argv,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        env=variables,
    )
    try:
        output = process.communicate(timeout=limit)[0]
    except subprocess.TimeoutExpired as error:
        log_swallowed(error)
        process.kill()
        return None, ""
    return process.returncode, output.decode(errors="replace")
