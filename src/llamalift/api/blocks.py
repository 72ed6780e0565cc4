"""The two calls, with their arguments."""

import json
import os
from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager
from pathlib import Path
from typing import TYPE_CHECKING

from llamalift.api.keeper import OnProgress, keeping
from llamalift.api.messages import BlockOrder
from llamalift.errors import BadInput, has_working_folder
from llamalift.values.served import ServedStack

if TYPE_CHECKING:
    from llamalift.spec.sections.model import ModelSpec

PathText = str | os.PathLike[str]


def serve(
    model: "PathText | ModelSpec",
    *,
    cloud: str | Sequence[str] | None = None,
    host: str | None = None,
    gpu: str | None = None,
    gpus: int | str | None = None,
    max_price: float | None = None,
    region: str | Sequence[str] | None = None,
    tier: str | None = None,
    prefer: str | None = None,
    quantize: str | None = None,
    lora: PathText | None = None,
    context: int | str | None = None,
    parallel: int | None = None,
    kv_type: str | None = None,
    gpu_layers: int | str | None = None,
    cpu_experts: int | str | None = None,
    draft: PathText | None = None,
    vision: PathText | None = None,
    sha256: str | None = None,
    install: str | None = None,
    backend: str | None = None,
    port: int | None = None,
    max_hours: float | str | None = None,
    idle_minutes: float | str | None = None,
    settings: Mapping[str, object] | None = None,
    stack: str | None = None,
    project: PathText | None = None,
    wait: bool = False,
    progress: OnProgress | None = None,
) -> AbstractContextManager[ServedStack]:
    """Serve a model for the length of a `with` block, and stop what that started.

    The keywords are the flags of `llamalift serve`. A `ModelSpec` brings a model's other keys, and
    `settings` any key at all, as in `{"engine.version": "b12110"}`. A server of `serve`'s that has
    the model as asked is used, and left running.

    Nobody is asked before a machine is rented. It costs at most `max_price` USD an hour (2 if
    unset), and stops itself after `max_hours` (2 if unset). `progress=print` shows what goes on.
    """
    flags = dict(locals())
    for name in ("model", "settings", "stack", "project", "wait", "progress"):
        del flags[name]
    keys = {**(settings or {}), **_list_model_keys(model)}
    return keeping(_make_order(stack, keys, flags, project, wait=wait), progress)


def up(
    stack: str,
    *,
    max_hours: float | str | None = None,
    max_price: float | None = None,
    project: PathText | None = None,
    wait: bool = False,
    progress: OnProgress | None = None,
) -> AbstractContextManager[ServedStack]:
    """Bring up `stacks/<stack>.yaml` for the length of a `with` block, and stop what that started.

    A stack that is running is used as it is, and left running.

    Nobody is asked before a machine is rented. It costs at most `max_price` USD an hour, and stops
    itself after `max_hours`. Unset, each is the stack file's, or else 2. The file is not changed.
    `progress=print` shows what goes on.
    """
    flags = {"max_hours": max_hours, "max_price": max_price}
    return keeping(_make_order(os.fspath(stack), None, flags, project, wait=wait), progress)


def _list_model_keys(model: "PathText | ModelSpec") -> dict[str, object]:
    if isinstance(model, str | os.PathLike):
        return {"models.source": os.fspath(model)}
    if not hasattr(model, "model_dump"):
        raise BadInput("model takes a source or a ModelSpec.", remedy="For several, write a stack.")
    keys = model.model_dump(mode="json", exclude_unset=True)
    return {f"models.{key}": value for key, value in keys.items()}


def _as_plain(values: Mapping[str, object]) -> dict[str, object]:
    """Return the values as JSON's types, since the keeper cannot import the user's classes."""
    return dict(json.loads(json.dumps(dict(values), default=str)))


def _make_order(
    stack: str | None,
    settings: Mapping[str, object] | None,
    flags: Mapping[str, object],
    project: PathText | None,
    *,
    wait: bool,
) -> BlockOrder:
    if not (project or has_working_folder()):
        raise BadInput("The current folder has been deleted.", remedy="Give project=.")
    return BlockOrder(
        stack=stack,
        settings=None if settings is None else _as_plain(settings),
        flags=_as_plain(flags),
        wait=wait,
        project=Path(project) if project else None,
        working_folder=os.getcwd() if has_working_folder() else "/",
    )
