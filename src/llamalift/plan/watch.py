"""From the host's readings to what `status --watch` shows."""

from typing import TypedDict

from llamalift.onhost.server.checks.health import LEFT_THE_GPU
from llamalift.onhost.server.checks.metrics import Sample
from llamalift.onhost.system.gpus import GpuLoad
from llamalift.proof.log import ServerRun
from llamalift.proof.verdict import RESIDENT_SHARE
from llamalift.values.proof import Proof


class _Model(TypedDict):
    alias: str
    loaded: bool
    slots: int | None


class WatchedModel(_Model, total=False):
    """One model's part of a summary. Only a model that is loaded has these figures."""

    busy: int
    waiting: int
    tokens_per_second: float


class WatchSummary(TypedDict):
    """What `status --watch` shows at one time, as its JSON has it."""

    state: str
    gpus: list[GpuLoad]
    models: list[WatchedModel]
    warnings: list[str]


def summarise_readings(proof: Proof, before: Sample, now: Sample, seconds: float) -> WatchSummary:
    """Return what `status --watch` shows, from two samples that lie `seconds` apart."""
    models = []
    for model in proof.models:
        work = now["models"].get(model.alias)
        earlier = before["models"].get(model.alias)
        entry: WatchedModel = {"alias": model.alias, "loaded": bool(work), "slots": model.slots}
        if work:
            # A model that was loaded meanwhile counts from zero.
            made = work["generated"] - (earlier["generated"] if earlier else 0)
            entry["busy"] = int(work["busy"])
            entry["waiting"] = int(work["waiting"])
            entry["tokens_per_second"] = round(max(made, 0) / seconds, 1)
        models.append(entry)
    state = {"up": "ready", "loading": "starting"}.get(now["state"], "broken")
    return {
        "state": state,
        "gpus": now["gpus"],
        "models": models,
        "warnings": _find_warnings(proof, now),
    }


def _find_warnings(proof: Proof, now: Sample) -> list[str]:
    found = [now.get("left") or now["reason"]]
    found += [
        f"{alias} has failed, and is loaded again at its next request" for alias in now["failed"]
    ]
    if now["driver_error"]:
        found.append(f"{LEFT_THE_GPU}, or soon will: nvidia-smi fails with: {now['driver_error']}")
    weights = {model.alias: ServerRun().split(model.weights_mib)[0] for model in proof.models}
    if proof.slots:
        needed = sum(weights.get(alias, 0) for alias in now["models"])
    else:
        # The bindings do not say which of their models they hold.
        needed = min(weights.values())
    used = [gpu["used_mib"] for gpu in now["gpus"]]
    is_counted = bool(used) and None not in used
    total = sum(mib or 0 for mib in used)
    if now["state"] == "up" and proof.pid and is_counted and total + 1 < needed * RESIDENT_SHARE:
        found.append(
            f"{LEFT_THE_GPU}: the driver counts {total:,} MiB in use, and the weights alone "
            f"take {needed:,.0f}"
        )
    return [each for each in found if each]
