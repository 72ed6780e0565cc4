"""The `machine` section."""

import re
from typing import Annotated, Any, Literal

from pydantic import Field, field_validator, model_validator

from llamalift.spec.fields import (
    Dollars,
    Lower,
    Port,
    Section,
    Text,
)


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
    protect: bool = Field(default=False, description="Refuse to stop or replace the machine.")
    host: Text | None = Field(
        default=None,
        description="For ssh: an address, user@host:port, or a name from ~/.ssh/config.",
    )
    port: Port | None = Field(default=None, description="For ssh: the port.")
    user: Text | None = Field(default=None, description="For ssh: the login.")
    key_file: Text | None = Field(default=None, description="For ssh: a private key.")

    @property
    def clouds(self) -> tuple[str, ...]:
        return (self.cloud,)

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
