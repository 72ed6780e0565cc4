"""The `server` section, and which models a server can take."""

from pydantic import Field, field_validator

from llamalift.spec.engine import BINDINGS, EngineSpec
from llamalift.spec.fields import (
    Port,
    Section,
)
from llamalift.spec.model import ModelSpec


class ServerSpec(Section):
    port: Port = Field(default=8080, description="On the host's 127.0.0.1.")

    @property
    def public_ports(self) -> tuple[int, ...]:
        """What the cloud's firewall opens beside SSH."""
        return ()

    def identity(self) -> object:
        """What of it takes a set-up to apply."""
        return self.port

    @field_validator("port")
    @classmethod
    def _unprivileged(cls, value: int) -> int:
        if value < 1024:
            raise ValueError("the server runs unprivileged, so the port must be 1024 or above.")
        return value


def servable(models: tuple[ModelSpec, ...], engine: EngineSpec | None) -> tuple[ModelSpec, ...]:
    if not models:
        raise ValueError("the list is empty. Add a model's source.")
    if engine and engine.bindings:
        return tuple(_for_bindings(model) for model in models)
    if engine and len(models) > 1:
        raise ValueError(
            f"llama-server serves exactly one model, and this lists {len(models)}. Give each "
            f"model a stack of its own, or set engine.server: {BINDINGS}."
        )
    return models


def _for_bindings(model: ModelSpec) -> ModelSpec:
    for key in ("cpu_experts", "draft", "extra_args", "max_tokens", "vision"):
        if getattr(model, key):
            raise ValueError(f"{BINDINGS} has no {key}. Remove it, or use server: llama-server.")
    return model.model_copy(update={"parallel": 1})
