"""Rent a GPU machine with Pulumi and serve a model on it with llama.cpp."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from llamalift.infra.component import LlamaServer
    from llamalift.spec.sections.engine import EngineSpec
    from llamalift.spec.sections.gateway import GatewaySpec
    from llamalift.spec.sections.guard import GuardSpec
    from llamalift.spec.sections.machine import MachineSpec
    from llamalift.spec.sections.model import ModelSpec
    from llamalift.spec.sections.parts import DraftSpec, VisionSpec
    from llamalift.spec.sections.server import ServerSpec
    from llamalift.spec.sections.slurm import SlurmSpec
    from llamalift.spec.sections.work import HookSpec
    from llamalift.spec.stack import CacheSpec, Mirrors, Spec, Timeouts
else:
    _MODULES = {
        "LlamaServer": "infra.component",
        "EngineSpec": "spec.sections.engine",
        "GatewaySpec": "spec.sections.gateway",
        "GuardSpec": "spec.sections.guard",
        "HookSpec": "spec.sections.work",
        "MachineSpec": "spec.sections.machine",
        "ServerSpec": "spec.sections.server",
        "SlurmSpec": "spec.sections.slurm",
        "ModelSpec": "spec.sections.model",
        **dict.fromkeys(("DraftSpec", "VisionSpec"), "spec.sections.parts"),
        **dict.fromkeys(("CacheSpec", "Mirrors", "Spec", "Timeouts"), "spec.stack"),
    }

    # Hidden from type checkers, which would then accept any misspelt name.
    def __getattr__(name: str) -> object:
        # Loaded on first use: importing Pulumi would slow down every command.
        if name in _MODULES:
            return getattr(import_module(f"llamalift.{_MODULES[name]}"), name)
        raise AttributeError(f"module 'llamalift' has no attribute {name!r}")


__all__ = [
    "CacheSpec",
    "DraftSpec",
    "EngineSpec",
    "GatewaySpec",
    "GuardSpec",
    "HookSpec",
    "LlamaServer",
    "MachineSpec",
    "Mirrors",
    "ModelSpec",
    "ServerSpec",
    "SlurmSpec",
    "Spec",
    "Timeouts",
    "VisionSpec",
]
