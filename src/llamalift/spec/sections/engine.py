"""The `engine` section of a stack file."""

import re
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field, ValidationInfo, field_validator, model_validator

from llamalift.spec.fields import Arguments, Lower, Section, Text, listed

Route = Literal["prebuilt", "docker", "wheel", "conda", "source", "existing"]
Backend = Literal["cuda", "rocm", "vulkan", "metal", "cpu", "rpc"]
BINDINGS = "llama-cpp-python"
LATEST = "latest"
# llama.cpp's stable releases are newer than these numbers, so they can only mean the bindings.
_BINDINGS_RELEASE = re.compile(r"v0\.[123]\.[1-9]\d*")

ROUTES: dict[str, dict[Route, tuple[Backend, ...]]] = {
    "llama-server": {
        "prebuilt": ("cuda",),
        "docker": ("cuda", "rocm", "vulkan", "cpu", "rpc"),
        "conda": ("cuda", "metal", "cpu"),
        "source": ("cuda", "rocm", "vulkan", "metal", "cpu", "rpc"),
        "existing": ("cuda", "rocm", "vulkan", "metal", "cpu", "rpc"),
    },
    BINDINGS: {
        "wheel": ("cuda", "metal", "cpu", "rpc"),
        "source": ("cuda", "rocm", "vulkan", "metal", "cpu", "rpc"),
    },
}
"""The backends that each route gives each server."""


class EngineSpec(Section):
    server: Annotated[Literal["llama-server", "llama-cpp-python"], Lower] = Field(
        default="llama-server", description="llama.cpp's own server, or the Python bindings."
    )
    install: Annotated[Literal["auto", Route], Lower] = Field(
        default="auto", description="The route. auto is the quickest that works on the host."
    )
    backend: Annotated[Literal["auto", Backend], Lower] = Field(
        default="auto", description="What computes. auto follows the host's GPU."
    )
    version: str | None = Field(
        default=None,
        description="A llama.cpp build such as b12651, a release such as v1.0.0, or latest. For "
        "the bindings, a release of theirs, or latest.",
    )
    cuda: str | None = Field(
        default=None, description="The CUDA version for source or wheel, such as 12.8."
    )
    toolkit: Annotated[Literal["minimal", "full"], Lower] = Field(
        default="minimal", description="For source: what the build needs, or all of cuda-toolkit."
    )
    cmake_args: Arguments = Field(default=(), description="For source. They override ours.")
    serve: bool = Field(
        default=True, description="For the bindings. false leaves only the virtual environment."
    )
    path: Text | None = Field(
        default=None,
        description="For existing: the llama-server, or llama. A bare name is looked for on PATH.",
    )
    rpc: Annotated[tuple[Text, ...], BeforeValidator(listed)] = Field(
        default=(),
        description="For rpc: each ggml-rpc-server, with one device, as HOST:PORT seen from the "
        "host.",
    )

    @property
    def bindings(self) -> bool:
        return self.server == BINDINGS

    @property
    def needs_source(self) -> str | None:
        """The key that only a build can honour."""
        return (
            "cmake_args" if self.cmake_args else "toolkit: full" * (self.toolkit == "full") or None
        )

    @model_validator(mode="before")
    @classmethod
    def _only_the_bindings_have_wheels(cls, data: Any) -> Any:
        wheel = isinstance(data, dict) and str(data.get("install")).strip().lower() == "wheel"
        return {"server": BINDINGS, **data} if wheel else data

    @field_validator("version", mode="before")
    @classmethod
    def _known_form(cls, value: Any, info: ValidationInfo) -> str | None:
        if value is None:
            return None
        text = str(value).strip().lower()
        if text == LATEST:
            return LATEST
        if match := re.fullmatch(r"b?(\d{1,7})", text):
            return f"b{match[1]}"
        if match := re.fullmatch(r"v?(\d+\.\d+\.\d+)", text):
            return match[1] if info.data.get("server") == BINDINGS else f"v{match[1]}"
        raise ValueError(
            f"{value} is not a version. Write a llama.cpp build number such as b12651, a release "
            "such as v1.0.0, or latest; for the bindings, a release such as 0.3.36."
        )

    @field_validator("cuda", mode="before")
    @classmethod
    def _cuda_version(cls, value: Any) -> str | None:
        if value is None or str(value).strip().lower() == "auto":
            return None
        if match := re.fullmatch(r"(\d\d)[.-](\d\d?)|cu(\d\d)(\d)", str(value).strip().lower()):
            return f"{match[1] or match[3]}.{match[2] or match[4]}"
        raise ValueError(f"{value} is not a CUDA version. Write two numbers, such as 12.8.")

    @field_validator("rpc")
    @classmethod
    def _endpoints(cls, value: tuple[str, ...]) -> tuple[str, ...]:
        for endpoint in value:
            if not re.fullmatch(r"\w[\w.-]*:\d{1,5}", endpoint):
                raise ValueError(f"{endpoint} is not HOST:PORT.")
        return value

    @model_validator(mode="after")
    def _keys_agree(self) -> "EngineSpec":
        if problems := [*self._server_problems(), *self._route_problems()]:
            raise ValueError(" Also, ".join(problems))
        return self

    def _server_problems(self) -> list[str]:
        version = self.version or ""
        rules = {
            f"version {version} is a llama.cpp build. {BINDINGS} takes a release of its own, such "
            "as 0.3.36.": self.bindings and version.startswith("b"),
            f"version {version[1:]} is a release of the bindings, not of llama.cpp. For the "
            f"bindings, set server: {BINDINGS}.": _BINDINGS_RELEASE.fullmatch(version),
            f"serve: false is only for server: {BINDINGS}. Remove it, or change the server.": not (
                self.serve or self.bindings
            ),
            "path is only for server: llama-server. Remove one of the two.": (
                self.path and self.bindings
            ),
            "backend: rpc needs rpc, a list of HOST:PORT.": self.backend == "rpc" and not self.rpc,
            "rpc is only for backend: rpc. Remove one of the two.": (
                self.rpc and self.backend not in ("auto", "rpc")
            ),
            "cuda and toolkit are only for backend: cuda. Remove them, or change the backend.": (
                (self.cuda or self.toolkit == "full")
                and (self.rpc or self.backend not in ("auto", "cuda"))
            ),
        }
        return [problem for problem, broken in rules.items() if broken]

    def _route_problems(self) -> list[str]:
        routes, backend = ROUTES[self.server], "rpc" if self.rpc else self.backend
        route = "existing" if self.path and self.install == "auto" else self.install
        if route == "auto":
            return []
        if route not in routes:
            if route != self.install:
                return []
            return [f"{self.server} has no route {route}. Set install to {' or '.join(routes)}."]
        others = " or ".join(n for n in routes if backend in routes[n] and n != "existing")
        rules = {
            "install: existing needs path, the llama-server on the host. For one on PATH, as from "
            "a module, write path: llama-server.": route == "existing" and not self.path,
            "path is only for install: existing. Remove one of the two.": (
                self.path and route != "existing"
            ),
            "version cannot change an existing llama-server. Remove it.": self.path
            and self.version,
            f"{self.needs_source} is only for install: source. Remove one of the two.": (
                self.needs_source and route != "source"
            ),
            "cuda is only for install: source or wheel. Remove one of the two.": (
                self.cuda and route not in ("source", "wheel")
            ),
            f"install: {route} is built without {backend.upper()}. Use install: {others}.": (
                backend != "auto" and backend not in routes[route]
            ),
        }
        return [problem for problem, broken in rules.items() if broken]
