"""What a real llama-server would allocate for a hollow model.

With `--fit on` it first rehearses the load and prints the sizes. It is stopped there, before it
reads a weight.
"""

import re
import socket
import subprocess
from dataclasses import dataclass

from llamalift.models.resolve import Resolver
from llamalift.plan.sizing.memory import cells
from llamalift.spec.sections.model import ModelSpec
from llamalift.values.progress import ignore
from tests.support.gguf.hollow import write_hollow


@dataclass
class Device:
    """MiB. The server rounds the first two down."""

    weights: int
    caches: int
    compute: float


@dataclass
class Allocation:
    devices: dict
    kv: float
    state: float


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def hollow_plan(folder, name, bindings=False, **keys):
    return plan_of(write_hollow(folder / f"{name}.gguf", name), bindings, **keys)


def plan_of(path, bindings=False, **keys):
    spec = ModelSpec(source=str(path), **keys)
    return Resolver(path.parent, False, 1, ignore).resolve(spec, (), bindings=bindings)


def log_until(mark, server, *words):
    argv = [server, *words, "--host", "127.0.0.1", "--port", free_port(), "--fit", "on", "-lv", 5]
    lines = []
    streams = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "errors": "replace"}
    with subprocess.Popen(list(map(str, argv)), **streams) as process:
        for line in process.stdout:
            lines.append(line)
            if mark in line:
                break
        process.kill()
    assert mark in lines[-1], "".join(lines[-20:])
    return "".join(lines)


def _compressor_mib(log):
    """DeepSeek V4 prints a size of 0 in a rehearsal, beside the dimensions of its two tables."""
    pattern = r"state = (\d+) x (\d+), streams = (\d+), rs_seq = (\d+), layers = (\d+)"
    tables = (map(int, found) for found in re.findall(pattern, log))
    values = sum(
        rows * row * slots * (1 + extra) * layers for rows, row, slots, extra, layers in tables
    )
    return 2 * 4 * values / (1 << 20)


def rehearse(server, model, rpc=()):
    words = ["-m", model.locations[0], "-c", cells(model), "-np", model.parallel]
    words += ["-ctk", model.kv_type, "-ctv", model.kv_type, "-ngl", model.gpu_layers]
    words += ["-kvu"] * (model.kv == "shared") + ["--swa-full"] * model.bindings
    words += ["-cmoe"] if model.cpu_experts == "all" else ["-ncmoe", model.cpu_experts]
    if rpc:
        words += ["--rpc", ",".join(rpc), "--device", ",".join(f"RPC{n}" for n in range(len(rpc)))]
    # Repacked weights would be listed apart from the rest of system memory.
    log = log_until("- Host", server, *words, "--no-repack", *model.extra_args)
    compute = dict(re.findall(r"(RPC\d|CPU)\S* +compute buffer size = +([\d.]+)", log))
    rows = re.findall(r"- (RPC\d|Host).*= +(\d+) \+ +(\d+) \+ +\d+[) ]", log)

    def total(owner):
        return sum(map(float, re.findall(rf"{owner}size = +([\d.]+) MiB", log)))

    return Allocation(
        {
            name: Device(int(weights), int(caches), float(compute.get(name, compute["CPU"])))
            for name, weights, caches in rows
        },
        kv=total("llama_kv_cache: "),
        state=total("llama_memory_recurrent: ") + _compressor_mib(log),
    )
