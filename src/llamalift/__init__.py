"""Rent a GPU machine with Pulumi and serve a model on it with llama.cpp."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from llamalift.infra.component import LlamaServer
    from llamalift.spec.engine import EngineSpec
    from llamalift.spec.gateway import GatewaySpec
    from llamalift.spec.guard import GuardSpec
    from llamalift.spec.machine import MachineSpec
    from llamalift.spec.model import DraftSpec, ModelSpec, VisionSpec
    from llamalift.spec.server import ServerSpec
    from llamalift.spec.slurm import SlurmSpec
    from llamalift.spec.stack import CacheSpec, Mirrors, Spec, Timeouts
    from llamalift.spec.work import HookSpec
else:
    _MODULES = {
        "LlamaServer": "infra.component",
        "EngineSpec": "spec.engine",
        "GatewaySpec": "spec.gateway",
        "GuardSpec": "spec.guard",
        "HookSpec": "spec.work",
        "MachineSpec": "spec.machine",
        "ServerSpec": "spec.server",
        "SlurmSpec": "spec.slurm",
        **dict.fromkeys(("DraftSpec", "ModelSpec", "VisionSpec"), "spec.model"),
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
