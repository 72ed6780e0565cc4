"""The last server that passed its proof, kept so that it can be put back."""

import json
import shutil
from pathlib import Path
from typing import Any, TypedDict

from llamalift.debug import suppress
from llamalift.files import read_json, write_whole
from llamalift.onhost import remove
from llamalift.onhost.install import engine
from llamalift.onhost.runtime.wire import HostError
from llamalift.onhost.server import autostart, gateway, health, lifecycle, smoke_test
from llamalift.onhost.server import monitor as sentry
from llamalift.proof.log import read_log


class Withdrawn(TypedDict):
    has_last_good: bool
    """Whether there is a server to go back to."""
    note: str
    """What became of the requests of the one that was ended."""


def commit(root: Path, keep_gateway: bool, cron: bool) -> bool:
    """The running server is proven: hold restarts to it, and delete what it does not use.

    With `cron`, returns whether cron will start it after a reboot.
    """
    settings, proven = lifecycle.settings(root), sentry.proven_path(root)
    if not proven.exists():
        write_whole(proven, json.dumps({"format": 1, "gpu_mib": _on_gpus(root)}))
    good = {
        "settings": settings,
        "env": lifecycle.saved_environment(root),
        "proven": read_json(proven),
    }
    write_whole(lifecycle.last_good_path(root), json.dumps({"format": 1, **good}), 0o600)
    if not keep_gateway:
        gateway.remove(root)
    used = {Path(path).parent for path in settings["texts"]}
    for folder in set(root.glob("server/texts/*")) - used:
        shutil.rmtree(folder, ignore_errors=True)
    remove.prune(root)
    return cron and autostart.add(root)


def withdraw(
    root: Path, plan: str, key: str, *, proven: bool, disproved: bool, drain_timeout: float | None
) -> Withdrawn:
    """End the server after a failure with this `plan` and `key`, unless it is the last good one.

    With `proven`, what failed came after the proof. With `disproved`, the proof found a fault.
    With no `drain_timeout`, the set-up was interrupted, and nothing is waited for.
    """
    with lifecycle.taking_turns(root):
        good, note = read_json(lifecycle.last_good_path(root)), ""
        settings = good.get("settings", {})
        old_key = good.get("env", {}).get("LLAMA_API_KEY", key)
        failed = (plan, engine.chosen(root), key)
        other = bool(good) and (settings["plan"], settings["engine"], old_key) != failed
        # The good server itself may fail a request. It starts afresh, unless it serves others.
        again = bool(good) and not (proven or disproved) and sentry.proven_path(root).exists()
        spared = other or (again and (drain_timeout is None or _is_in_use(root)))
        if not (_runs(root, settings) if spared else proven):
            if drain_timeout is not None:
                monitor = lifecycle.watch(root, drain_timeout)
                note = lifecycle.finish_requests(root, monitor, drain_timeout)
            lifecycle.halt(root)
            with suppress(OSError):
                shutil.copyfile(lifecycle.log_path(root), root / "jobs" / "failed.log")
    return {"has_last_good": other or again, "note": note}


def put_back(root: Path, key: str, timeout: float) -> str:
    """Returns a sentence on what serves now. `key` is that of the server which failed."""
    good, failed = read_json(lifecycle.last_good_path(root)), engine.chosen(root)
    settings, env = good["settings"], good["env"]
    old_key = env.get("LLAMA_API_KEY", key)
    keys = " Its key is still the old one." * (old_key != key)
    if _runs(root, settings) and not lifecycle.find_fault(
        root, lifecycle.watch(root), patient=False
    ):
        engine.adopt(root, settings["engine"])
        return f"The last good server still serves.{keys}"
    try:
        if settings["port"] and lifecycle.stamp(settings, old_key) != settings["stamp"]:
            raise HostError("Its engine or model has since been changed in place.")
        engine.adopt(root, settings["engine"])
        lifecycle.launch(root, settings, env)
        if settings["port"]:
            _require_working(root, good, timeout)
    except HostError as error:
        lifecycle.halt(root)
        # `doctor` should look at what the stack asks for.
        engine.adopt(root, failed)
        return f"The last good server could not be put back, so nothing serves. {error}"
    write_whole(sentry.proven_path(root), json.dumps(good["proven"]))
    with suppress(HostError):
        gateway.amend(root, upstream=settings["port"], key=old_key)
    aliases = ", ".join(model["alias"] for model in settings["models"])
    return (
        f"The last good server was put back, and serves {aliases}.{keys} The log of the one that "
        "failed: `llamalift logs --step failed`."
    )


def resume(root: Path) -> None:
    """After a reboot."""
    good = read_json(lifecycle.last_good_path(root))
    if sentry.proven_path(root).exists() and not lifecycle.main_pid(root):
        lifecycle.launch(root, good["settings"], good["env"], json.dumps(good["proven"]))


def _runs(root: Path, settings: lifecycle.Settings) -> bool:
    return (
        bool(lifecycle.engine_pid(root))
        and lifecycle.settings(root).get("stamp") == settings["stamp"]
    )


def _is_in_use(root: Path) -> bool:
    if not (monitor := lifecycle.watch(root)):
        return False
    requests = monitor.count_requests()
    has_requests = bool(requests.running or requests.uncounted)
    return has_requests and not lifecycle.find_fault(root, monitor, patient=False)


def _on_gpus(root: Path) -> dict[str, float]:
    return sentry.on_gpus(read_log(lifecycle.log_path(root).read_text(errors="replace")))


def _require_working(root: Path, good: dict[str, Any], timeout: float) -> None:
    health.await_loaded(root, timeout)
    for model in good["settings"]["models"]:
        smoke_test.first_request(root, good["env"]["LLAMA_API_KEY"], model, "Hello.", timeout)
    if reason := sentry.shortfall(_on_gpus(root), good["proven"]["gpu_mib"]):
        raise HostError(f"{reason}.")
