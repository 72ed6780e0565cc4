"""The memory and disk that a machine has for models."""

from llamalift.values.base import Value


class Capacity(Value):
    """What is None is unknown, and is not checked."""

    name: str
    gpu_mib: tuple[int | None, ...]
    """One for each GPU that the server uses. With none, the CPU does the work."""
    ram_mib: int | None = None
    disk_bytes: int | None = None
