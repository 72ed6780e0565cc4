"""Which route installs the engine on a host, and why."""

from collections.abc import Mapping
from dataclasses import dataclass

from llamalift.errors import BadInput, LlamaliftError
from llamalift.plan import cuda
from llamalift.plan.plan import Plan
from llamalift.plan.routes import bindings, docker, prebuilt
from llamalift.plan.routes.source import BUILD_TOOLS
from llamalift.plan.routes.toolkits import cuda_versions, toolkit_kind
from llamalift.plan.routes.versions import PINNED_IMAGE, PINNED_PROGRAM, build_in, route_version
from llamalift.plan.support import cannot_serve
from llamalift.spec.sections.engine import ROUTES, Backend, EngineSpec, Route
from llamalift.values.builds import PUBLISHED
from llamalift.values.facts import Facts

_MERITS = {
    "prebuilt": "llama.cpp's own program suits the host and needs only the driver",
    "docker": "the official image suits the host and needs no compile",
    "wheel": "a prebuilt wheel suits the host and needs no compile",
    "conda": "conda-forge's build suits the host, and needs neither root nor a compile",
    "source": "it compiles for this very host",
}


@dataclass(frozen=True)
class Choice:
    route: Route
    why: str


def possible_routes(engine: EngineSpec) -> list[Route]:
    """What the stack file leaves open."""
    if engine.install != "auto":
        return [engine.install]
    if engine.path:
        return ["existing"]
    # No published image or wheel has RPC.
    if engine.needs_source or engine.rpc:
        return ["source"]
    routes = [route for route in ROUTES[engine.server] if route != "existing"]
    return [route for route in routes if route in ("wheel", "source") or not engine.cuda]


def likely_backend(plan: Plan) -> Backend:
    """Return the backend as far as the stack tells it, before there is a host to look at."""
    if plan.engine.rpc:
        return "rpc"
    if plan.engine.backend != "auto":
        return plan.engine.backend
    return "cuda" if plan.machine.rented else "cpu"


def choose_route(
    plan: Plan,
    facts: Facts,
    backend: Backend,
    locked: str | None = None,
    failed: Mapping[Route, str] | None = None,
) -> Choice:
    """Return the route for this host. `failed` holds those that were tried, with the reasons."""
    engine, candidates, failed = plan.engine, _quickest_first(plan, facts, backend), failed or {}
    obstacles = {r: failed.get(r) or _obstacle(r, plan, facts, backend) for r in candidates}
    open_routes = [route for route in candidates if not obstacles[route]]
    if not open_routes:
        raise _refusal(plan, facts, backend, obstacles)
    if engine.install != "auto":
        return Choice(engine.install, "the stack names it")
    if len(candidates) == 1:
        key = "path" if engine.path else engine.needs_source or ("rpc" if engine.rpc else "cuda")
        return Choice(open_routes[0], f"the stack sets {key}")
    if kept := next((route for route in open_routes if route == locked), None):
        return Choice(kept, "the lock file names it")
    best = open_routes[0]
    passed_over = [
        f"not {route}: {obstacles[route]}"
        for route in candidates[: candidates.index(best)]
        if route != "prebuilt" or backend == "cuda"
    ]
    return Choice(best, "; ".join([_MERITS[best], *passed_over]))


def require_new_enough(plan: Plan) -> None:
    """Refuse a model that no route's llama.cpp can load, whatever the host."""
    backend = likely_backend(plan)
    routes = [r for r in possible_routes(plan.engine) if backend in ROUTES[plan.engine.server][r]]
    reasons = [_too_old(plan, route, backend) for route in routes]
    if reasons and all(reasons):
        raise BadInput(str(reasons[-1]))


def needed_programs(engine: EngineSpec, route: Route, in_job: bool = False) -> dict[str, str]:
    """Each program that the route needs on the host, and the package that holds it."""
    if in_job:
        # git runs on the login node.
        return {"c++": "a C++ compiler", "cmake": "CMake"} if route == "source" else {}
    return {
        **(BUILD_TOOLS if route == "source" else {}),
        **({"venv": "python3-venv"} if engine.bindings else {}),
        **({"docker": "docker.io"} if route == "docker" else {}),
    }


def as_unit(plan: Plan, facts: Facts) -> bool:
    """Whether systemd runs the server, and so root runs Docker."""
    return facts.systemd and facts.root and plan.machine.cloud != "local"


def _too_old(plan: Plan, route: Route, backend: Backend) -> str | None:
    return cannot_serve(plan, build_in(route_version(plan, route)), backend)


def _quickest_first(plan: Plan, facts: Facts, backend: Backend) -> list[Route]:
    # conda's CPU and Metal builds are some tens of MB. Its CUDA build is about as large as the
    # image, so it comes first only where Docker would have to be installed.
    docker_first = backend not in ("cpu", "metal") and facts.docker != "absent"
    order = ["docker", "conda"] if docker_first else ["conda", "docker"]
    routes = [r for r in possible_routes(plan.engine) if not (facts.in_job and r == "docker")]
    return sorted(routes, key=["prebuilt", *order, "wheel", "source", "existing"].index)


def _refusal(
    plan: Plan, facts: Facts, backend: Backend, obstacles: dict[Route, str | None]
) -> LlamaliftError:
    reasons = " ".join(f"install: {route} cannot work: {why}." for route, why in obstacles.items())
    # As if the stack named only its server, and so each route took its default version.
    bare = EngineSpec(server=plan.engine.server)
    unnamed = plan.model_copy(update={"engine": bare, "release": None})
    works = [
        route
        for route in _quickest_first(unnamed, facts, backend)
        if route not in obstacles and not _obstacle(route, unnamed, facts, backend)
    ]
    remedy = f"Use install: {works[0]}." if works else "Mend one of these, or use another machine."
    return LlamaliftError(f"{reasons} {remedy}")


def _obstacle(route: Route, plan: Plan, facts: Facts, backend: Backend) -> str | None:
    engine = plan.engine
    if backend not in ROUTES[engine.server][route]:
        return f"it has no {backend} build"
    if too_old := _too_old(plan, route, backend):
        return too_old.rstrip(".")
    try:
        lacking = _CHECKS[route](plan, facts, backend)
    except cuda.Unsuitable as reason:
        return str(reason)
    programs = needed_programs(engine, route, facts.in_job)
    lacking += [package for name, package in programs.items() if name not in facts.programs]
    if not lacking or facts.can_install:
        return None
    if facts.in_job:
        return f"the job lacks {', '.join(lacking)}, which machine.slurm.modules can load"
    if facts.mac:
        return f"the Mac lacks {', '.join(lacking)}; Xcode's tools and Homebrew have the like"
    lack = "sudo asks for a password" if facts.apt else "it has no apt"
    return f"the host lacks {', '.join(lacking)}, which we cannot install since {lack}"


# Each raises when the route cannot serve the host, and else lists what apt would have to add.


def _prebuilt(plan: Plan, facts: Facts, backend: Backend) -> list[str]:
    prebuilt.program_path(PINNED_PROGRAM, facts)
    return []


def _docker(plan: Plan, facts: Facts, backend: Backend) -> list[str]:
    docker.image_tag(PINNED_IMAGE, facts, backend)
    version = plan.engine.version
    # The other routes find out in a moment, and this one only after Docker is installed.
    if plan.engine.install == "auto" and version and version not in PUBLISHED["docker"]:
        raise cuda.Unsuitable(f"not every build has an image, and we know of none for {version}")
    if facts.docker != "open" and not as_unit(plan, facts):
        if facts.docker == "absent" and not facts.can_install:
            return []
        raise cuda.Unsuitable(
            f"Docker does not answer the user {facts.user}; start it, and join the group docker"
        )
    needs_toolkit = docker.uses_nvidia(facts, backend) and "nvidia-ctk" not in facts.programs
    return ["NVIDIA's Container Toolkit"] * needs_toolkit


def _conda(plan: Plan, facts: Facts, backend: Backend) -> list[str]:
    if backend == "cuda":
        if facts.arch != "x86_64":
            raise cuda.Unsuitable(f"it has no CUDA build for {facts.arch}")
        if cuda.driver_cuda(facts.driver) < (12, 0):
            raise cuda.Unsuitable("its CUDA 12 build needs driver 525 or newer")
        # Its CUDA is 12.9, and it has PTX alone for some cards, which no older driver compiles.
        if plan.engine.install == "auto" and cuda.driver_cuda(facts.driver) < (12, 9):
            raise cuda.Unsuitable("its CUDA 12.9 is newer than the driver's")
    return []


def _source(plan: Plan, facts: Facts, backend: Backend) -> list[str]:
    if backend == "rocm":
        return [] if facts.rocm else ["ROCm's compiler and hipBLAS"]
    if backend != "cuda":
        return []
    suitable = cuda_versions(plan, facts, "source")
    if set(suitable) & set(facts.toolkits.get(toolkit_kind(plan), ())):
        return []
    return _from_nvidia(plan, facts, "the CUDA toolkit")


def _wheel(plan: Plan, facts: Facts, backend: Backend) -> list[str]:
    if backend != "cuda":
        return []
    versions = cuda_versions(plan, facts, "wheel")
    if bindings.first_runnable(versions, facts.toolkits.get("runtime", ())):
        return []
    return _from_nvidia(plan, facts, "the CUDA runtime and cuBLAS")


def _from_nvidia(plan: Plan, facts: Facts, what: str) -> list[str]:
    if facts.apt and not cuda.keyring_sha256(facts, plan.mirrors):
        raise cuda.Unsuitable(
            f"the host lacks {what}, which we install only on Ubuntu 22.04, Ubuntu 24.04 and "
            f"Debian 12, and it is {facts.system} {facts.system_version} on {facts.arch}; for "
            "another system, set mirrors.nvidia_keyring_sha256"
        )
    return [what]


def _existing(plan: Plan, facts: Facts, backend: Backend) -> list[str]:
    return []


_CHECKS = {
    "prebuilt": _prebuilt,
    "docker": _docker,
    "conda": _conda,
    "source": _source,
    "wheel": _wheel,
    "existing": _existing,
}
