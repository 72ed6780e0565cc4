"""The `server` section, and which models a server can take."""

import re
from typing import Annotated, Any, Literal

from pydantic import Field, field_validator, model_validator

from llamalift.spec.fields import Lower, Port, Section, Text, is_off
from llamalift.spec.routes import BINDINGS
from llamalift.spec.sections import gateway
from llamalift.spec.sections.engine import EngineSpec
from llamalift.spec.sections.gateway import GatewaySpec
from llamalift.spec.sections.model import ModelSpec

MAX_MODELS = 256
KEY_RULE = "a key is 8 to 256 ASCII letters, digits and ._~+/=-"
VARIABLE = re.compile(r"\$(?:(\w+)|\{(\w+)\})")
_NOT_IN_BINDINGS = (
    "cpu_experts draft embedding extra_args max_tokens pooling proportions rerank tools vision"
)


def is_key(text: str) -> bool:
    """Return whether the text may be an API key."""
    return bool(re.fullmatch(r"[A-Za-z0-9._~+/=-]{8,256}", text))


class ServerSpec(Section):
    """The server's port, its key, and what stands in front of it."""

    port: Port = Field(
        default=8080,
        description="On the host's 127.0.0.1; 1024 or above. On Slurm, drawn from 49152 to 65535 "
        "if unset.",
    )
    # Left out of every dump, since Pulumi stores the plan in the clear.
    api_key: Text | None = Field(
        default=None,
        exclude=True,
        repr=False,
        description="A fixed key: $NAME for a variable, or the key itself. Unset, one is made.",
    )
    api_key_file: Text | None = Field(
        default=None, description="A file on your computer that holds a fixed key."
    )
    max_loaded: int | None = Field(
        default=None,
        ge=1,
        le=256,
        description="Of several models, how many are in memory at once. Unset, all.",
    )
    web_ui: Annotated[Literal["auto", "engine", "off"], Lower] = Field(
        default="auto",
        description="auto is llama.cpp's, or a plain chat page where the engine has none. engine "
        "never adds that page.",
    )
    gateway: GatewaySpec | None = Field(
        default=None, description="nginx on port 443, with TLS and a key for each member."
    )

    @property
    def public_ports(self) -> tuple[int, ...]:
        """What the cloud's firewall opens beside SSH."""
        return (gateway.PORT,) if self.gateway else ()

    def identity(self) -> object:
        """Return the settings that take a set-up to apply, but for the keys."""
        return self.model_dump(mode="json", include={"port", "web_ui", "gateway"})

    @field_validator("api_key")
    @classmethod
    def _key_or_variable(cls, value: str | None) -> str | None:
        if value and not (is_key(value) or VARIABLE.fullmatch(value)):
            raise ValueError(f"{KEY_RULE}. Write one, or $NAME for a variable.")
        return value

    @field_validator("web_ui", mode="before")
    @classmethod
    def _switch(cls, value: Any) -> Any:
        if is_off(value):
            return "off"
        return "auto" if str(value).strip().lower() in ("true", "yes", "on") else value

    @field_validator("gateway", mode="before")
    @classmethod
    def _switched_off(cls, value: Any) -> Any:
        return None if is_off(value) else value

    @model_validator(mode="after")
    def _one_key(self) -> "ServerSpec":
        if self.api_key and self.api_key_file:
            raise ValueError("api_key and api_key_file both give the key. Keep one.")
        return self

    @field_validator("port")
    @classmethod
    def _unprivileged(cls, value: int) -> int:
        if value < 1024:
            raise ValueError("the server runs unprivileged, so the port must be 1024 or above.")
        return value


def servable(models: tuple[ModelSpec, ...], engine: EngineSpec | None) -> tuple[ModelSpec, ...]:
    """Return the models as the engine will serve them, or raise ValueError if it cannot."""
    if not models:
        raise ValueError("the list is empty. Add a model's source.")
    if len(models) > MAX_MODELS:
        raise ValueError(f"a stack serves at most {MAX_MODELS} models. Divide them among stacks.")
    if engine and engine.bindings:
        return tuple(_for_bindings(model) for model in models)
    return models


def _for_bindings(model: ModelSpec) -> ModelSpec:
    changed = [key for key in _NOT_IN_BINDINGS.split() if getattr(model, key)]
    changed += [
        key for key in ("template", "sampling", "reasoning") if getattr(model, key) is not None
    ]
    if model.flash_attention == "off":
        changed.append("flash_attention: off")
    if model.split == "none":
        changed.append("split: none")
    if changed:
        raise ValueError(f"{BINDINGS} has no {changed[0]}. Remove it, or use server: llama-server.")
    return model.model_copy(update={"parallel": 1})
