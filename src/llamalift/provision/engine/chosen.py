"""The engine that the host's next server runs."""

from typing import Literal

from llamalift.errors import LlamaliftError
from llamalift.onhost.install.engine import (
    DescribedEngine,
    EngineSettings,
    choose_engine,
    describe_engine,
    read_notes,
)
from llamalift.onhost.runtime.wire import HostError
from llamalift.plan.backend import choose_devices, device_names
from llamalift.provision.context import StepContext
from llamalift.provision.local_cache import note_installed
from llamalift.provision.prove import GpuUnseen
from llamalift.remote.agent import Agent


def engine_settings(
    context: StepContext, kind: Literal["program", "image", "bindings"], path: str
) -> EngineSettings:
    """Return what the host keeps about an engine of any route."""
    engine: EngineSettings = {
        "kind": kind,
        "path": path,
        "plan": context.plan.engine_digest(),
        "install": context.route.name,
        "backend": context.backend,
        "version": context.observed.get("default_version") or context.wanted_version(),
    }
    if context.plan.container:
        engine["in_container"] = True
    return engine


def use_engine(context: StepContext, engine: EngineSettings) -> bool:
    """Make it the engine that the next server runs, and return whether the host has it."""
    context.found.engine = None
    return context.agent.call(choose_engine, engine)


def require_engine(context: StepContext, engine: EngineSettings) -> None:
    """Use an engine that has just been installed, and raise if it is not there."""
    if not use_engine(context, engine):
        raise LlamaliftError(
            f"The install made no {engine['path']}.", remedy="Check engine.version."
        )
    note_installed(context, engine["path"])


def chosen_engine(context: StepContext) -> DescribedEngine:
    """Return the chosen engine, with whether it runs, its --help and its list of devices."""
    found = context.found.engine
    if found is None:
        found = context.agent.call(describe_engine, plan=context.plan.engine_digest())
    if found is None:
        raise LlamaliftError(
            "The host has no engine for this stack.", remedy="Run the step engine first."
        )
    context.found.engine = found
    return found


def require_notes(agent: Agent, folder: str) -> dict[str, str]:
    """Return what a folder that has just been installed was made from: names and checksums."""
    notes = agent.call(read_notes, folder=folder)
    if notes is None:
        raise LlamaliftError(f"The install made no {folder}.", remedy="Run the step again.")
    return notes


def usable_devices(context: StepContext) -> list[str]:
    """Return the devices to serve on, or raise if the engine does not run or does not see them."""
    engine = chosen_engine(context)
    if not engine["runs"]:
        name = engine.get("image") or engine["path"]
        raise HostError(f"{name} does not run on this host.", engine["listing"] or engine["help"])
    devices = choose_devices(context.plan, context.backend, engine["listing"])
    if devices is None:
        raise unseen_error(context, engine["listing"])
    return devices


def unseen_error(context: StepContext, log: str) -> GpuUnseen:
    """Return the error for an engine that does not see the plan's devices."""
    names = device_names(context.plan, context.backend)
    return GpuUnseen(f"The engine does not see {names}, so the CPU would do the work.", log)
