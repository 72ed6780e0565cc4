"""The host's own part in keeping folders: copies to the bucket, at intervals and before a stop.

All of it lies under keep/. The timer's copy is no operation, or the guard would count it as use.
"""

import fcntl
import json
import os
import shlex
import signal
import sys
import time
from collections.abc import Sequence
from pathlib import Path
from typing import TypedDict, cast

from llamalift.debug import suppress
from llamalift.errors import LlamaliftError
from llamalift.files import await_unlocked, is_locked, locked, read_json, write_whole
from llamalift.onhost.runtime.calls import Marked, call, encode_request
from llamalift.onhost.runtime.wire import send
from llamalift.onhost.system import systemd, vitals
from llamalift.onhost.system.operations import Operation, detach, operation
from llamalift.onhost.system.shell import as_root, read_text
from llamalift.onhost.work import file_list, keep_bucket
from llamalift.onhost.work.file_list import FileEntry

_STOP_SECONDS = 5


class KeepSettings(TypedDict):
    """What the host copies, how often and where to."""

    folders: list[str]
    seconds: float
    shelf: keep_bucket.BucketAccess
    """Its signatures expire."""


def _settings(root: Path) -> Path:
    return root / "keep" / "settings.json"


def _unit(root: Path) -> Path:
    return Path("/etc/systemd/system") / f"keep-llamalift-{root.name}.service"


@call
def note_restored(root: Path, add: Sequence[str]) -> list[str]:
    """Add to the folders that were put back on this machine, and return them all.

    A folder is put back only once, since a job may delete files.
    """
    path = root / "keep" / "restored.json"
    folders = sorted({*read_json(path).get("folders", ()), *add})
    write_whole(path, json.dumps({"format": 1, "folders": folders}))
    return folders


@call
def make_folder(root: Path, folder: str) -> None:
    """Make a folder for the user, as root if it is one such as /data/results."""
    try:
        os.makedirs(folder, exist_ok=True)
    except PermissionError:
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
    write_whole(_settings(root), json.dumps({"format": 1, **settings}), 0o600)


@call
def start_timer(root: Path, settings: KeepSettings, unit_user: str | None) -> None:
    """Have the folders copied at intervals and before a stop; with `unit_user`, by systemd."""
    renew_settings(root, settings)
    (root / "keep" / "lock").touch()
    write_whole(
        root / "before-stop" / "keep", _write_script(root, copy_folders, "keep_copy"), 0o755
    )
    loop = root / "keep" / "loop"
    write_whole(loop, _write_script(root, run_timer, "keep_loop"), 0o755)
    if not unit_user:
        if _loop_pid(root):
            _signal_loop(root, signal.SIGCONT)
        else:
            detach(lambda: os.execl(loop, loop))
        return
    lines = [
        "[Unit]",
        f"Description=Copies of the kept folders for llamalift ({root.name})",
        "[Service]",
        f"User={unit_user}",
        f"ExecStart={json.dumps(str(loop), ensure_ascii=False).replace('%', '%%')}",
        "Restart=on-failure",
        "RestartSec=10",
        "[Install]",
        "WantedBy=multi-user.target",
    ]
    systemd.keep_running(_unit(root), "\n".join(lines) + "\n")


@call
def find_fault(root: Path) -> str | None:
    """Return why the copies at intervals are not being made, if any should be."""
    if not (root / "before-stop" / "keep").exists():
        return None
    if _unit(root).exists():
        return systemd.find_fault(_unit(root))
    if not (pid := _loop_pid(root)):
        return "is not running"
    return "is suspended" if vitals.is_suspended(pid) else None


@call
def stop_timer(root: Path) -> None:
    """End the copies, and forget their settings."""
    for path in (_settings(root), root / "before-stop" / "keep"):
        path.unlink(missing_ok=True)
    systemd.remove(_unit(root))
    _signal_loop(root, signal.SIGTERM)
    _signal_loop(root, signal.SIGCONT)
    await_unlocked(root / "keep" / "pid", _STOP_SECONDS)


def _loop_pid(root: Path) -> int | None:
    mark = root / "keep" / "pid"
    return int(read_text(mark) or 0) or None if is_locked(mark) else None


def _signal_loop(root: Path, number: int) -> None:
    if pid := _loop_pid(root):
        with suppress(ProcessLookupError):
            os.kill(pid, number)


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
    with (root / "keep" / "pid").open("a") as mark:
        # It waits, since whoever asks whether it runs holds the lock for a moment.
        fcntl.flock(mark, fcntl.LOCK_EX)
        mark.truncate(0)
        print(os.getpid(), file=mark, flush=True)
        last = time.monotonic()
        while settings := _read_settings(root):
            time.sleep(min(5, settings["seconds"]))
            if time.monotonic() - last >= settings["seconds"]:
                _copy_and_log(root)
                last = time.monotonic()


def _copy_and_log(root: Path) -> None:
    try:
        copy_folders(root)
        outcome = "copied"
    except (LlamaliftError, OSError) as error:
        outcome = str(error)
    with suppress(OSError), (root / "jobs" / "keep.log").open("a") as log:
        print(time.strftime("%F %T %Z"), outcome, file=log)


def _read_settings(root: Path) -> KeepSettings | None:
    saved = read_json(_settings(root))
    return cast(KeepSettings, saved) if saved else None


def _save(
    root: Path, settings: KeepSettings, report: keep_bucket.OnProgress
) -> keep_bucket.SavedFolders:
    # Two copies at once would each leave the other's files out of the manifest.
    with locked(root / "keep" / "lock"):
        return keep_bucket.save_folders(settings["shelf"], settings["folders"], report)


def _write_script(root: Path, function: Marked, name: str) -> str:
    path = root / "keep" / f"{name}.json"
    write_whole(path, encode_request(function, root))
    agent = shlex.join([sys.executable, "-I", sys.argv[0]])
    return f"#!/bin/sh\nexec {agent} <{shlex.quote(str(path))} >/dev/null\n"


disarm = stop_timer  # TRANSITION
