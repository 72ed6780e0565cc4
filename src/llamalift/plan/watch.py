"""From the host's readings to what `status --watch` shows."""

from collections.abc import Mapping
from typing import Any

from llamalift.onhost.server.health import LEFT_THE_GPU
from llamalift.proof.log import Run
from llamalift.proof.verdict import RESIDENT_SHARE
from llamalift.values.proof import Proof

Sample = Mapping[str, Any]


def summarise_readings(proof: Proof, before: Sample, now: Sample, seconds: float) -> dict[str, Any]:
    """Return what `status --watch` shows, from two samples that lie `seconds` apart."""
    models = []
    for model in proof.models:
        work = now["models"].get(model.alias)
        earlier = before["models"].get(model.alias)
        entry = {"alias": model.alias, "loaded": bool(work), "slots": model.slots}
        if work:
            # A model that was loaded meanwhile counts from zero.
            made = work["generated"] - (earlier["generated"] if earlier else 0)
            entry |= {"busy": int(work["busy"]), "waiting": int(work["waiting"])}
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
    weights = {model.alias: Run().split(model.weights_mib)[0] for model in proof.models}
    if proof.slots:
        needed = sum(weights.get(alias, 0) for alias in now["models"])
    else:
        # The bindings do not say which of their models they hold.
        needed = min(weights.values())
    used = [gpu["used_mib"] for gpu in now["gpus"]]
    counted = now["state"] == "up" and proof.pid and used and None not in used
    if counted and sum(used) + 1 < needed * RESIDENT_SHARE:
        found.append(
            f"{LEFT_THE_GPU}: the driver counts {sum(used):,} MiB in use, and the weights alone "
            f"take {needed:,.0f}"
        )
    return [each for each in found if each]


digest = summarise_readings  # TRANSITION
