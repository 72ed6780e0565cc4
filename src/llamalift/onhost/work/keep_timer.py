"""The host's own part in keeping folders: copies to the bucket, at intervals and before a stop.

All of it lies under keep/. The interval's copy is no job, or the guard would count it as activity.
"""

import fcntl
import json
import os
import shlex
import signal
import sys
import time
from pathlib import Path
from typing import Any

from llamalift.debug import suppress
from llamalift.errors import LlamaliftError
from llamalift.files import await_unlocked, is_locked, locked, read_json, write_whole
from llamalift.onhost.runtime.operations import Job, detach
from llamalift.onhost.runtime.wire import send
from llamalift.onhost.system import systemd, vitals
from llamalift.onhost.system.shell import as_root, read_text
from llamalift.onhost.work import file_list, keep_bucket
from llamalift.onhost.work.file_list import Entry

_STOP_SECONDS = 5


def _settings(root: Path) -> Path:
    return root / "keep" / "settings.json"


def _unit(root: Path) -> Path:
    return Path("/etc/systemd/system") / f"keep-llamalift-{root.name}.service"


def restored(root: Path, add: list[str]) -> list[str]:
    """The folders that were put back on this machine. Once is enough: a job may delete files."""
    path = root / "keep" / "restored.json"
    folders = sorted({*read_json(path).get("folders", ()), *add})
    write_whole(path, json.dumps({"format": 1, "folders": folders}))
    return folders


def make_place(root: Path, folder: str) -> None:
    """A folder such as /data/results takes root to make, and is then the user's."""
    try:
        os.makedirs(folder, exist_ok=True)
    except PermissionError:
        as_root(["install", "-d", "-o", str(os.getuid()), "-g", str(os.getgid()), "--", folder])


def restore(job: Job, top: str, entries: list[Entry], stall: float) -> None:
    with job.fetching():
        keep_bucket.fetch(file_list.at_home(top), entries, stall, job.progress)


def renew(root: Path, settings: dict[str, Any]) -> None:
    """`folders`, `seconds` and the `shelf`, whose signatures expire."""
    write_whole(_settings(root), json.dumps({"format": 1, **settings}), 0o600)


def arm(root: Path, settings: dict[str, Any], unit_user: str | None) -> None:
    renew(root, settings)
    (root / "keep" / "lock").touch()
    write_whole(root / "before-stop" / "keep", _script(root, "keep_copy"), 0o755)
    write_whole(loop := root / "keep" / "loop", _script(root, "keep_loop"), 0o755)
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


def find_fault(root: Path) -> str | None:
    """Return why the copies at intervals are not being made, if any should be."""
    if not (root / "before-stop" / "keep").exists():
        return None
    if _unit(root).exists():
        return systemd.find_fault(_unit(root))
    if not (pid := _loop_pid(root)):
        return "is not running"
    return "is suspended" if vitals.is_suspended(pid) else None


def disarm(root: Path) -> None:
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


def copy(root: Path) -> None:
    """As the host was last told. It writes nothing that a full disk could refuse."""
    if settings := read_json(_settings(root)):
        _save(root, settings, lambda name, done, total: None)


def copy_now(root: Path, settings: dict[str, Any]) -> dict[str, Any]:
    def report(name: str, done: int, total: int) -> None:
        send(progress={"text": name, "done": done, "total": total})

    return _save(root, settings, report)


def loop(root: Path) -> None:
    with (root / "keep" / "pid").open("a") as mark:
        # It waits, since whoever asks whether it runs holds the lock for a moment.
        fcntl.flock(mark, fcntl.LOCK_EX)
        mark.truncate(0)
        print(os.getpid(), file=mark, flush=True)
        last = time.monotonic()
        while settings := read_json(_settings(root)):
            time.sleep(min(5, settings["seconds"]))
            if time.monotonic() - last >= settings["seconds"]:
                _logged(root)
                last = time.monotonic()


def _logged(root: Path) -> None:
    try:
        copy(root)
        outcome = "copied"
    except (LlamaliftError, OSError) as error:
        outcome = str(error)
    with suppress(OSError), (root / "jobs" / "keep.log").open("a") as log:
        print(time.strftime("%F %T %Z"), outcome, file=log)


def _save(root: Path, settings: dict[str, Any], report: keep_bucket.OnProgress) -> dict[str, Any]:
    # Two copies at once would each leave the other's files out of the manifest.
    with locked(root / "keep" / "lock"):
        return keep_bucket.Shelf(**settings["shelf"]).save(settings["folders"], report)


def _script(root: Path, call: str) -> str:
    request = json.dumps({"root": str(root), "call": call, "arguments": {}})
    path = root / "keep" / f"{call}.json"
    write_whole(path, request)
    agent = shlex.join([sys.executable, "-I", sys.argv[0]])
    return f"#!/bin/sh\nexec {agent} <{shlex.quote(str(path))} >/dev/null\n"
