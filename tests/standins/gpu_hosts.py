"""Rented hosts whose GPUs can be told on arrival: good ones, and the ways in which one is bad."""

import itertools
import subprocess
import tempfile
import uuid
from functools import cache
from pathlib import Path

from tests.standins.machine import nvidia_smi
from tests.standins.sshd import Doorway


@cache
def libcuda(fails="", code=0, count=1, once=False):
    """Return the bytes of the library that libcuda.c describes."""
    flags = [f'-DFAILS="{fails}"', f"-DCODE={code}", f"-DCOUNT={count}", *["-DONCE"] * once]
    with tempfile.TemporaryDirectory() as folder:
        source, built = Path(__file__).with_name("libcuda.c"), Path(folder, "libcuda.so.1")
        subprocess.run(["gcc", "-shared", "-fPIC", *flags, "-o", built, source], check=True)
        return built.read_bytes()


def gpu(cuda=(), mib=(49140,), **card):
    """Return a host's nvidia-smi and libcuda. Unless told otherwise, it will do for any offer."""
    card = {"uuid": f"GPU-{uuid.uuid4()}", "compute_cap": "12.0", **card}
    program = nvidia_smi(mib=mib, card=card)["/usr/bin/nvidia-smi"][0]
    return {"bin/nvidia-smi": program.encode(), "lib/libcuda.so.1": libcuda(*cuda)}


def busy(**card):
    return gpu(**{"memory.used": "47210 MiB", **card})


def install(host, files):
    """Put the files on a host that has yet to boot."""
    top = Path(host.home) if isinstance(host, Doorway) else host.disk / "upper/usr"
    for name, content in files.items():
        (top / name).parent.mkdir(parents=True, exist_ok=True)
        (top / name).write_bytes(content)
        (top / name).chmod(0o755)
    return host


def hand_out(cloud, *gpus):
    """Give the cloud's next machines these GPUs, and all later ones the last."""
    make_host, queue = cloud.make_host, itertools.chain(gpus, itertools.repeat(gpus[-1]))
    cloud.make_host = lambda *words, **more: install(make_host(*words, **more), next(queue))
