"""conda-forge's llama-server."""

from dataclasses import replace

from llamalift.errors import LlamaliftError
from llamalift.files import fingerprint
from llamalift.plan.backend import choose_backend
from llamalift.plan.cuda import Unsuitable, driver_cuda
from llamalift.plan.plan import Plan
from llamalift.plan.routes.source import conda_spec
from llamalift.plan.routes.versions import build_in
from llamalift.plan.support import why_cannot_serve
from llamalift.provision.context import Outcome, StepContext
from llamalift.provision.engine.chosen import engine_settings, require_engine
from llamalift.provision.engine.conda_packages import find_conda_build, install_conda_packages
from llamalift.provision.local_cache import place_engine
from llamalift.provision.routes.protocol import NotPublished, Route
from llamalift.spec.routes import Backend, route_info
from llamalift.spec.stack import Spec
from llamalift.values.clouds import ubuntu_image_facts
from llamalift.values.facts import Facts
from llamalift.values.progress import Progress, Report


class CondaRoute(Route):
    """Packages that are solved on this computer, and linked on the host without root."""

    def check_host(self, plan: Plan, facts: Facts, backend: Backend) -> list[str]:
        """Raise unless the host can run the channel's CUDA build, if it needs that."""
        if backend != "cuda":
            return []
        if facts.arch != "x86_64":
            raise Unsuitable(f"it has no CUDA build for {facts.arch}")
        if driver_cuda(facts.driver) < (12, 0):
            raise Unsuitable("its CUDA 12 build needs driver 525 or newer")
        # Its CUDA is 12.9, and it has PTX alone for some cards, which no older driver compiles.
        if plan.engine.install == "auto" and driver_cuda(facts.driver) < (12, 9):
            raise Unsuitable("its CUDA 12.9 is newer than the driver's")
        return []

    def require_published(self, plan: Plan, facts: Facts, version: str | None) -> str:
        """Solve for that version, or else for the newest, which must be able to load the models."""
        backend = choose_backend(plan, facts)
        try:
            found = find_conda_build(version, backend, facts, plan.mirrors.conda)
        except LlamaliftError as error:
            raise NotPublished(f"conda-forge has no such build ({error})") from None
        if reason := why_cannot_serve(plan, build_in(found), backend):
            raise NotPublished(f"conda-forge's newest build is too old: {reason.rstrip('.')}")
        return found

    def find_latest(self, spec: Spec, backend: Backend) -> str:
        """Return the newest build for Linux, since each version is built for Macs with it."""
        flavour: Backend = "cuda" if backend == "cuda" else "cpu"
        return find_conda_build(None, flavour, ubuntu_image_facts(), spec.mirrors.conda)

    def install(self, context: StepContext, report: Report) -> Outcome:
        """Install the named or locked build, or else the newest that suits the host."""
        version = context.wanted_version() or _find_newest(context, report)
        spec = conda_spec(context.pin_version(version), context.backend)
        folder = place_engine(
            context,
            f"engines/{fingerprint(spec, 12)}",
            f"conda-forge's llama.cpp {version} for {context.backend}",
            _locked_packages(context, version),
        )
        outcome = install_conda_packages(context, "engine", folder, [spec], report)
        require_engine(context, engine_settings(context, "program", f"{folder}/bin/llama-server"))
        build = outcome.observed["conda"]["llama.cpp"].rpartition(" ")[0]
        return replace(outcome, text=f"conda-forge's llama.cpp {build} {outcome.text}")


def _locked_packages(context: StepContext, version: str) -> dict[str, str] | None:
    """Return the lock's packages, unless they are those of another version or backend."""
    locked = context.locked
    is_same_build = locked.conda.get("llama.cpp", "").startswith(f"{version.removeprefix('b')} ")
    return locked.conda if is_same_build and locked.backend == context.backend else None


def _find_newest(context: StepContext, report: Report) -> str:
    report(Progress("looking for conda-forge's newest build"))
    version = find_conda_build(None, context.backend, context.facts, context.plan.mirrors.conda)
    if reason := why_cannot_serve(context.plan, build_in(version), context.backend):
        raise LlamaliftError(f"conda-forge's newest build for this host is too old. {reason}")
    return version


ROUTE = CondaRoute(route_info("conda"))
