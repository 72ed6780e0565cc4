"""What the server is doing. Nothing here loads a model or counts as work."""

import re
from pathlib import Path
from typing import Any

from llamalift.files import fingerprint
from llamalift.onhost.server import health, lifecycle
from llamalift.onhost.server.api import Api
from llamalift.onhost.system import gpus
from llamalift.onhost.system.shell import tail

_COUNTERS = ("prompt_tokens_total", "tokens_predicted_total", "n_decode_total")
_FINISHED = re.compile(r".*total time = .* tokens")
_BINDINGS_LOG_BYTES = 1 << 20


def tokens(root: Path) -> str | None:
    """A mark that changes when tokens are processed. None before the first, or with no server."""
    settings = lifecycle.settings(root)
    if not settings.get("stamp") or not settings["port"]:
        return None
    if settings["bindings"]:
        # They count nothing, but print each request's timings when it ends.
        lines = _FINISHED.findall(tail(lifecycle.log_path(root), _BINDINGS_LOG_BYTES))
        return fingerprint(lines[-3:]) if lines else None
    api, counts = Api(settings, lifecycle.saved_key(root)), {}
    for alias in api.loaded():
        metrics = api.metrics(alias)
        if any(values := [metrics.get(name, 0) for name in _COUNTERS]):
            counts[alias] = values
    return fingerprint(counts) if counts else None


def sample(root: Path, key: str, vendor: str | None) -> dict[str, Any]:
    """One reading for `status --watch`."""
    seen = health.inspect(root, key)
    found = {"state": seen["state"], "reason": seen.get("reason"), **gpus.usage(vendor)}
    api = Api(lifecycle.settings(root), key, 5)
    if seen["state"] != "up" or seen["failed"]:
        found["left"] = health.why_off_the_gpu(root)
    counted = seen["state"] == "up" and api.settings["port"] and not api.settings["bindings"]
    models = {alias: _work(api, alias) for alias in api.loaded()} if counted else {}
    found["stamp"] = api.settings.get("stamp")
    return {**found, "failed": seen.get("failed", []), "models": models}


def _work(api: Api, alias: str) -> dict[str, float]:
    metrics = api.metrics(alias)
    status, slots = api.ask(api.about("/slots", alias))
    # The counter takes a request's tokens only when it ends.
    underway = 0
    for slot in slots if status == 200 else ():
        progress = slot.get("next_token") or {}
        progress = progress[0] if isinstance(progress, list) else progress
        underway += progress.get("n_decoded", 0) if slot.get("is_processing") else 0
    return {
        "busy": metrics.get("requests_processing", 0),
        "waiting": metrics.get("requests_deferred", 0),
        "generated": metrics.get("tokens_predicted_total", 0) + underway,
    }
