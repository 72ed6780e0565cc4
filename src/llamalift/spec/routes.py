"""The table of routes: the ways in which an engine gets onto a host.

Other code asks a row, and never a route's name. A new route is its name and its row here, and the
file in `provision/routes/` that has its name.
"""

from dataclasses import dataclass
from typing import Literal, get_args

RouteName = Literal["prebuilt", "docker", "wheel", "conda", "source", "existing"]
Backend = Literal["cuda", "rocm", "vulkan", "metal", "cpu", "rpc"]

LLAMA_SERVER = "llama-server"
BINDINGS = "llama-cpp-python"
IMAGE_ROUTE: RouteName = "docker"
"""The route of llama.cpp's own image. A rented container starts from it, and needs no Docker."""


@dataclass(frozen=True, kw_only=True)
class RouteInfo:
    """What is known of a route without a host or a network."""

    name: RouteName
    servers: tuple[str, ...] = (LLAMA_SERVER,)
    backends: tuple[Backend, ...] = get_args(Backend)
    merit: str = ""
    """Why `auto` takes it."""
    compiles: bool = False
    """It builds the engine on the host, and so honours `cmake_args` and `toolkit`."""
    takes_cuda: bool = False
    """It honours `engine.cuda`."""
    takes_path: bool = False
    """It installs nothing, and uses the program at `engine.path`."""
    has_quantizer: bool = False
    """Its llama-server comes with llama-quantize."""
    why_not_in_job: str | None = None
    """Why a Slurm job cannot use it."""
    skips_builds: bool = False
    """It lacks many builds, and a host finds that out late. `auto` asks it only for known ones."""
    outside_volume: bool = False
    """What it installs lies where `machine.volume` cannot keep it."""
    may_lag: bool = False
    """Its newest build may be far behind llama.cpp's."""
    unpinned_build: str | None = None
    """Which build it gives, for a route with no default version."""
    why_flags_unknown: str | None = None
    """Why that build's flags cannot be checked before there is a host."""
    cuda_image: Literal["base", "runtime", "devel"] | None = "base"
    """Which of NVIDIA's images a rented container starts from. None for `IMAGE_ROUTE`."""
    install_seconds: int
    """An assumption, on the slow side of what is usual."""
    cuda_download_bytes: int | None = None
    """What it downloads for CUDA, by its makers' figures."""


# The quickest comes first.
_ROWS = (
    RouteInfo(
        name="prebuilt",
        backends=("cuda",),
        merit="llama.cpp's own program suits the host and needs only the driver",
        has_quantizer=True,
        install_seconds=30,
        cuda_download_bytes=350_000_000,
    ),
    RouteInfo(
        name="docker",
        backends=("cuda", "rocm", "vulkan", "cpu", "rpc"),
        merit="the official image suits the host and needs no compile",
        why_not_in_job="a job has no Docker",
        skips_builds=True,
        outside_volume=True,
        cuda_image=None,
        install_seconds=180,
        cuda_download_bytes=2_600_000_000,
    ),
    RouteInfo(
        name="conda",
        backends=("cuda", "metal", "cpu"),
        merit="conda-forge's build suits the host, and needs neither root nor a compile",
        has_quantizer=True,
        may_lag=True,
        unpinned_build="conda-forge's newest that suits the host",
        why_flags_unknown="llamalift does not know which build conda-forge will give",
        install_seconds=60,
    ),
    RouteInfo(
        name="wheel",
        servers=(BINDINGS,),
        backends=("cuda", "metal", "cpu", "rpc"),
        merit="a prebuilt wheel suits the host and needs no compile",
        takes_cuda=True,
        cuda_image="runtime",
        install_seconds=120,
        cuda_download_bytes=1_300_000_000,
    ),
    RouteInfo(
        name="source",
        servers=(LLAMA_SERVER, BINDINGS),
        merit="it compiles for this very host",
        compiles=True,
        has_quantizer=True,
        takes_cuda=True,
        cuda_image="devel",
        install_seconds=900,
        cuda_download_bytes=1_000_000_000,
    ),
    RouteInfo(
        name="existing",
        takes_path=True,
        unpinned_build="that of the host's own program",
        why_flags_unknown="llamalift does not know the flags of the host's own program",
        install_seconds=0,
    ),
)
ROUTE_TABLE: dict[str, RouteInfo] = {row.name: row for row in _ROWS}


def route_info(name: str) -> RouteInfo:
    """Return the row of a route."""
    return ROUTE_TABLE[name]


def routes_of(server: str) -> list[RouteInfo]:
    """Return the routes that can install a server, the quickest first."""
    return [row for row in _ROWS if server in row.servers]
