"""What each value of `machine.cloud` stands for: the table of clouds, and the kinds of machine.

Code outside `clouds/` asks a row, and never compares a name. A new cloud is a file that implements
`clouds.protocol.Cloud`, a row in `CLOUDS`, and a stand-in for the tests.
"""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

from llamalift.values.facts import Driver, Facts


def ubuntu_image_facts() -> Facts:
    """Return what a machine on Ubuntu 22.04 is taken to be, apart from its size and its cards.

    No offer names its driver, so this has the newest, which rules out the least.
    """
    return Facts(
        system="ubuntu",
        system_version="22.04",
        distribution="ubuntu2204",
        arch="x86_64",
        glibc="2.35",
        cores=1,
        ram_mib=0,
        user="ubuntu",
        root=True,
        systemd=True,
        apt=True,
        docker="closed",
        driver=Driver(version="610", cuda="13.3"),
    )


def container_image_facts() -> Facts:
    """Return what a container from llama.cpp's own image is taken to be."""
    changes = {
        "system_version": "24.04",
        "distribution": "ubuntu2404",
        "glibc": "2.39",
        "python": "3.12",
        "user": "root",
        "systemd": False,
        "docker": "absent",
        "toolkits": {"runtime": ("12.8",)},
    }
    return ubuntu_image_facts().model_copy(update=changes)


# A container's image has a repository or a tag, and no VM's image has either.
_CONTAINER_IMAGE = r"(?=.*[/:])\w[\w.-]*(:\d+(?=/))?(/[a-z0-9][a-z0-9._-]*)*(:\w[\w.-]*)?"
_CONTAINER_IMAGE += r"(@sha256:[0-9a-f]{64})?"


# Dataclasses and not `Value`s, since every command builds these tables as it starts.
@dataclass(frozen=True, kw_only=True)
class CloudInfo:
    """What can be known of a cloud without asking it."""

    name: str
    """As `machine.cloud` has it."""
    client: str
    """Its `Cloud`, as `module:Class`. The module is imported only when the cloud is used."""
    key_name: str
    """What the user sets to give llamalift access, in a message's words."""
    key_page: str = "in the cloud's console"
    """Where a key is made, in words that follow `Make a key`."""
    sign_in: str | None = None
    """The cloud's own command that gives access without a key, if it has one."""
    variables: tuple[str, ...]
    """How the names of its environment variables begin."""
    id_pattern: str
    """What its machines' ids look like."""
    image_pattern: str | None = None
    """What its images' names look like, if a stack may choose one."""
    keys: frozenset[str] = frozenset()
    """The keys of `machine` that it has a use for, beyond those of every cloud."""
    has_public_offers: bool = False
    """Anyone may read its stock and prices, without credentials."""
    tells_stock: bool = True
    """Its offers are what is free now. Otherwise only a launch shows that one is sold out."""
    has_tags: bool = False
    """A launch can carry tags, by which a machine is known without its record."""
    has_private_addresses: bool = False
    regional: bool = False
    """Each region has an API of its own, so a list of all machines takes many calls."""
    sizes_disk: bool = False
    """The launch says how large the disk is, so an offer has none."""
    updates_running_machine: bool = False
    """`Cloud.prepare` also brings a running machine's settings, such as a firewall, up to date."""
    power_off_ends_billing: bool = False
    """A host can therefore stop itself without the account's key."""
    rents_containers: bool = False
    """Its machine is a container on a shared host, with a key that can end that container alone."""
    disk_price: float = 0.0
    """USD for a GB and month of a machine's own disk, where its offers leave that out."""
    slow_to_end: bool = False
    """A machine may be `stopping` for much longer than `timeouts.stop`."""
    expiring_credentials: str | None = None
    """What a message calls its credentials, if they are of a kind that expires."""
    volume_folder: str = "/mnt/llamalift"
    """Where a host has its volume, whose `{name}` may be part of that."""
    volume_device: str | None = None
    """The block device of a volume that the host must mount itself. `{id}` has no hyphen."""
    image_facts: Callable[[], Facts] = ubuntu_image_facts
    """Returns what to expect of its default image before there is a host to look at."""

    @property
    def guard_needs_account_key(self) -> bool:
        """Whether a host can stop its own bill only with the key to the whole account."""
        return not (self.power_off_ends_billing or self.rents_containers)

    @property
    def how_to_get_access(self) -> str:
        """What a user who has no credentials must do."""
        if self.sign_in:
            return f"Run `{self.sign_in}`, or set {self.key_name}."
        return f"Make a key {self.key_page}, and export it as {self.key_name}."

    def has_image(self, image: str) -> bool:
        """Return whether this is the name of one of the cloud's images."""
        return bool(self.image_pattern and re.fullmatch(self.image_pattern, image))


_ROWS = (
    CloudInfo(
        name="quantacloud",
        client="llamalift.clouds.quantacloud:QuantaCloud",
        key_name="QUANTACLOUD_API_KEY",
        key_page="on the API Keys page of console.quantacloud.net",
        variables=("QUANTACLOUD_",),
        id_pattern=r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}",
        has_public_offers=True,
    ),
    CloudInfo(
        name="lambda",
        client="llamalift.clouds.lambda_cloud:LambdaCloud",
        key_name="LAMBDA_API_KEY",
        key_page="on the API keys page of Lambda's cloud console",
        variables=("LAMBDA_API_",),
        id_pattern=r"[0-9a-f]{32}",
        image_pattern=r"(?!ami-)[^/:]*",
        keys=frozenset({"image", "volume"}),
        volume_folder="/lambda/nfs/{name}",
        has_tags=True,
        has_private_addresses=True,
    ),
    CloudInfo(
        name="aws",
        client="llamalift.clouds.aws.cloud:Aws",
        key_name="AWS_PROFILE, or AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY",
        sign_in="aws login",
        variables=("AWS_",),
        id_pattern=r"i-.*",
        image_pattern=r"ami-.*",
        keys=frozenset({"image", "spot", "subnet", "allow_ssh_from", "volume"}),
        volume_device="/dev/disk/by-id/nvme-Amazon_Elastic_Block_Store_{id}",
        tells_stock=False,
        has_tags=True,
        has_private_addresses=True,
        regional=True,
        sizes_disk=True,
        updates_running_machine=True,
        power_off_ends_billing=True,
        slow_to_end=True,
        expiring_credentials="AWS credentials",
    ),
    CloudInfo(
        name="runpod",
        client="llamalift.clouds.runpod.cloud:RunPod",
        key_name="RUNPOD_API_KEY",
        key_page="under Settings, API Keys in RunPod's console",
        variables=("RUNPOD_API_",),
        id_pattern=r"(?!\d+$)[a-z0-9]{14}",
        image_pattern=_CONTAINER_IMAGE,
        keys=frozenset({"image", "tier", "volume"}),
        has_tags=True,
        sizes_disk=True,
        disk_price=0.10,
        rents_containers=True,
        image_facts=container_image_facts,
    ),
    CloudInfo(
        name="vast",
        client="llamalift.clouds.vast.cloud:Vast",
        key_name="VAST_API_KEY",
        key_page="on the Keys page of cloud.vast.ai",
        variables=("VAST_API_",),
        id_pattern=r"[0-9]{1,12}",
        image_pattern=_CONTAINER_IMAGE,
        keys=frozenset({"image", "spot", "tier"}),
        has_public_offers=True,
        has_tags=True,
        sizes_disk=True,
        rents_containers=True,
        image_facts=container_image_facts,
    ),
)
CLOUDS = {row.name: row for row in _ROWS}
"""The clouds that machines are rented from, by name."""


def likely_cloud(machine_id: str) -> CloudInfo:
    """Return the cloud whose ids look like this one, or else the first in the table."""
    rows = list(CLOUDS.values())
    return next((row for row in rows if re.fullmatch(row.id_pattern, machine_id)), rows[0])


@dataclass(frozen=True, kw_only=True)
class MachineKind:
    """What can be known of a kind of machine before there is one.

    It serves the layers below `targets`. Those above ask a `Target`.
    """

    name: str
    """Only `targets.target_for` looks at it."""
    keys: frozenset[str] = frozenset()
    """The keys of `machine` that it has a use for, beyond those of every kind."""
    required: Mapping[str, str] = field(default_factory=dict)
    """The keys that it cannot do without, each with what to say that it needs."""
    has_offers: bool = False
    """It is chosen from a cloud's stock, so its size and price are known beforehand."""
    has_nvidia_gpu: bool = False
    """That is certain beforehand. Otherwise only the host can tell what it has."""
    has_guard: bool = False
    """The guard can stop it."""
    is_disposable: bool = False
    """It was made for one stack and ends with it, so its system is llamalift's to change."""
    is_this_computer: bool = False
    is_on_cluster: bool = False
    """It is a share of a cluster's node, which a scheduler grants."""


_LOGIN_KEYS = frozenset({"host", "port", "user", "key_file"})
_NEEDS_HOST = {"host": "host, an address or a name from ~/.ssh/config."}

_RENTED = MachineKind(
    name="rented",
    keys=frozenset({"region"}),
    has_offers=True,
    has_nvidia_gpu=True,
    has_guard=True,
    is_disposable=True,
)
_NOT_RENTED = {
    "ssh": MachineKind(name="ssh", keys=_LOGIN_KEYS, required=_NEEDS_HOST),
    "slurm": MachineKind(
        name="slurm",
        keys=_LOGIN_KEYS | {"slurm"},
        required={
            **_NEEDS_HOST,
            "slurm": "a folder for the models. Add slurm: {scratch: /scratch/$USER}.",
        },
        is_on_cluster=True,
    ),
    "local": MachineKind(name="local", is_this_computer=True),
}


def kind_of(cloud: str) -> MachineKind:
    """Return the kind of machine that a value of `machine.cloud` stands for."""
    return _NOT_RENTED.get(cloud, _RENTED)


def cloud_values() -> tuple[str, ...]:
    """Return every value that `machine.cloud` takes: the clouds, then ssh, slurm and local."""
    return (*CLOUDS, *_NOT_RENTED)


def clouds_with_key(key: str) -> list[str]:
    """Return the values of `machine.cloud` that have a use for a key which not all have."""
    by_kind = [name for name in cloud_values() if key in kind_of(name).keys]
    return by_kind + sorted(name for name, row in CLOUDS.items() if key in row.keys)
