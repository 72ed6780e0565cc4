"""Steps that use NVIDIA's apt repository: its keyring, and CUDA."""

from llamalift.errors import LlamaliftError
from llamalift.plan import cuda as plan
from llamalift.plan.routes.docker import uses_nvidia
from llamalift.provision.context import StepContext
from llamalift.provision.routes.common import cuda_choices, cuda_kind, cuda_on_host
from llamalift.values.progress import Report

_OTHERS = "other packages than the locked ones"
_OUTCOMES = {
    "listed": "apt lists NVIDIA's repository already",
    "absent": "added NVIDIA's repository",
    "retired": "replaced apt's entry for NVIDIA's repository, whose key was missing or retired",
}


def needs_cuda(setup: StepContext) -> bool:
    return setup.backend == "cuda" and setup.route in ("source", "wheel")


def needs_keyring(setup: StepContext) -> bool:
    return needs_cuda(setup) or (
        setup.route == "docker" and uses_nvidia(setup.facts, setup.backend)
    )


def keyring(setup: StepContext, report: Report) -> str:
    """Add NVIDIA's apt repository, from its keyring package with a pinned checksum."""
    agent, mirrors, timeouts = setup.agent, setup.plan.mirrors, setup.plan.timeouts
    if setup.route == "docker":
        if not agent.call("missing_programs", programs=["nvidia-ctk"]):
            return "not needed, NVIDIA's Container Toolkit is there"
    elif not _worth_installing(setup):
        return f"not needed, CUDA {cuda_on_host(setup)} is there"
    repository = plan.repository(setup.facts, mirrors)
    package = {
        "url": f"{repository}/{plan.KEYRING}",
        "path": plan.KEYRING,
        "size": None,
        "sha256": plan.keyring_sha256(setup.facts, mirrors),
    }
    found = agent.job(
        "apt-keyring",
        "keyring",
        report,
        keyring=package,
        repository=repository,
        lock_timeout=timeouts.apt_lock,
        stall=timeouts.stall,
    )
    return _OUTCOMES[found]


def cuda(setup: StepContext, report: Report) -> str:
    """Install the CUDA that suits the driver: the runtime for a wheel, the compiler for a build."""
    agent, locked, kind, outcome = setup.agent, setup.locked, cuda_kind(setup), "is there"
    if locked.cuda not in (None, *cuda_choices(setup)):
        setup.departs(f"another CUDA than the locked {locked.cuda}")
    # Packages that a job is still unpacking do not count.
    busy = "apt-cuda" in agent.call("busy")
    if wanted := _worth_installing(setup) or (cuda_choices(setup) if busy else []):
        before = None if busy else cuda_on_host(setup)
        installed = agent.job(
            "apt-cuda",
            "cuda",
            report,
            kind=kind,
            choices={version: plan.packages(version, kind) for version in wanted},
            locked=locked.packages,
            optional=bool(before),
            lock_timeout=setup.plan.timeouts.apt_lock,
        )
        outcome = "installed" if cuda_on_host(setup) != before else outcome
        if not installed["exact"]:
            setup.departs(_OTHERS)
    version = cuda_on_host(setup)
    if version is None:
        raise LlamaliftError(
            "apt ended well, yet /usr/local holds no whole CUDA. Reinstall its packages."
        )
    if locked.cuda not in (None, version):
        setup.departs(f"CUDA {version} in place of the locked {locked.cuda}")
        outcome += f", in place of the locked {locked.cuda}, which does not suit this host"
    packages = agent.call("toolkits", kind=kind, versions=True).get(version, {})
    if any(locked.packages.get(name, release) != release for name, release in packages.items()):
        outcome += f", with {setup.departs(_OTHERS)}"
    # A restored build was made with the rest of the locked toolkit.
    kept = (
        locked.packages
        if kind == "runtime" and setup.route == "source" and version == locked.cuda
        else {}
    )
    setup.observed |= {"cuda": version, "packages": {**kept, **packages}}
    what = {"runtime": "'s runtime and cuBLAS", "full": "'s full toolkit"}.get(kind, "")
    return f"CUDA {version}{what} {outcome}".replace("cuBLAS is", "cuBLAS are")


def _worth_installing(setup: StepContext) -> list[str]:
    """The versions to ask apt for, best first."""
    choices, present = cuda_choices(setup), cuda_on_host(setup)
    if present is None:
        return choices
    if not (setup.facts.can_install and plan.keyring_sha256(setup.facts, setup.plan.mirrors)):
        return []
    better = choices[: choices.index(present)]
    # Any toolkit that suits builds the same engine, but a rebuild is to be exact. A newer wheel is
    # worth its runtime, since it is less than half the download.
    return better if setup.route == "wheel" else [v for v in better if v == setup.locked.cuda]
