"""An entry of a stack file's `models`."""

from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field, field_validator, model_validator

from llamalift.spec.fields import Arguments, Lower, Section, Sha256, Text, Tokens, listed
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
    "-ngl --gpu-layers --n-gpu-layers": "set gpu_layers",
    "-dev --device -fit --fit --rpc": "set engine.backend",
    "-nkvo --no-kv-offload": "the KV cache stays with its layers, so set kv_type or gpu_layers",
    "-lv --verbosity --log-verbosity -v --verbose --log-verbose --log-disable --log-file": (
        "the proof reads the log"
    ),
}


class ModelSpec(Section):
    source: Text
    sha256: Annotated[tuple[Sha256, ...], BeforeValidator(listed)] = ()
    alias: Text | None = None
    context: Tokens | None = None
    parallel: int = Field(default=4, ge=1, le=256)
    kv: Annotated[Literal["shared", "per_slot"], Lower] = "shared"
    kv_type: Annotated[KvType, Lower] = "f16"
    gpu_layers: Annotated[Literal["all"] | Annotated[int, Field(ge=1)], Lower] = "all"
    cpu_experts: Annotated[Literal["all"] | Annotated[int, Field(ge=0)], Lower] = 0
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
