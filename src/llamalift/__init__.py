"""Rent a GPU machine with Pulumi and serve a model on it with llama.cpp."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from llamalift.infra.component import LlamaServer

__all__ = ["LlamaServer"]


def __getattr__(name: str) -> object:
    # Loaded on first use: importing Pulumi would slow down every command.
    if name == "LlamaServer":
        return import_module("llamalift.infra.component").LlamaServer
    raise AttributeError(f"module 'llamalift' has no attribute {name!r}")
