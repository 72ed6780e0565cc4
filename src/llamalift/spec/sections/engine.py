"""The `engine` section of a stack file."""

import re
from collections.abc import Iterator
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field, ValidationInfo, field_validator, model_validator

from llamalift.spec.fields import Arguments, Lower, Section, Text, as_list
from llamalift.spec.routes import BINDINGS, ROUTE_TABLE, Backend, RouteInfo, RouteName, routes_of

LATEST = "latest"
# llama.cpp's stable releases are newer than these numbers, so they can only mean the bindings.
_BINDINGS_RELEASE = re.compile(r"v0\.[123]\.[1-9]\d*")


class EngineSpec(Section):
    """Which server runs the models, and how it is installed."""

    server: Annotated[Literal["llama-server", "llama-cpp-python"], Lower] = Field(
        default="llama-server", description="llama.cpp's own server, or the Python bindings."
    )
    install: Annotated[Literal["auto", RouteName], Lower] = Field(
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
    cmake_args: Arguments = Field(
        default=(), description="For source. They override llamalift's own."
    )
    serve: bool = Field(
        default=True, description="For the bindings. false leaves only the virtual environment."
    )
    path: Text | None = Field(
        default=None,
        description="For existing: the llama-server, or llama. A bare name is looked for on PATH.",
    )
    rpc: Annotated[tuple[Text, ...], BeforeValidator(as_list)] = Field(
        default=(),
        description="For rpc: each ggml-rpc-server, with one device, as HOST:PORT seen from the "
        "host.",
    )

    @property
    def bindings(self) -> bool:
        """Whether the server is llama-cpp-python."""
        return self.server == BINDINGS

    @property
    def needs_source(self) -> str | None:
        """The key that only a build can honour."""
        if self.cmake_args:
            return "cmake_args"
        return "toolkit: full" if self.toolkit == "full" else None

    @model_validator(mode="before")
    @classmethod
    def _default_to_the_routes_server(cls, data: Any) -> Any:
        if not isinstance(data, dict):
            return data
        route = ROUTE_TABLE.get(str(data.get("install")).strip().lower())
        if route and route.servers == (BINDINGS,):
            return {"server": BINDINGS, **data}
        return data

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

    def _server_problems(self) -> Iterator[str]:
        version = self.version or ""
        if self.bindings and version.startswith("b"):
            yield (
                f"version {version} is a llama.cpp build. {BINDINGS} takes a release of its own, "
                "such as 0.3.36."
            )
        if _BINDINGS_RELEASE.fullmatch(version):
            yield (
                f"version {version[1:]} is a release of the bindings, not of llama.cpp. For the "
                f"bindings, set server: {BINDINGS}."
            )
        if not (self.serve or self.bindings):
            yield f"serve: false is only for server: {BINDINGS}. Remove it, or change the server."
        if self.path and self.bindings:
            yield "path is only for server: llama-server. Remove one of the two."
        if self.backend == "rpc" and not self.rpc:
            yield "backend: rpc needs rpc, a list of HOST:PORT."
        if self.rpc and self.backend not in ("auto", "rpc"):
            yield "rpc is only for backend: rpc. Remove one of the two."
        sets_cuda = self.cuda or self.toolkit == "full"
        if sets_cuda and (self.rpc or self.backend not in ("auto", "cuda")):
            yield "cuda and toolkit are only for backend: cuda. Remove them, or change the backend."

    def _route_problems(self) -> Iterator[str]:
        routes = routes_of(self.server)
        if self.install == "auto":
            if self.path:
                for route in routes:
                    if route.takes_path:
                        yield from self._problems_with(route)
        elif (route := ROUTE_TABLE[self.install]) in routes:
            yield from self._problems_with(route)
        else:
            names = " or ".join(each.name for each in routes)
            yield f"{self.server} has no route {route.name}. Set install to {names}."

    def _problems_with(self, route: RouteInfo) -> Iterator[str]:
        if route.takes_path and not self.path:
            yield (
                f"install: {route.name} needs path, the llama-server on the host. For one on PATH, "
                "as from a module, write path: llama-server."
            )
        if self.path and not route.takes_path:
            yield "path is only for install: existing. Remove one of the two."
        if self.path and self.version:
            yield "version cannot change an existing llama-server. Remove it."
        if self.needs_source and not route.compiles:
            yield f"{self.needs_source} is only for install: source. Remove one of the two."
        if self.cuda and not route.takes_cuda:
            yield "cuda is only for install: source or wheel. Remove one of the two."
        backend = "rpc" if self.rpc else self.backend
        if backend != "auto" and backend not in route.backends:
            others = " or ".join(
                each.name
                for each in routes_of(self.server)
                if backend in each.backends and not each.takes_path
            )
            yield (
                f"install: {route.name} is built without {backend.upper()}. Use install: {others}."
            )
