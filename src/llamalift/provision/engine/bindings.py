"""llama-cpp-python in a virtual environment, from a wheel or compiled on the host."""

import re
from typing import NamedTuple

from llamalift.errors import LlamaliftError
from llamalift.files import fingerprint
from llamalift.models.sources import web
from llamalift.onhost.install import bindings
from llamalift.onhost.install.engine import read_notes
from llamalift.onhost.install.pip import require_unchanged
from llamalift.onhost.install.wheels import fetch_wheel
from llamalift.onhost.system.facts import find_missing_programs
from llamalift.plan.routes.source import compilers
from llamalift.provision.context import OTHER_PACKAGES, Outcome, StepContext
from llamalift.provision.engine.chosen import engine_settings, require_engine, require_notes
from llamalift.provision.engine.toolkits import current_build
from llamalift.provision.local_cache import place_engine
from llamalift.spec.routes import Backend
from llamalift.spec.stack import Mirrors
from llamalift.values.catalog.builds import release_numbers
from llamalift.values.progress import Report


class BindingsVenv(NamedTuple):
    """A virtual environment that holds the bindings."""

    engine_folder: str
    files: dict[str, str]
    """What it was made from, each file with its SHA-256."""
    is_new: bool


def wheel_releases(index: str) -> list[str]:
    """Return the releases of llama-cpp-python that one of its indexes lists."""
    with web.get(f"{index}/llama-cpp-python/", {}) as response:
        page = web.read_answer(response).decode(errors="replace")
    return re.findall(r"llama_cpp_python-(\d+\.\d+\.\d+)-", page)


def latest_bindings(mirrors: Mirrors, backend: Backend) -> str:
    """Return the newest release that has a wheel. Not every release gets one for CUDA."""
    index = f"{mirrors.wheels}/{'cu125' if backend == 'cuda' else 'cpu'}"
    if releases := wheel_releases(index):
        return max(releases, key=release_numbers)
    raise LlamaliftError(
        f"{index} lists no release.", remedy="Check mirrors.wheels, or name a version."
    )


def install_bindings(context: StepContext, index: str | None, report: Report) -> Outcome:
    """Install the wheel of an index, or with none compile one, and make it the engine."""
    venv = fill_venv(context, index, report)
    # The step pip may have made it a moment ago.
    is_new = venv.is_new or (index is not None and context.found.fetched_wheel == index)
    state = "installed" if is_new else "is there"
    departs = context.locked.python not in ({}, venv.files)
    if departs:
        state += f", with {context.allow_departure(OTHER_PACKAGES)}"
    python = f"{venv.engine_folder}/venv/bin/python"
    require_engine(context, engine_settings(context, "bindings", python))
    origin = f"from the {index} wheel" if index else f"built for {context.backend}"
    return Outcome(
        changed=is_new or departs,
        text=f"llama-cpp-python {context.pin_version()}, {origin}, {state}",
        observed={"python": venv.files},
    )


def fill_venv(context: StepContext, index: str | None, report: Report) -> BindingsVenv:
    """Put the bindings and what they need into a virtual environment, unless they are there."""
    agent = context.agent
    folder = wheel_folder(context, index) if index else current_build(context).folder
    if (files := agent.call(read_notes, folder=f"{folder}/venv")) is not None:
        return BindingsVenv(folder, files, is_new=False)
    if agent.call(find_missing_programs, programs=["venv"]):
        raise LlamaliftError("The host's Python has no venv.", remedy="Run the step tools first.")
    origin = download_wheel(context, index, report) if index else _compile(context, report)
    require_unchanged(origin, context.locked.python)
    agent.start(bindings.install, name="engine", report=report)(
        folder=folder,
        origin=origin,
        pypi=context.plan.mirrors.pypi,
        locked=context.locked.python,
    )
    return BindingsVenv(folder, require_notes(agent, f"{folder}/venv"), is_new=True)


def wheel_folder(context: StepContext, index: str) -> str:
    """Return the engine's folder for the wheel of an index."""
    version = context.pin_version()
    locked = context.locked.python
    is_locked = any(name.startswith(f"{index}/llama_cpp_python-{version}-") for name in locked)
    return place_engine(
        context,
        f"engines/{fingerprint([version, index, context.facts.python])}",
        f"llama-cpp-python {version}, from the {index} wheel",
        locked if is_locked else None,
    )


def download_wheel(context: StepContext, index: str, report: Report) -> dict[str, str]:
    """Have the host download the wheel of an index. Return its name with its SHA-256."""
    wheel = context.agent.start(fetch_wheel, name="wheel", report=report)(
        folder=wheel_folder(context, index),
        index=f"{context.plan.mirrors.wheels}/{index}",
        version=context.pin_version(),
        stall=context.plan.timeouts.stall,
    )
    # Every index gives its wheel the same name.
    return {f"{index}/{wheel['name']}": wheel["sha256"]}


def _compile(context: StepContext, report: Report) -> dict[str, str]:
    agent = context.agent
    build = current_build(context)
    if agent.call(read_notes, folder=build.folder) is None:
        agent.start(bindings.compile_wheel, name="engine", report=report)(
            folder=build.folder,
            version=context.pin_version(),
            options=build.options,
            parallel=compilers(context.facts),
            pypi=context.plan.mirrors.pypi,
            locked=context.locked.python,
        )
    return require_notes(agent, build.folder)
