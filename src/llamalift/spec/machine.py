"""The `machine` section."""

import re
from ipaddress import IPv4Network
from typing import Annotated, Any, Literal

from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    WithJsonSchema,
    field_validator,
    model_validator,
)

from llamalift.errors import suggest
from llamalift.spec.fields import (
    Dollars,
    Lower,
    Port,
    Section,
    Text,
)

_RENTED, _OWN = ("quantacloud", "lambda", "aws"), ("ssh", "local")
_NAMES = (*_RENTED, *_OWN)
# Keys that only some clouds have a use for.
_ONLY_FOR = {
    **dict.fromkeys(("host", "port", "user", "key_file"), ("ssh",)),
    **dict.fromkeys(("spot", "subnet", "allow_ssh_from"), ("aws",)),
    "image": ("aws", "lambda"),
    "region": _RENTED,
}


def _words(value: Any) -> Any:
    """A list may be written without its brackets."""
    return (
        [word for word in re.split(r"[,\s]+", value) if word] if isinstance(value, str) else value
    )


def _clouds(value: Any) -> str | tuple[str, ...]:
    words = _words(value)
    if not (isinstance(words, list | tuple) and words):
        raise ValueError(f"expected a name, or a list of names. {suggest('', _NAMES)}")
    names = tuple(dict.fromkeys(str(word).strip().lower() for word in words))
    for name in names:
        if name not in _NAMES:
            raise ValueError(f"{name} is not supported. {suggest(name, _NAMES)}")
        if name in _OWN and len(names) > 1:
            raise ValueError(f"a list cannot hold {name}, since nothing is rented there.")
    return names if len(names) > 1 else names[0]


def _block(value: str) -> str:
    try:
        return str(IPv4Network("0.0.0.0/0" if value.lower() == "anywhere" else value, strict=False))
    except ValueError:
        raise ValueError(
            f"{value} is not an IPv4 address or block. Write 203.0.113.7 or 203.0.113.0/24."
        ) from None


class MachineSpec(Section):
    cloud: Annotated[
        str | tuple[str, ...],
        BeforeValidator(_clouds),
        WithJsonSchema({"type": "array", "items": {"enum": list(_NAMES)}}),
    ] = Field(description="Where the machine comes from. Of a list, the cheapest fit is taken.")
    gpu: Annotated[Text, Lower] = Field(
        default="auto", description="auto for the cheapest that fits, or a name such as rtx-a6000."
    )
    gpus: int = Field(default=1, ge=1, le=16, description="How many GPUs to rent, and to use.")
    max_price: Dollars | None = Field(
        default=None, description="USD an hour for the whole machine."
    )
    region: Annotated[tuple[Annotated[Text, Lower], ...], BeforeValidator(_words)] = Field(
        default=(), description="One or a list. Unset: any, but on AWS your default region."
    )
    image: Text | None = Field(
        default=None, description="An AMI, or a Lambda image's family or id, with the driver."
    )
    address: Annotated[Literal["public", "private"], Lower] = Field(
        default="public", description="Which of a rented machine's addresses SSH uses."
    )
    spot: bool = Field(default=False, description="For aws: a spot instance, which AWS may end.")
    subnet: Text | None = Field(default=None, description="For aws: a subnet's id.")
    allow_ssh_from: Annotated[
        tuple[Annotated[Text, AfterValidator(_block)], ...], BeforeValidator(_words)
    ] = Field(default=(), max_length=50, description="For aws: addresses or blocks. Unset: any.")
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
        return (self.cloud,) if isinstance(self.cloud, str) else self.cloud

    @property
    def where(self) -> str:
        return " or ".join(self.clouds)

    @property
    def rented(self) -> bool:
        return self.clouds[0] not in _OWN

    def image_on(self, cloud: str) -> str | None:
        """The stack's own image, if it is one of that cloud's."""
        owner = "aws" if str(self.image).startswith("ami-") else "lambda"
        return self.image if cloud == owner else None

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
        for key, clouds in _ONLY_FOR.items():
            if getattr(self, key) and not set(clouds) & set(self.clouds):
                where = " or ".join(clouds)
                raise ValueError(
                    f"{key} is only for cloud: {where}. Remove it, or change the cloud."
                )
        if self.image and not any(map(self.image_on, self.clouds)):
            raise ValueError(f"{self.image} is no image of {self.where}. An AMI starts with ami-.")
        if self.address == "private" and "quantacloud" in self.clouds:
            raise ValueError("quantacloud has no private addresses. Remove address, or that cloud.")
        return self
