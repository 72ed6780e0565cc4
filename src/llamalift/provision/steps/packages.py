"""Steps that use apt: the build tools, NVIDIA's keyring, and CUDA."""

from collections.abc import Container

from llamalift.errors import LlamaliftError
from llamalift.plan import cuda as plan
from llamalift.plan.engine import BUILD_TOOLS
from llamalift.provision.setup import Setup
from llamalift.values.progress import Report


def tools(setup: Setup, report: Report) -> str:
    """Install the compiler, CMake, Ninja and git."""
    agent = setup.agent
    missing = agent.call("missing_programs", programs=list(BUILD_TOOLS))
    if not missing and "apt-tools" not in agent.call("busy"):
        return "the build tools are there"
    packages = [BUILD_TOOLS[program] for program in missing or BUILD_TOOLS]
    _require_apt(setup, ", ".join(packages))
    timeout = setup.plan.timeouts.apt_lock
    agent.job("apt-tools", "apt", report, packages=packages, lock_timeout=timeout)
    if missing := agent.call("missing_programs", programs=list(BUILD_TOOLS)):
        raise LlamaliftError(f"apt ended well, yet the host has no {missing[0]}. Reinstall it.")
    return f"installed {', '.join(packages)}"


def keyring(setup: Setup, report: Report) -> str:
    """Add NVIDIA's apt repository, from its keyring package with a pinned checksum."""
    if setup.backend != "cuda":
        return f"not needed for backend {setup.backend}"
    if found := installed_toolkit(setup):
        return f"not needed, CUDA {found} is there"
    agent, mirrors, timeouts = setup.agent, setup.plan.mirrors, setup.plan.timeouts
    repository = plan.repository(setup.facts, mirrors)
    if agent.call("cuda_listed", repository=repository) and "apt-keyring" not in agent.call("busy"):
        return "apt lists NVIDIA's repository already"
    package = {
        "url": f"{repository}/{plan.KEYRING}",
        "path": plan.KEYRING,
        "size": None,
        "sha256": plan.keyring_sha256(setup.facts, mirrors),
    }
    _require_apt(setup, "the CUDA toolkit")
    agent.job("keyring-download", "download", report, files=[package], stall=timeouts.stall)
    agent.job(
        "apt-keyring",
        "keyring",
        report,
        package=plan.KEYRING,
        repository=repository,
        lock_timeout=timeouts.apt_lock,
    )
    return "added NVIDIA's repository"


def cuda(setup: Setup, report: Report) -> str:
    """Install the CUDA compiler and libraries that suit the driver."""
    if setup.backend != "cuda":
        return f"not needed for backend {setup.backend}"
    locked, outcome = setup.observed, "is there"
    # Toolkits that a job is still unpacking do not count.
    toolkits = {} if "apt-cuda" in setup.agent.call("busy") else setup.agent.call("toolkits")
    if not _best(setup, toolkits):
        _require_apt(setup, "the CUDA toolkit")
        installed = setup.agent.job(
            "apt-cuda",
            "cuda",
            report,
            choices={version: plan.packages(version) for version in _suitable(setup)},
            locked=locked.packages,
            lock_timeout=setup.plan.timeouts.apt_lock,
        )
        outcome = "installed" if installed["exact"] else "installed; apt lacks the locked packages"
        toolkits = setup.agent.call("toolkits")
    version = _best(setup, toolkits)
    if version is None:
        raise LlamaliftError(
            "apt ended well, yet /usr/local holds no whole CUDA toolkit. Reinstall its packages."
        )
    setup.observed = locked.model_copy(update={"cuda": version, "packages": toolkits[version]})
    if locked.cuda not in (None, version):
        outcome += f", in place of the locked {locked.cuda}"
    return f"CUDA {version} {outcome}"


def installed_toolkit(setup: Setup) -> str | None:
    """The best toolkit on the host that suits its driver."""
    return _best(setup, setup.agent.call("toolkits"))


def _best(setup: Setup, toolkits: Container[str]) -> str | None:
    return next((version for version in _suitable(setup) if version in toolkits), None)


def _suitable(setup: Setup) -> list[str]:
    return plan.suitable_toolkits(setup.facts.driver, setup.observed.cuda)


def _require_apt(setup: Setup, what: str) -> None:
    if not (setup.facts.apt and setup.facts.root):
        lack = "sudo asks for a password" if setup.facts.apt else "it has no apt"
        raise LlamaliftError(
            f"The host lacks {what}, which we cannot install since {lack}. Install that yourself, "
            "or use install: conda, which needs no root."
        )
