"""What a host says about itself, and its capacity for models."""

from typing import Literal

from pydantic import Field

from llamalift.values.base import Value


class Gpu(Value):
    """One of a host's GPUs."""

    name: str
    memory_mib: int | None
    capability: str | None
    """NVIDIA's compute capability, or AMD's target, such as gfx942."""


class Driver(Value):
    """What nvidia-smi reported."""

    gpus: tuple[Gpu, ...] = ()
    version: str | None = None
    cuda: str | None = None
    """The newest CUDA that the driver runs. It says nothing of an installed toolkit."""
    error: str | None = None
    """Set when nvidia-smi is there and fails."""


class Facts(Value):
    """A host's system, hardware and installed tools, which decide its backend and route."""

    system: str
    system_version: str
    distribution: str
    """As NVIDIA's repositories name it: ubuntu2204, debian12."""
    arch: str
    glibc: str | None
    cores: int
    """As many as the login's cgroups let it keep busy."""
    ram_mib: int
    """In a container, its limit."""
    host_cores: int | None = None
    """How many the whole machine has."""
    ram_limit_mib: int | None = None
    """What the login's own cgroups allow. They do not hold a systemd unit."""
    user: str
    root: bool
    """The login is root, or sudo asks for no password."""
    systemd: bool
    apt: bool
    cpu: str = ""
    """Its instruction sets."""
    python: str = "3.10"
    disk_bytes: int | None = None
    """Free where llamalift's folder lies, with what that holds already counted as free."""
    programs: tuple[str, ...] = ()
    """Those that some route needs and the host has. `venv` stands for Python's module."""
    compiler: str = "/usr/bin/c++"
    """Where the C++ compiler is, or where apt will put it."""
    docker: Literal["absent", "open", "closed"] = "absent"
    """`closed` when it is installed, and its daemon does not answer the login user."""
    driver: Driver = Field(default_factory=Driver)
    amd: tuple[Gpu, ...] = ()
    cards: tuple[str, ...] = ()
    """`nvidia` and `amd`, when the PCI bus holds a GPU of theirs, with a driver or without."""
    render_nodes: bool = False
    toolkits: dict[str, tuple[str, ...]] = Field(default_factory=dict)
    """The CUDA versions under /usr/local, by how much they hold: runtime, minimal and so on."""
    rocm: str | None = None
    """The folder of a ROCm that can compile llama.cpp."""
    variables: dict[str, str] = Field(default_factory=dict)
    """Those of the login that choose or hide GPUs."""
    in_job: bool = False
    """It is a node of a cluster. The cores and the RAM are those of the Slurm job."""
    cuda_modules: dict[str, str] = Field(default_factory=dict)
    """The version and folder of a toolkit that the job has loaded."""

    @property
    def mac(self) -> bool:
        """Whether the host runs macOS."""
        return self.system == "darwin"

    @property
    def login_ram_mib(self) -> int:
        """The RAM for what the login runs itself, such as a compile or a detached server."""
        return min(self.ram_mib, self.ram_limit_mib or self.ram_mib)

    @property
    def can_install(self) -> bool:
        """Whether llamalift can install the system's packages there."""
        return self.apt and self.root


class Capacity(Value):
    """The memory and disk that a machine has for models. What is None is not checked."""

    name: str
    gpu_mib: tuple[int | None, ...]
    """One for each GPU that the server uses. With none, the CPU does the work."""
    ram_mib: int | None = None
    disk_bytes: int | None = None
