"""The sections and keys of a stack file."""

import re
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field, ValidationInfo, field_validator, model_validator

from llamalift.spec.engine import BINDINGS, EngineSpec
from llamalift.spec.fields import (
    Dollars,
    Lower,
    Port,
    Seconds,
    Section,
    Sha256,
    Text,
    Url,
    listed,
)
from llamalift.spec.model import ModelSpec


class MachineSpec(Section):
    cloud: Annotated[Literal["quantacloud", "ssh", "local"], Lower] = Field(
        description="Where the machine comes from."
    )
    gpu: Annotated[Text, Lower] = Field(
        default="auto", description="auto for the cheapest that fits, or a name such as rtx-a6000."
    )
    gpus: int = Field(default=1, ge=1, le=16, description="How many GPUs to rent, and to use.")
    max_price: Dollars | None = Field(
        default=None, description="USD an hour for the whole machine."
    )
    host: Text | None = Field(
        default=None,
        description="For ssh: an address, user@host:port, or a name from ~/.ssh/config.",
    )
    port: Port | None = Field(default=None, description="For ssh: the port.")
    user: Text | None = Field(default=None, description="For ssh: the login.")
    key_file: Text | None = Field(default=None, description="For ssh: a private key.")

    @property
    def rented(self) -> bool:
        return self.cloud not in ("ssh", "local")

    @model_validator(mode="before")
    @classmethod
    def _split_login(cls, data: Any) -> Any:
        """`host: ubuntu@box:2222` says the same as three keys."""
        if not (isinstance(data, dict) and isinstance(data.get("host"), str)):
            return data
        match = re.fullmatch(r"(?:(.+)@)?(?:([^:]+):(\d+)|(.+))", data["host"].strip())
        if not match:
            return data
        found = {"user": match[1], "port": match[3]}
        for key, value in found.items():
            if value and str(data.get(key) or value) != value:
                raise ValueError(f"host and {key} name different {key}s. Keep one.")
        return {**data, **{k: v for k, v in found.items() if v}, "host": match[2] or match[4]}

    @field_validator("host", "user")
    @classmethod
    def _plain_word(cls, value: str | None) -> str | None:
        if value and not re.fullmatch(r"[\w:][\w.:@-]*", value):
            raise ValueError(f"{value} is not a name that SSH takes.")
        return value

    @model_validator(mode="after")
    def _keys_suit_the_cloud(self) -> "MachineSpec":
        if self.cloud == "ssh" and not self.host:
            raise ValueError("cloud: ssh needs host, an address or a name from ~/.ssh/config.")
        stray = [key for key in ("host", "port", "user", "key_file") if getattr(self, key)]
        if self.cloud != "ssh" and stray:
            raise ValueError(f"{stray[0]} is only for cloud: ssh. Remove it, or change the cloud.")
        return self


class ServerSpec(Section):
    port: Port = Field(default=8080, description="On the host's 127.0.0.1.")

    @field_validator("port")
    @classmethod
    def _unprivileged(cls, value: int) -> int:
        if value < 1024:
            raise ValueError("the server runs unprivileged, so the port must be 1024 or above.")
        return value


def _with_scheme(value: Any) -> Any:
    """Docker names a repository without one."""
    return f"https://{value.strip()}" if isinstance(value, str) and "://" not in value else value


class Mirrors(Section):
    llama_cpp: Url = Field(
        default="https://github.com/ggml-org/llama.cpp", description="llama.cpp's git repository."
    )
    nvidia: Url = Field(
        default="https://developer.download.nvidia.com/compute/cuda/repos",
        description="NVIDIA's folder of apt repositories.",
    )
    nvidia_keyring_sha256: Sha256 | None = Field(
        default=None, description="The checksum of that mirror's cuda-keyring package."
    )
    conda: Url | None = Field(default=None, description="The conda-forge channel.")
    images: Annotated[Url, BeforeValidator(_with_scheme)] = Field(
        default="https://ghcr.io/ggml-org/llama.cpp",
        description="The repository of llama.cpp's images.",
    )
    wheels: Url = Field(
        default="https://abetlen.github.io/llama-cpp-python/whl",
        description="The folder of llama-cpp-python's wheel indexes.",
    )
    pypi: Url | None = Field(default=None, description="The index for the host's pip.")


class CacheSpec(Section):
    bucket: Text | None = Field(
        default=None, description="s3://BUCKET/PREFIX. Without it, builds go to your cache folder."
    )
    builds: bool = Field(default=True, description="Keep source builds, and restore them.")
    models: bool = Field(default=False, description="Keep a copy of each model in the bucket.")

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
    boot: Seconds = Field(
        default=1200, description="Seconds from the launch until the machine runs."
    )
    ssh: Seconds = Field(default=300, description="Seconds from then until SSH lets us in.")
    connect: Seconds = Field(default=15, description="Seconds for one SSH connection.")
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
    stop: Seconds = Field(default=300, description="Seconds for the cloud to confirm a stop.")


class Spec(Section):
    machine: MachineSpec = Field(description="What is rented, or which host is used.")
    engine: EngineSpec = Field(
        default=EngineSpec(), description="What serves the models, and how it is installed."
    )
    models: Annotated[tuple[ModelSpec, ...], BeforeValidator(listed)] = Field(
        description="What is served."
    )
    server: ServerSpec = Field(default=ServerSpec(), description="How the server listens.")
    cache: CacheSpec = Field(default=CacheSpec(), description="What is kept off the machine.")
    mirrors: Mirrors = Field(default=Mirrors(), description="Other addresses, for closed networks.")
    timeouts: Timeouts = Field(default=Timeouts(), description="How long each wait may last.")

    @field_validator("engine")
    @classmethod
    def _engine_suits_the_machine(cls, value: EngineSpec, info: ValidationInfo) -> EngineSpec:
        machine = info.data.get("machine")
        if machine and machine.rented and value.backend in ("rocm", "metal"):
            raise ValueError(
                f"{machine.cloud} rents NVIDIA GPUs, so backend: {value.backend} cannot work. Use "
                "backend: cuda, or cloud: ssh for a machine of your own."
            )
        return value

    @field_validator("models")
    @classmethod
    def _models_suit_the_server(
        cls, value: tuple[ModelSpec, ...], info: ValidationInfo
    ) -> tuple[ModelSpec, ...]:
        engine = info.data.get("engine")
        if not value:
            raise ValueError("the list is empty. Add a model's source.")
        if engine and engine.bindings:
            return tuple(_for_bindings(model) for model in value)
        if engine and len(value) > 1:
            raise ValueError(
                f"llama-server serves exactly one model, and this lists {len(value)}. Give each "
                f"model a stack of its own, or set engine.server: {BINDINGS}."
            )
        return value


def _for_bindings(model: ModelSpec) -> ModelSpec:
    for key in ("cpu_experts", "draft", "extra_args", "max_tokens", "vision"):
        if getattr(model, key):
            raise ValueError(f"{BINDINGS} has no {key}. Remove it, or use server: llama-server.")
    return model.model_copy(update={"parallel": 1})
