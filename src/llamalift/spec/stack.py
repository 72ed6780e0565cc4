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
    cloud: Annotated[Literal["quantacloud", "ssh", "local"], Lower]
    gpu: Annotated[Text, Lower] = "auto"
    gpus: int = Field(default=1, ge=1, le=16)
    max_price: Dollars | None = None
    host: Text | None = None
    port: Port | None = None
    user: Text | None = None
    key_file: Text | None = None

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
    port: Port = 8080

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
    llama_cpp: Url = "https://github.com/ggml-org/llama.cpp"
    nvidia: Url = "https://developer.download.nvidia.com/compute/cuda/repos"
    nvidia_keyring_sha256: Sha256 | None = None
    conda: Url | None = None
    images: Annotated[Url, BeforeValidator(_with_scheme)] = "https://ghcr.io/ggml-org/llama.cpp"
    wheels: Url = "https://abetlen.github.io/llama-cpp-python/whl"
    pypi: Url | None = None


class Timeouts(Section):
    boot: Seconds = 1200
    ssh: Seconds = 300
    connect: Seconds = 15
    cloud_init: Seconds = 900
    apt_lock: Seconds = 900
    stall: Seconds = 120
    load: Seconds = 900
    stop: Seconds = 300


class Spec(Section):
    machine: MachineSpec
    engine: EngineSpec = EngineSpec()
    models: Annotated[tuple[ModelSpec, ...], BeforeValidator(listed)]
    server: ServerSpec = ServerSpec()
    mirrors: Mirrors = Mirrors()
    timeouts: Timeouts = Timeouts()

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
    for key in ("cpu_experts", "extra_args", "max_tokens"):
        if getattr(model, key):
            raise ValueError(f"{BINDINGS} has no {key}. Remove it, or use server: llama-server.")
    return model.model_copy(update={"parallel": 1})
