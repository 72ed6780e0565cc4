"""The last server that passed its proof, kept so that it can be put back."""

import json
import shutil
from pathlib import Path
from typing import TypedDict, cast

from llamalift.debug import suppress
from llamalift.files import read_json, write_whole
from llamalift.onhost.install import cache, docker, engine
from llamalift.onhost.runtime.calls import call
from llamalift.onhost.runtime.wire import HostError
from llamalift.onhost.server import autostart, lifecycle, monitor
from llamalift.onhost.server.checks import health, smoke_test
from llamalift.onhost.server.drain import NO_REQUESTS
from llamalift.onhost.server.gateway import control
from llamalift.onhost.server.settings import (
    KEY_VARIABLE,
    ServerSettings,
    find_stamp,
    make_stamp,
    read_environment,
    read_settings,
)
from llamalift.onhost.system import shared_files
from llamalift.onhost.system.paths import Paths
from llamalift.onhost.volume.engines import delete_other_engines
from llamalift.proof.log import read_log


class LastGood(TypedDict):
    """All that it takes to start the last proven server again. It holds the key."""

    settings: ServerSettings
    env: dict[str, str]
    proven: monitor.ProvenPlacement


class Withdrawn(TypedDict):
    """What came of withdrawing a server."""

    has_last_good: bool
    """Whether there is a server to go back to."""
    note: str
    """What became of the requests of the one that was ended."""
    has_cut: bool
    """Some were cut, so the note is a warning."""


@call
def commit_server(root: Path, *, keep_gateway: bool, cron: bool) -> bool:
    """Make the proven server the last good one, and delete what it does not use.

    Its restarts are held to its proof from now on. With `cron`, return whether cron will start it
    after a reboot.
    """
    paths = Paths(root)
    settings = read_settings(root)
    if not paths.proven.exists():
        write_whole(paths.proven, json.dumps({"format": 1, "gpu_mib": _measure_log(root)}))
    good: LastGood = {
        "settings": settings,
        "env": read_environment(root),
        "proven": cast("monitor.ProvenPlacement", read_json(paths.proven)),
    }
    write_whole(paths.last_good, json.dumps({"format": 1, **good}), 0o600)
    if not keep_gateway:
        control.remove_gateway(root)
    _delete_unused(paths, settings)
    return cron and autostart.add_to_crontab(root, resume_after_boot)


@call(counts_as_use=True)
def withdraw_server(
    root: Path, plan: str, key: str, *, proven: bool, disproved: bool, drain_timeout: float | None
) -> Withdrawn:
    """End the server after a failure with this `plan` and `key`, unless it is the last good one.

    With `proven`, what failed came after the proof. With `disproved`, the proof found a fault.
    With no `drain_timeout`, the set-up was interrupted, and nothing is waited for.
    """
    paths = Paths(root)
    drained = NO_REQUESTS
    with lifecycle.lock_changes(root):
        good = _find_last_good(root)
        is_other = good is not None and not _is_same_server(root, good, plan, key)
        # The good server itself may fail a request. It starts afresh, unless it serves others.
        may_retry = good is not None and not (proven or disproved) and paths.proven.exists()
        is_spared = is_other or (may_retry and (drain_timeout is None or _is_in_use(root)))
        stays = _runs(root, good["settings"]) if good and is_spared else proven
        if not stays:
            if drain_timeout is not None:
                detector = lifecycle.watch_server(root, drain_timeout)
                drained = lifecycle.finish_requests(root, detector, drain_timeout)
            lifecycle.halt_server(root)
            with suppress(OSError):
                shutil.copyfile(paths.log, paths.failed_log)
    return {
        "has_last_good": is_other or may_retry,
        "note": drained.text,
        "has_cut": drained.has_cut,
    }


@call(counts_as_use=True)
def put_back_last_good(root: Path, key: str, timeout: float) -> str:
    """Have the last good server run, and return a sentence on what serves now.

    `key` is that of the server which failed.
    """
    if not (good := _find_last_good(root)):
        raise HostError("The last good server was taken down meanwhile.")
    failed = engine.read_chosen(root)
    settings = good["settings"]
    old_key = good["env"].get(KEY_VARIABLE, key)
    about_key = "" if old_key == key else " Its key is still the old one."
    if _runs(root, settings) and not lifecycle.find_fault(
        root, lifecycle.watch_server(root), patient=False
    ):
        engine.adopt_engine(root, settings["engine"])
        return f"The last good server still serves.{about_key}"
    try:
        if settings["port"] and make_stamp(settings, old_key) != settings["stamp"]:
            raise HostError("Its engine or model has since been changed in place.")
        engine.adopt_engine(root, settings["engine"])
        lifecycle.launch_server(root, settings, good["env"])
        if settings["port"]:
            _require_working(root, good, timeout)
    except HostError as error:
        lifecycle.halt_server(root)
        # `doctor` should look at what the stack asks for.
        if failed:
            engine.adopt_engine(root, failed)
        return f"The last good server could not be put back, so nothing serves. {error}"
    write_whole(Paths(root).proven, json.dumps(good["proven"]))
    with suppress(HostError):
        control.amend_settings(root, {"upstream": settings["port"], "key": old_key})
    aliases = ", ".join(model["alias"] for model in settings["models"])
    return (
        f"The last good server was put back, and serves {aliases}.{about_key} The log of the one "
        "that failed: `llamalift logs --step failed`."
    )


@call
def resume_after_boot(root: Path) -> None:
    """Start a proven server that no supervisor brings back, and its gateway. cron asks for this."""
    good = _find_last_good(root)
    if good and Paths(root).proven.exists() and not lifecycle.find_monitor_pid(root):
        lifecycle.launch_server(root, good["settings"], good["env"], json.dumps(good["proven"]))
        control.resume_gateway(root)


def _find_last_good(root: Path) -> LastGood | None:
    return cast("LastGood", read_json(Paths(root).last_good)) or None


def _is_same_server(root: Path, good: LastGood, plan: str, key: str) -> bool:
    """Return whether the last good server has this plan and key, and the chosen engine."""
    return (
        good["settings"]["plan"] == plan
        and good["settings"]["engine"] == engine.read_chosen(root)
        and good["env"].get(KEY_VARIABLE, key) == key
    )


def _runs(root: Path, settings: ServerSettings) -> bool:
    return bool(lifecycle.find_engine_pid(root)) and find_stamp(root) == settings["stamp"]


def _is_in_use(root: Path) -> bool:
    if not (detector := lifecycle.watch_server(root)):
        return False
    requests = detector.count_requests()
    has_requests = bool(requests.running or requests.uncounted)
    return has_requests and not lifecycle.find_fault(root, detector, patient=False)


def _measure_log(root: Path) -> dict[str, float]:
    return monitor.measure_on_gpus(read_log(Paths(root).log.read_text(errors="replace")))


def _require_working(root: Path, good: LastGood, timeout: float) -> None:
    health.await_loaded(root, timeout)
    for model in good["settings"]["models"]:
        smoke_test.send_first_request(root, good["env"][KEY_VARIABLE], model, "Hello.", timeout)
    if reason := monitor.find_shortfall(_measure_log(root), good["proven"]["gpu_mib"]):
        raise HostError(f"{reason}.")


def _delete_unused(paths: Paths, settings: ServerSettings) -> None:
    """Delete the texts, images, models and engines that this server does not use.

    Those in a cache stay there.
    """
    for folder in set(paths.texts.glob("*")) - {Path(path).parent for path in settings["texts"]}:
        shutil.rmtree(folder, ignore_errors=True)
    chosen = settings["engine"]
    docker.remove_images(paths.root, keep=chosen.get("image"))
    if shared_files.is_shared(paths.root):
        return
    files = [chosen["path"], *settings["files"]]
    used = {folder for path in files for folder in Path(path).parents}
    for folder in {*paths.models.glob("*"), *paths.engines.glob("*")} - used:
        if folder.is_symlink():
            cache.unlink_entry(folder)
        else:
            shutil.rmtree(folder, ignore_errors=True)
    delete_other_engines(paths.root)
