"""The sections and keys of a stack file."""

import re
from typing import Annotated, Any

from pydantic import (
    BeforeValidator,
    Field,
    ValidationInfo,
    field_validator,
    model_validator,
)

from llamalift.spec.fields import (
    Seconds,
    Section,
    Sha256,
    Text,
    Url,
    as_list,
    time_in,
)
from llamalift.spec.hosts import list_hosts
from llamalift.spec.sections.bench import BenchSpec
from llamalift.spec.sections.engine import EngineSpec
from llamalift.spec.sections.front import FrontSpec
from llamalift.spec.sections.guard import GuardSpec
from llamalift.spec.sections.machine import MachineSpec
from llamalift.spec.sections.model import ModelSpec
from llamalift.spec.sections.replicas import ReplicasSpec
from llamalift.spec.sections.server import ServerSpec, servable
from llamalift.spec.sections.work import HookSpec, KeptFolders, Packages


def _with_scheme(value: Any) -> Any:
    """Add https:// to a repository's name, which Docker writes without it."""
    return f"https://{value.strip()}" if isinstance(value, str) and "://" not in value else value


class Mirrors(Section):
    """Other addresses to fetch from, for closed networks."""

    omitted_at_default = ("prebuilt", "cuda_images")

    llama_cpp: Url = Field(
        default="https://github.com/ggml-org/llama.cpp", description="llama.cpp's git repository."
    )
    prebuilt: Url | None = Field(
        default=None,
        description="The folder of llama.cpp's prebuilt programs, which holds `latest` and "
        "b12182/. Unset, its bucket on the Hub, or on HF_ENDPOINT.",
    )
    nvidia: Url = Field(
        default="https://developer.download.nvidia.com/compute/cuda/repos",
        description="NVIDIA's folder of apt repositories, which holds ubuntu2204/x86_64/.",
    )
    nvidia_keyring_sha256: Sha256 | None = Field(
        default=None, description="The checksum of that mirror's cuda-keyring_1.1-1_all.deb."
    )
    conda: Url | None = Field(
        default=None, description="The conda-forge channel, for the engine, Pulumi and Caddy."
    )
    images: Annotated[Url, BeforeValidator(_with_scheme)] = Field(
        default="https://ghcr.io/ggml-org/llama.cpp",
        description="The repository of llama.cpp's images; with http:// for a registry without "
        "TLS.",
    )
    cuda_images: Annotated[Url, BeforeValidator(_with_scheme)] = Field(
        default="https://docker.io/nvidia/cuda",
        description="The repository of NVIDIA's CUDA images, for a container that takes another "
        "route than llama.cpp's image.",
    )
    wheels: Url = Field(
        default="https://abetlen.github.io/llama-cpp-python/whl",
        description="The folder of llama-cpp-python's indexes, which holds cu125/ and cpu/.",
    )
    pypi: Url | None = Field(default=None, description="The index for the host's pip.")
    command_plugin: Url | None = Field(
        default=None, description="For hooks: the folder with pulumi-command's plugin archive."
    )
    command_plugin_sha256: Sha256 | None = Field(
        default=None, description="The checksum of that archive."
    )


class CacheSpec(Section):
    """What is kept off the machine."""

    bucket: Text | None = Field(
        default=None, description="s3://BUCKET/PREFIX. Without it, builds go to your cache folder."
    )
    builds: bool = Field(default=True, description="Keep source builds, and restore them.")
    models: bool = Field(default=False, description="Keep a copy of each model in the bucket.")
    keep_minutes: Annotated[float, time_in(60)] = Field(
        default=10, gt=0, le=1440, description="Minutes between copies of `keep` to the bucket."
    )

    @model_validator(mode="before")
    @classmethod
    def _bare(cls, data: Any) -> Any:
        if isinstance(data, str | bool) and str(data).lower() in ("false", "no", "off", "none"):
            return {"builds": False}
        return {"bucket": data} if isinstance(data, str) and ":" in data else data

    @field_validator("bucket")
    @classmethod
    def _address(cls, value: str | None) -> str | None:
        match = re.fullmatch(
            r"(?:[sS]3://)?([a-z0-9][a-z0-9.-]{1,61}[a-z0-9](?:/.*?)?)/*", value or ""
        )
        if value and not match:
            raise ValueError(f"{value} is not a bucket. Write s3://BUCKET or s3://BUCKET/PREFIX.")
        return f"s3://{match[1].rstrip('/')}" if match else None

    @model_validator(mode="after")
    def _models_need_a_bucket(self) -> "CacheSpec":
        if self.models and not self.bucket:
            raise ValueError("models: true needs bucket, such as s3://my-team/llamalift.")
        return self


class Timeouts(Section):
    """How long each wait may last."""

    omitted_at_default = ("drain",)

    boot: Seconds = Field(
        default=1200,
        description="Seconds from the launch until the machine runs. A Slurm job with no server "
        "ends after as long.",
    )
    ssh: Seconds = Field(default=300, description="Seconds from then until an SSH login works.")
    connect: Seconds = Field(
        default=15,
        description="Seconds for one SSH connection. A set-up reconnects for four times as long.",
    )
    cloud_init: Seconds = Field(default=900, description="Seconds to wait for cloud-init.")
    apt_lock: Seconds = Field(
        default=900, description="Seconds to wait for another program to release apt."
    )
    stall: Seconds = Field(
        default=120, description="Seconds without a byte before a download is tried again."
    )
    load: Seconds = Field(
        default=900, description="Seconds to load the model, and for the first token."
    )
    drain: Annotated[float, Field(ge=0, le=86400), time_in(1)] = Field(
        default=300,
        description="Seconds that running requests get before a restart. With 0 they are cut.",
    )
    lag: Seconds = Field(
        default=120, description="Seconds for a new machine to show in the cloud's lists."
    )
    stock: Seconds = Field(
        default=86400, description="Seconds that --wait waits for stock, and `up` in Slurm's queue."
    )
    stop: Seconds = Field(default=300, description="Seconds for the cloud to confirm a stop.")


class Spec(Section):
    """One server: its machine, its engine and its models."""

    omitted_at_default = ("replicas", "front")

    machine: MachineSpec = Field(description="What is rented, or which host is used.")
    engine: EngineSpec = Field(
        default=EngineSpec(), description="What serves the models, and how it is installed."
    )
    models: Annotated[tuple[ModelSpec, ...], BeforeValidator(as_list)] = Field(
        description="What is served: one entry or a list. A source alone stands for an entry."
    )
    server: ServerSpec = Field(default=ServerSpec(), description="How the server listens.")
    guard: GuardSpec = Field(
        default=GuardSpec(),
        description="When a rented machine is stopped; off for never. Elsewhere only on_failure "
        "counts, and only on Slurm.",
    )
    replicas: ReplicasSpec = Field(
        default=ReplicasSpec(min=1, max=1),
        description="How many machines serve: a number, or a range within which the front decides.",
    )
    front: FrontSpec = Field(
        default=FrontSpec(), description="The lasting address that `llamalift front` keeps."
    )
    packages: Packages = Field(
        default=(), description="Python packages for your own jobs. They are locked."
    )
    keep: KeptFolders = Field(
        default=(), description="Folders on the host that are copied before a stop, and put back."
    )
    hooks: Annotated[tuple[HookSpec, ...], BeforeValidator(as_list)] = Field(
        default=(), description="What is copied and run, in order, once a new server is ready."
    )
    bench: BenchSpec = Field(
        default=BenchSpec.model_construct(), description="What `llamalift bench` compares."
    )
    cache: CacheSpec = Field(
        default=CacheSpec(),
        description="What is kept off the machine. `cache: s3://BUCKET/PREFIX` and `cache: off` "
        "are short forms.",
    )
    mirrors: Mirrors = Field(
        default=Mirrors(),
        description="Other addresses, for closed networks. The Hub's mirror is HF_ENDPOINT, and "
        "apt uses the host's own settings.",
    )
    timeouts: Timeouts = Field(
        default=Timeouts(),
        description="How long each wait may last. A download or build has no deadline as a whole.",
    )

    @model_validator(mode="before")
    @classmethod
    def _has_no_base(cls, data: Any) -> Any:
        if isinstance(data, dict) and "extends" in data:
            raise ValueError(
                "extends is for a stack file. Use LlamaServer.from_stack_file, or give every key."
            )
        return data

    @model_validator(mode="before")
    @classmethod
    def _a_replica_for_each_host(cls, data: Any) -> Any:
        if not isinstance(data, dict) or data.get("replicas") is not None:
            return data
        machine = data.get("machine")
        hosts = machine.logins if isinstance(machine, MachineSpec) else list_hosts(machine) or ()
        return {**data, "replicas": len(hosts)} if len(hosts) > 1 else data

    @field_validator("replicas")
    @classmethod
    def _replicas_suit_the_machine(cls, value: ReplicasSpec, info: ValidationInfo) -> ReplicasSpec:
        machine, server = info.data.get("machine"), info.data.get("server")
        if machine is None or machine.kind.is_on_cluster:
            return value
        if 0 < len(machine.logins) < value.max:
            raise ValueError(
                f"{value.max} replicas need a host each, and machine.host names "
                f"{len(machine.logins)}. List more, as in host: [a, b], or lower replicas."
            )
        if machine.kind.is_this_computer and value.max > 1 and server and server.gateway:
            raise ValueError(
                "this computer has port 443 for one gateway only. Move server.gateway's keys to "
                "front, and use `llamalift front`."
            )
        return value

    @field_validator("engine")
    @classmethod
    def _engine_suits_the_machine(cls, value: EngineSpec, info: ValidationInfo) -> EngineSpec:
        machine = info.data.get("machine")
        if machine and machine.kind.has_nvidia_gpu and value.backend in ("rocm", "metal"):
            raise ValueError(
                f"{machine.clouds[0]} rents NVIDIA GPUs, so backend: {value.backend} cannot work. "
                "Use backend: cuda, or cloud: ssh for a machine of your own."
            )
        return value

    @field_validator("server")
    @classmethod
    def _server_suits_the_machine(cls, value: ServerSpec, info: ValidationInfo) -> ServerSpec:
        machine = info.data.get("machine")
        for cloud in machine.cloud_rows if machine and value.gateway else ():
            if cloud.rents_containers:
                raise ValueError(
                    f"a gateway needs a public port, and a container on {cloud.name} opens only "
                    "SSH. Remove the gateway and use `llamalift connect`, or choose another cloud.",
                )
        return value

    @field_validator("guard")
    @classmethod
    def _guard_suits_the_machine(cls, value: GuardSpec, info: ValidationInfo) -> GuardSpec:
        if machine := info.data.get("machine"):
            value.require_suits(machine)
        return value

    @field_validator("bench")
    @classmethod
    def _bench_suits_the_stack(cls, value: BenchSpec, info: ValidationInfo) -> BenchSpec:
        if "machine" in info.data and "engine" in info.data:
            value.require_suits(info.data["machine"], info.data["engine"])
        return value

    @field_validator("models")
    @classmethod
    def _models_suit_the_server(
        cls, value: tuple[ModelSpec, ...], info: ValidationInfo
    ) -> tuple[ModelSpec, ...]:
        return servable(value, info.data.get("engine"))

    @model_validator(mode="after")
    def _front_suits_the_stack(self) -> "Spec":
        self.front.require_suits(self.server.gateway, self.replicas.max)
        self.replicas.require_bounded(self.machine, self.guard, self.front.daily_budget)
        return self


class KeepSections(Section):
    """The sections that say what is kept and where, for a command that needs no others."""

    keep: KeptFolders = ()
    cache: CacheSpec = CacheSpec()


class FetchSections(Section):
    """The sections that say how Pulumi and its plugin are fetched."""

    mirrors: Mirrors = Mirrors()
    timeouts: Timeouts = Timeouts()
