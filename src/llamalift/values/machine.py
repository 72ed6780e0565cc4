"""What is rented, and how it is reached."""

from typing import Any, Literal

from llamalift.values.base import Value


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


class Machine(Value):
    """A stack's machine. This is both the launch record and the state of Pulumi's resource."""

    format: Literal[1] = 1
    stack: str
    name: str
    """The Pulumi resource's name, since a program may hold several servers."""
    label: str
    """Names our folder and systemd unit on the host."""
    cloud: str
    id: str | None = None
    """Unset while a launch has been sent and not answered."""
    account: str | None = None
    offer: Offer | None = None
    """Set exactly when the machine is rented."""
    public_key: str | None = None
    """The SSH key that it was launched with."""
    launched_at: float = 0.0
    others: tuple[str, ...] = ()
    """The account's machines just before the launch."""
    address: Address | None = None
    host_key: str | None = None
    ready: bool = False
    abandoned: bool = False
    """An `ssh` host that `down` could not reach, so our files are still there."""
    connect_timeout: float = 15.0
    stop_timeout: float = 300.0

    def summary(self) -> dict[str, Any]:
        """As outputs and JSON show it."""
        return self.model_dump(mode="json", include={"cloud", "id", "offer", "address"})

    def __str__(self) -> str:
        if self.offer:
            return f"{self.id or 'an unconfirmed launch'} ({self.offer})"
        return str(self.address) if self.address else "this computer"
