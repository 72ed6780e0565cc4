"""The answer to `--list-devices`."""

import re
from dataclasses import dataclass

_LINE = re.compile(r"(?m)^\s+(\w+)(?:\[\S+\])?: (.*) \((\d+) MiB, \d+ MiB free\)\s*$")


@dataclass(frozen=True)
class Device:
    """A device that an engine can use, as it names it."""

    name: str
    description: str
    memory_mib: int


def listed_devices(listing: str) -> list[Device]:
    """Return the GPUs in what `--list-devices` printed.

    The command exits 0 with no GPU at all, and may list BLAS, which is the CPU.
    """
    found = [Device(name, words, int(mib)) for name, words, mib in _LINE.findall(listing)]
    return [device for device in found if device.name not in ("BLAS", "CPU")]
