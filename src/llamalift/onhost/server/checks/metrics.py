"""What the server is doing. Nothing here loads a model or counts as work."""

import re
from pathlib import Path
from typing import Literal, TypedDict

from llamalift.files import fingerprint
from llamalift.onhost.runtime.calls import call
from llamalift.onhost.server.api import TOKEN_COUNTERS, Api
from llamalift.onhost.server.checks import health
from llamalift.onhost.server.settings import find_settings, read_key
from llamalift.onhost.system import gpus
from llamalift.onhost.system.paths import Paths
from llamalift.onhost.system.shell import tail

_FINISHED = re.compile(r".*total time = .* tokens")
_BINDINGS_LOG_BYTES = 1 << 20


class ModelWork(TypedDict):
    """What one loaded model has to do, and has done."""

    busy: float
    waiting: float
    generated: float
    """Tokens since it was loaded."""


class Sample(gpus.GpuUsage):
    """One reading for `status --watch`."""

    state: Literal["up", "down", "loading"]
    reason: str | None
    """Why the server is not up."""
    left: str | None
    """What its log says of having left the GPU."""
    stamp: str | None
    failed: list[str]
    models: dict[str, ModelWork]


def read_token_mark(root: Path) -> str | None:
    """Return a mark that changes when tokens are processed, or None before the first."""
    settings = find_settings(root)
    if not (settings and settings["stamp"] and settings["port"]):
        return None
    if settings["bindings"]:
        # They count nothing, but print each request's timings when it ends.
        lines = _FINISHED.findall(tail(Paths(root).log, _BINDINGS_LOG_BYTES))
        return fingerprint(lines[-3:]) if lines else None
    api = Api(settings, read_key(root))
    counts = {}
    for alias in api.list_loaded():
        metrics = api.read_metrics(alias)
        if any(values := [metrics.get(name, 0) for name in TOKEN_COUNTERS]):
            counts[alias] = values
    return fingerprint(counts) if counts else None


@call
def take_sample(root: Path, key: str, vendor: str | None) -> Sample:
    """Return how the server is, and what its models and this vendor's GPUs are doing."""
    seen = health.inspect_server(root, key)
    usage = gpus.read_usage(vendor)
    settings = find_settings(root)
    sample: Sample = {
        **usage,
        "state": seen["state"],
        "reason": None,
        "left": None,
        "stamp": settings["stamp"] if settings else None,
        "failed": [],
        "models": {},
    }
    if seen["state"] != "up":
        return {**sample, "reason": seen["reason"], "left": health.why_off_the_gpu(root)}
    if seen["failed"]:
        sample["failed"] = seen["failed"]
        sample["left"] = health.why_off_the_gpu(root)
    if settings and settings["port"] and not settings["bindings"]:
        api = Api(settings, key, 5)
        sample["models"] = {alias: _read_work(api, alias) for alias in api.list_loaded()}
    return sample


def _read_work(api: Api, alias: str) -> ModelWork:
    metrics = api.read_metrics(alias)
    status, slots = api.ask(api.about("/slots", alias))
    # The counter takes a request's tokens only when it ends.
    underway = 0
    for slot in slots if status == 200 else ():
        progress = slot.get("next_token") or {}
        if isinstance(progress, list):
            progress = progress[0]
        if slot.get("is_processing"):
            underway += progress.get("n_decoded", 0)
    return {
        "busy": metrics.get("requests_processing", 0),
        "waiting": metrics.get("requests_deferred", 0),
        "generated": metrics.get("tokens_predicted_total", 0) + underway,
    }
