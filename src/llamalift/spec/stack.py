"""The sections and keys of a stack file."""

import re
from typing import Annotated, Any, Literal

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, field_validator, model_validator

from llamalift.spec.fields import (
    Arguments,
    Dollars,
    Lower,
    Port,
    Seconds,
    Sha256,
    Text,
    Tokens,
    Url,
    listed,
)
from llamalift.spec.source import UrlSource, parse_source

KvType = Literal["f32", "f16", "bf16", "q8_0", "q5_1", "q5_0", "q4_1", "q4_0", "iq4_nl"]

# Flags that would undo the binding, the key or the proof, and what to use in their place.
_RESERVED = {
    "--host --reuse-port --api-prefix --ssl-key-file --ssl-cert-file": (
        "the server is always plain HTTP on 127.0.0.1"
    ),
    "--port": "set server.port",
    "--api-key --api-key-file": "the key is generated",
    "-m --model -mu --model-url -hf -hfr --hf-repo -hff --hf-file -dr --docker-repo "
    "--models-dir --models-preset": "set the model's source",
    "-a --alias": "set alias",
    "-c --ctx-size": "set context",
    "-np --parallel": "set parallel",
    "-ctk --cache-type-k -ctv --cache-type-v": "set kv_type",
    "-ngl --gpu-layers --n-gpu-layers -dev --device -fit --fit --rpc": "set engine.backend",
    "-lv --verbosity --log-verbosity -v --verbose --log-verbose --log-disable --log-file": (
        "the proof reads the log"
    ),
}


class Section(BaseModel):
    model_config = ConfigDict(
        frozen=True, extra="forbid", str_strip_whitespace=True, hide_input_in_errors=True
    )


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


class EngineSpec(Section):
    server: Annotated[Literal["llama-server"], Lower] = "llama-server"
    install: Annotated[Literal["auto", "source", "conda", "existing"], Lower] = "auto"
    backend: Annotated[Literal["auto", "cuda", "cpu", "rpc"], Lower] = "auto"
    version: str | None = None
    cmake_args: Arguments = ()
    path: Text | None = None
    rpc: Annotated[tuple[Text, ...], BeforeValidator(listed)] = ()

    @field_validator("version", mode="before")
    @classmethod
    def _build_number(cls, value: Any) -> str | None:
        if value is None:
            return None
        if match := re.fullmatch(r"[bB]?(\d{1,7})", str(value).strip()):
            return f"b{match[1]}"
        raise ValueError(f"{value} is not a llama.cpp build number, such as b11312.")

    @field_validator("rpc")
    @classmethod
    def _endpoints(cls, value: tuple[str, ...]) -> tuple[str, ...]:
        for endpoint in value:
            if not re.fullmatch(r"\w[\w.-]*:\d{1,5}", endpoint):
                raise ValueError(f"{endpoint} is not HOST:PORT.")
        return value

    @model_validator(mode="after")
    def _keys_suit_the_route(self) -> "EngineSpec":
        if self.install == "existing" and not self.path:
            raise ValueError("install: existing needs path, the llama-server on the host.")
        if self.path and self.install not in ("auto", "existing"):
            raise ValueError("path is only for install: existing. Remove one of the two.")
        if self.path and self.version:
            raise ValueError("version cannot change an existing llama-server. Remove it.")
        if self.cmake_args and (self.path or self.install == "conda"):
            raise ValueError("cmake_args is only for install: source. Remove one of the two.")
        if self.backend == "rpc" and not self.rpc:
            raise ValueError("backend: rpc needs rpc, a list of HOST:PORT.")
        if self.rpc and self.backend not in ("auto", "rpc"):
            raise ValueError("rpc is only for backend: rpc. Remove one of the two.")
        if self.rpc and self.install == "conda":
            raise ValueError("conda-forge's llama.cpp is built without RPC. Use install: source.")
        return self


class ModelSpec(Section):
    source: Text
    sha256: Annotated[tuple[Sha256, ...], BeforeValidator(listed)] = ()
    alias: Text | None = None
    context: Tokens | None = None
    parallel: int = Field(default=4, ge=1, le=256)
    kv: Annotated[Literal["shared", "per_slot"], Lower] = "shared"
    kv_type: Annotated[KvType, Lower] = "f16"
    max_tokens: Tokens | None = None
    extra_args: Arguments = ()

    @model_validator(mode="before")
    @classmethod
    def _bare_source(cls, data: Any) -> Any:
        return {"source": data} if isinstance(data, str) else data

    @field_validator("source")
    @classmethod
    def _known_form(cls, value: str) -> str:
        parse_source(value)
        return value

    @field_validator("alias")
    @classmethod
    def _one_name(cls, value: str | None) -> str | None:
        if value and "," in value:
            raise ValueError("llama-server would split it at the comma. Leave the comma out.")
        return value

    @field_validator("extra_args")
    @classmethod
    def _nothing_reserved(cls, value: tuple[str, ...]) -> tuple[str, ...]:
        for argument in value:
            # llama.cpp reads --api_key as --api-key.
            flag = argument.partition("=")[0].replace("_", "-")
            for flags, instead in _RESERVED.items():
                if flag in flags.split():
                    raise ValueError(f"{flag} is ours to set: {instead}.")
        return value

    @model_validator(mode="after")
    def _url_has_a_checksum(self) -> "ModelSpec":
        if isinstance(parse_source(self.source), UrlSource) and not self.sha256:
            raise ValueError("a URL needs sha256 beside it, as `sha256sum FILE` prints it.")
        return self


class ServerSpec(Section):
    port: Port = 8080

    @field_validator("port")
    @classmethod
    def _unprivileged(cls, value: int) -> int:
        if value < 1024:
            raise ValueError("the server runs unprivileged, so the port must be 1024 or above.")
        return value


class Mirrors(Section):
    llama_cpp: Url = "https://github.com/ggml-org/llama.cpp"
    nvidia: Url = "https://developer.download.nvidia.com/compute/cuda/repos"
    nvidia_keyring_sha256: Sha256 | None = None
    conda: Url | None = None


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

    @field_validator("models")
    @classmethod
    def _one_model(cls, value: tuple[ModelSpec, ...]) -> tuple[ModelSpec, ...]:
        if len(value) != 1:
            raise ValueError(
                f"a stack serves exactly one model, and this lists {len(value)}. "
                "Give each model a stack of its own."
            )
        return value
