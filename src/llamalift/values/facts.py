"""What a host says about itself."""

from llamalift.values.base import Value


class Gpu(Value):
    name: str
    memory_mib: int | None
    capability: str | None


class Driver(Value):
    """What nvidia-smi reported."""

    gpus: tuple[Gpu, ...] = ()
    version: str | None = None
    cuda: str | None = None
    """The newest CUDA that the driver runs. It says nothing of an installed toolkit."""
    error: str | None = None
    """Set when nvidia-smi is there and fails."""


class Facts(Value):
    system: str
    system_version: str
    distribution: str
    """As NVIDIA's repositories name it: ubuntu2204, debian12."""
    arch: str
    glibc: str | None
    cores: int
    ram_mib: int
    user: str
    root: bool
    """We are root, or sudo asks for no password."""
    systemd: bool
    apt: bool
    driver: Driver = Driver()
