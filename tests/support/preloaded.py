"""Loads what is slow to load, once, in the process that `forks.py` forks."""

import gc
import pkgutil
from importlib import import_module

from pydantic import BaseModel

import llamalift

# Pulumi's SDK starts gRPC, which does not survive a fork.
_LEFT_OUT = ("llamalift.__main__", "llamalift.bench", "llamalift.infra", "llamalift.tasks")


def _build(model):
    if model.__module__.startswith("llamalift."):
        model.model_rebuild()
    for subclass in model.__subclasses__():
        _build(subclass)


for module in pkgutil.walk_packages(llamalift.__path__, "llamalift."):
    if not module.name.startswith(_LEFT_OUT):
        import_module(module.name)
import_module("boto3")
_build(BaseModel)
gc.freeze()
