"""The `engine` section of a stack file."""

import re
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, field_validator, model_validator

from llamalift.spec.fields import Arguments, Lower, Section, Text, listed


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
