"""The host's own part in keeping folders: copies to the bucket, at intervals and before a stop.

All of it lies under keep/. The timer's copy is no operation, or the guard would count it as use.
"""

import json
import os
import shlex
import sys
import time
from collections.abc import Sequence
from pathlib import Path
from typing import TypedDict, cast

from llamalift.debug import log_swallowed, suppress
from llamalift.errors import LlamaliftError
from llamalift.files import locked, read_json, write_whole
from llamalift.onhost.runtime.calls import Marked, call, encode_request
from llamalift.onhost.runtime.wire import send
from llamalift.onhost.system.operations import Operation, operation
from llamalift.onhost.system.paths import Paths
from llamalift.onhost.system.shell import as_root
from llamalift.onhost.system.supervisor.choice import (
    choose_supervisor,
    find_supervisor,
    remove_service,
)
from llamalift.onhost.system.supervisor.service import Service
from llamalift.onhost.work import file_list, keep_bucket
from llamalift.onhost.work.file_list import FileEntry

_POLL_SECONDS = 5


class KeepSettings(TypedDict):
    """What the host copies, how often and where to."""

    folders: list[str]
    seconds: float
    shelf: keep_bucket.BucketAccess
    """The bucket, under the name that stored settings have for it. Its signatures expire."""


@call
def note_restored(root: Path, add: Sequence[str]) -> list[str]:
    """Add to the folders that were put back on this machine, and return them all.

    A folder is put back only once, since a job may delete files.
    """
    path = Paths(root).keep_restored
    folders = sorted({*read_json(path).get("folders", ()), *add})
    write_whole(path, json.dumps({"format": 1, "folders": folders}))
    return folders


@call
def make_folder(root: Path, folder: str) -> None:
    """Make a folder for the user, as root if it is one such as /data/results."""
    try:
        os.makedirs(folder, exist_ok=True)
    except PermissionError as error:
        log_swallowed(error)
        as_root(["install", "-d", "-o", str(os.getuid()), "-g", str(os.getgid()), "--", folder])


@operation
def restore_folder(
    operation: Operation, top: str, entries: Sequence[FileEntry], stall: float
) -> None:
    """Download these entries of a kept folder from the bucket."""
    with operation.fetching():
        keep_bucket.fetch_entries(file_list.expand_path(top), entries, stall, operation.progress)


@call
def renew_settings(root: Path, settings: KeepSettings) -> None:
    """Save the settings for all later copies."""
    write_whole(Paths(root).keep_settings, json.dumps({"format": 1, **settings}), 0o600)


@call
def start_timer(root: Path, settings: KeepSettings, unit_user: str | None) -> None:
    """Have the folders copied at intervals and before a stop; with `unit_user`, by systemd."""
    renew_settings(root, settings)
    paths = Paths(root)
    paths.keep_lock.touch()
    _write_script(paths.keep_last_script, paths.keep / "keep_copy.json", copy_folders, root)
    _write_script(paths.keep_timer_script, paths.keep / "keep_loop.json", run_timer, root)
    has_unit = paths.keep_service.unit.exists()
    # There is only ever one timer. A unit's stays, since without root it cannot be ended.
    if has_unit and not unit_user:
        return
    if unit_user and not has_unit:
        find_supervisor(paths.keep_service).remove()
    service = Service(
        f"Copies of the kept folders for llamalift ({root.name})",
        [str(paths.keep_timer_script)],
        user=unit_user,
        restart="on-failure",
        restart_seconds=10,
    )
    choose_supervisor(paths.keep_service, as_unit=bool(unit_user)).ensure(service)


@call
def find_fault(root: Path) -> str | None:
    """Return why the copies at intervals are not being made, if any should be."""
    paths = Paths(root)
    if not paths.keep_last_script.exists():
        return None
    return find_supervisor(paths.keep_service).find_fault()


@call
def stop_timer(root: Path) -> None:
    """End the copies, and forget their settings."""
    paths = Paths(root)
    paths.keep_settings.unlink(missing_ok=True)
    paths.keep_last_script.unlink(missing_ok=True)
    remove_service(paths.keep_service)


@call
def copy_folders(root: Path) -> None:
    """Copy as the host was last told. This writes nothing that a full disk could refuse."""
    if settings := _read_settings(root):
        _save(root, settings, lambda name, done, total: None)


@call(counts_as_use=True)
def copy_now(root: Path, settings: KeepSettings) -> keep_bucket.SavedFolders:
    """Copy with these settings, and report the progress to the caller."""

    def report(name: str, done: int, total: int) -> None:
        send(progress={"text": name, "done": done, "total": total})

    return _save(root, settings, report)


@call
def run_timer(root: Path) -> None:
    """Copy at intervals, for as long as there are settings."""
    copied_at = time.monotonic()
    while settings := _read_settings(root):
        time.sleep(min(_POLL_SECONDS, settings["seconds"]))
        if time.monotonic() - copied_at >= settings["seconds"]:
            _copy_and_log(root)
            copied_at = time.monotonic()


def _copy_and_log(root: Path) -> None:
    try:
        copy_folders(root)
        outcome = "copied"
    except (LlamaliftError, OSError) as error:
        outcome = str(error)
    with suppress(OSError), Paths(root).keep_log.open("a") as log:
        print(time.strftime("%F %T %Z"), outcome, file=log)


def _read_settings(root: Path) -> KeepSettings | None:
    saved = read_json(Paths(root).keep_settings)
    return cast(KeepSettings, saved) if saved else None


def _save(
    root: Path, settings: KeepSettings, report: keep_bucket.OnProgress
) -> keep_bucket.SavedFolders:
    # Two copies at once would each leave the other's files out of the manifest.
    with locked(Paths(root).keep_lock):
        return keep_bucket.save_folders(settings["shelf"], settings["folders"], report)


def _write_script(script: Path, request: Path, function: Marked, root: Path) -> None:
    """Write a script that has this agent run the call, and the request that it reads."""
    write_whole(request, encode_request(function, root))
    agent = shlex.join([sys.executable, "-I", sys.argv[0]])
    write_whole(script, f"#!/bin/sh\nexec {agent} <{shlex.quote(str(request))} >/dev/null\n", 0o755)
