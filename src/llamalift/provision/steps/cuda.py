"""Steps that use NVIDIA's apt repository: its keyring, and CUDA."""

from llamalift.errors import LlamaliftError
from llamalift.onhost.install.debian.cuda import install as install_toolkit
from llamalift.onhost.install.debian.cuda import list_toolkits
from llamalift.onhost.install.debian.nvidia_repository import add_repository
from llamalift.onhost.system import operations
from llamalift.onhost.system.facts import find_missing_programs
from llamalift.plan import cuda
from llamalift.plan.routes.docker import uses_nvidia
from llamalift.provision.context import OTHER_PACKAGES, Outcome, StepContext
from llamalift.provision.engine.toolkits import cuda_choices, cuda_kind, cuda_on_host
from llamalift.provision.routes import load_route
from llamalift.values.progress import Report

# By the state in which the host's list of repositories was found.
_KEYRING_TEXTS = {
    "listed": "apt lists NVIDIA's repository already",
    "absent": "added NVIDIA's repository",
    "retired": "replaced apt's entry for NVIDIA's repository, whose key was missing or retired",
}
_PARTS = {"runtime": "'s runtime and cuBLAS", "full": "'s full toolkit"}


def needs_cuda(context: StepContext) -> bool:
    """Return whether the engine computes with CUDA."""
    return context.backend == "cuda"


def needs_keyring(context: StepContext) -> bool:
    """Return whether a later step may install from NVIDIA's repository."""
    if _uses_docker(context):
        return uses_nvidia(context.facts, context.backend)
    return needs_cuda(context)


def add_keyring(context: StepContext, report: Report) -> Outcome:
    """Add NVIDIA's apt repository, from its keyring package with a pinned checksum."""
    agent = context.agent
    plan = context.plan
    if _uses_docker(context):
        if not agent.call(find_missing_programs, programs=["nvidia-ctk"]):
            return Outcome(changed=False, text="not needed, NVIDIA's Container Toolkit is there")
    elif not _worth_installing(context):
        return Outcome(changed=False, text=f"not needed, CUDA {cuda_on_host(context)} is there")
    repository = cuda.repository(context.facts, plan.mirrors)
    found = agent.start(add_repository, name="apt-keyring", report=report)(
        keyring={
            "url": f"{repository}/{cuda.KEYRING}",
            "path": cuda.KEYRING,
            "size": None,
            "sha256": cuda.keyring_sha256(context.facts, plan.mirrors),
        },
        repository=repository,
        lock_timeout=plan.timeouts.apt_lock,
        stall=plan.timeouts.stall,
    )
    return Outcome(changed=found != "listed", text=_KEYRING_TEXTS[found])


def install_cuda(context: StepContext, report: Report) -> Outcome:
    """Install the CUDA that suits the driver: the runtime for a wheel, the compiler for a build."""
    locked = context.locked
    kind = cuda_kind(context)
    if locked.cuda not in (None, *cuda_choices(context)):
        context.allow_departure(f"another CUDA than the locked {locked.cuda}")
    is_new = _install_best(context, kind, report)
    version = cuda_on_host(context)
    if version is None:
        raise LlamaliftError(
            "apt ended well, yet /usr/local holds no whole CUDA.", remedy="Reinstall its packages."
        )

    departures = []
    if locked.cuda not in (None, version):
        context.allow_departure(f"CUDA {version} in place of the locked {locked.cuda}")
        departures.append(f"in place of the locked {locked.cuda}, which does not suit this host")
    packages = context.agent.call(list_toolkits, kind=kind, versions=True).get(version, {})
    if any(locked.packages.get(name, release) != release for name, release in packages.items()):
        departures.append(f"with {context.allow_departure(OTHER_PACKAGES)}")
    if kind == "runtime" and context.route.compiles and version == locked.cuda:
        # A restored build was made with the rest of the locked toolkit.
        packages = {**locked.packages, **packages}
    return Outcome(
        changed=is_new or bool(departures),
        text=", ".join([_describe(version, kind, is_new=is_new), *departures]),
        observed={"cuda": version, "packages": packages},
    )


def _install_best(context: StepContext, kind: str, report: Report) -> bool:
    """Ask apt for a version that is worth it, and return whether the host has a new one then."""
    # Packages that an operation is still unpacking do not count.
    busy = "apt-cuda" in context.agent.call(operations.list_running)
    wanted = _worth_installing(context)
    if busy and not wanted:
        wanted = cuda_choices(context)
    if not wanted:
        return False
    before = None if busy else cuda_on_host(context)
    installed = context.agent.start(install_toolkit, name="apt-cuda", report=report)(
        kind=kind,
        choices={version: cuda.packages(version, kind) for version in wanted},
        locked=context.locked.packages,
        optional=before is not None,
        lock_timeout=context.plan.timeouts.apt_lock,
    )
    if not installed["exact"]:
        context.allow_departure(OTHER_PACKAGES)
    return cuda_on_host(context) != before


def _describe(version: str, kind: str, *, is_new: bool) -> str:
    what = f"CUDA {version}{_PARTS.get(kind, '')}"
    if is_new:
        return f"{what} installed"
    return f"{what} are there" if kind == "runtime" else f"{what} is there"


def _uses_docker(context: StepContext) -> bool:
    """Return whether the route needs NVIDIA's Container Toolkit in place of CUDA."""
    return "docker" in load_route(context.route.name).steps


def _worth_installing(context: StepContext) -> list[str]:
    """Return the versions to ask apt for, best first."""
    choices = cuda_choices(context)
    present = cuda_on_host(context)
    if present is None:
        return choices
    # A container's image was chosen for the toolkit that it has.
    if context.plan.container:
        return []
    if not (context.facts.can_install and cuda.keyring_sha256(context.facts, context.plan.mirrors)):
        return []
    better = choices[: choices.index(present)]
    if context.route.compiles:
        # Any toolkit that suits builds the same engine, but a rebuild is to be exact.
        return [version for version in better if version == context.locked.cuda]
    # A newer wheel is worth its runtime, since it is less than half the download.
    return better
