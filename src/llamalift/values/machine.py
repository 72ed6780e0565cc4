"""What is rented, and how it is reached."""

from typing import Any, Literal

from llamalift.files import fingerprint
from llamalift.values.base import Value
from llamalift.values.job import Job

LOOPBACK = "127.0.0.1"


class Offer(Value):
    cloud: str
    id: str
    gpu: str
    gpu_name: str
    gpus: int
    gpu_mib: int
    """Memory of one GPU."""
    price: float
    """USD an hour for the whole machine."""
    region: str
    cpus: int | None = None
    ram_gb: float | None = None
    disk_gb: float | None = None
    """Unset where the disk is made to measure, until a plan has sized it."""
    spot: bool = False
    price_basis: str | None = None
    """Where the price is from, when it is not the cloud's own figure for the whole launch."""
    architecture: Literal["x86_64", "arm64"] | None = None
    """Of the CPU, where the cloud tells it."""

    @property
    def arm(self) -> bool:
        if self.architecture:
            return self.architecture == "arm64"
        return self.gpu.startswith(("gh200", "gb"))

    def shares_region(self, other: "Offer") -> bool:
        return (self.cloud, self.region) == (other.cloud, other.region)

    def __str__(self) -> str:
        return (
            f"{self.gpus} x {self.gpu_name} on {self.cloud} in {self.region}, "
            f"${self.price:.2f} an hour"
        )


class Address(Value):
    """Where SSH finds a machine. What is unset comes from ~/.ssh/config."""

    host: str
    port: int | None = None
    user: str | None = None
    key_file: str | None = None

    def __str__(self) -> str:
        login = f"{self.user}@{self.host}" if self.user else self.host
        return login if self.port in (None, 22) else f"{login}:{self.port}"


class Limits(Value):
    """A stack's guard, as far as it holds for a machine."""

    max_hours: float | None = None
    idle_minutes: float | None = None
    enforce: Literal["host", "reap"]


class Machine(Value):
    """A stack's machine. This is both the launch record and the state of Pulumi's resource."""

    format: Literal[1] = 1
    stack: str
    name: str
    """The Pulumi resource's name, since a program may hold several servers."""
    label: str
    """Names our folder and systemd unit on the host."""
    cloud: str
    folder: str | None = None
    """On `local`, the stack's folder, which another shell's variables would place elsewhere."""
    id: str | None = None
    """Unset until the launch is answered."""
    token: str = ""
    """Tells this launch from the stack's others, from before it has an id."""
    account: str | None = None
    offer: Offer | None = None
    """Set exactly when the machine is rented."""
    job: Job | None = None
    """Set exactly when it is a Slurm job. `address` is then the login node's."""
    public_key: str | None = None
    """The SSH key that it was launched with."""
    launched_at: float = 0.0
    """Zero while the launch is only being prepared."""
    others: tuple[str, ...] = ()
    """On a cloud with no tags, the account's machines just before the launch."""
    subnet: str | None = None
    image: str | None = None
    """As the stack named them at the launch."""
    prepared: str | None = None
    """A digest of what was last set at the cloud, such as the firewall's rules."""
    limits: Limits | None = None
    armed: str | None = None
    """A digest of what the guard on the host was last told."""
    protect: bool = False
    keep: tuple[str, ...] = ()
    bucket: str | None = None
    """The folders to copy before a stop, and where to unless it is this computer."""
    private: bool = False
    """SSH goes to its private address."""
    address: Address | None = None
    host_key: str | None = None
    ready: bool = False
    abandoned: bool = False
    """An `ssh` host that `down` could not reach, so our files are still there."""
    connect_timeout: float = 15.0
    stop_timeout: float = 300.0
    boot_timeout: float = 1500.0
    """From the launch until SSH lets us in."""
    lag: float = 120.0

    @property
    def owner(self) -> str:
        """The tag by which it is known as this stack's. The key tells equal labels apart."""
        return fingerprint([self.label, self.public_key], 32)

    @property
    def metered(self) -> bool:
        """Whether it costs money or a cluster's hours, and may end without us."""
        return bool(self.offer or self.job)

    @property
    def noun(self) -> str:
        return "job" if self.job else "machine"

    @property
    def unanswered(self) -> bool:
        return bool(self.metered and self.launched_at and not self.id)

    @property
    def listens_on(self) -> str:
        job = self.job
        return job.node_address if job and job.plan.exposed and job.node_address else LOOPBACK

    def spend(self, until: float) -> float:
        """USD, estimated from the hourly price."""
        hours = max(0, until - self.launched_at) / 3600 if self.launched_at else 0
        return hours * self.offer.price if self.offer else 0

    def summary(self) -> dict[str, Any]:
        """As outputs and JSON show it."""
        job = {"job": {"node", "node_address", "ends_at"}} if self.job else {}
        shown: Any = dict.fromkeys(("cloud", "id", "offer", "address"), True) | job
        return self.model_dump(mode="json", include=shown)

    def __str__(self) -> str:
        if self.offer:
            return f"{self.id or 'an unconfirmed launch'} ({self.offer})"
        if self.job:
            node = f" on {self.job.node}" * bool(self.job.node)
            return f"{f'job {self.id}' if self.id else 'a job'}{node} ({self.address})"
        return str(self.address) if self.address else "this computer"


class History(Value):
    """What has happened to a stack's latest machine outside Pulumi. It outlives the record."""

    format: Literal[1] = 1
    machine: Machine
    extended: float = 0.0
    """Seconds added to `max_hours`."""
    held_until: float = 0.0
    """Until then it does not count as idle."""
    stopping: bool = False
    ended_at: float | None = None
    exact: bool = True
    """Whether we saw it end. Otherwise `ended_at` is the latest that it can have been."""
    reason: str | None = None
