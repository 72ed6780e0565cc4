"""Starting the server after a reboot where it has no unit: a line in the user's crontab.

A rented container has no cron, and its start command runs the same script.
"""

import shlex
import subprocess
import sys
from pathlib import Path

from llamalift.files import write_whole
from llamalift.onhost.runtime import bootstrap
from llamalift.onhost.runtime.calls import Marked, encode_request
from llamalift.onhost.system.paths import CONTAINER, Paths
from llamalift.onhost.system.shell import capture, exists


def add_to_crontab(root: Path, resume: Marked) -> bool:
    """Have cron make this call after each reboot, and return whether the host's cron takes it."""
    request = encode_request(resume, root).strip()
    agent = shlex.join([sys.executable, "-I", str(bootstrap.find_agent_folder())])
    script = f"printf '%s\\n' {shlex.quote(request)} | {agent} >/dev/null\n"
    if CONTAINER.home.exists():
        write_whole(CONTAINER.server_script, script, 0o600)
        return True
    others = _other_lines(root)
    if others is None:
        return False
    write_whole(Paths(root).resume_script, script)
    return _save([*others, _line(root)])


def remove_from_crontab(root: Path) -> None:
    """Take the stack's line out, and leave the user's own as they are."""
    if Paths(root).resume_script.exists() and (others := _other_lines(root)) is not None:
        _save(others)
        Paths(root).resume_script.unlink()


def _line(root: Path) -> str:
    # cron reads % as the end of the command.
    return "@reboot sh " + shlex.quote(str(Paths(root).resume_script)).replace("%", "\\%")


def _other_lines(root: Path) -> list[str] | None:
    """Return the crontab less the stack's line, or None if it cannot be read, nor so written."""
    if not exists("crontab"):
        return None
    code, text = capture(["crontab", "-l"], errors=subprocess.DEVNULL)
    if code:
        return [] if "no crontab" in capture(["crontab", "-l"])[1] else None
    if "\N{REPLACEMENT CHARACTER}" in text:
        return None
    lines = text.removesuffix("\n").split("\n") if text else []
    return [line for line in lines if line != _line(root)]


def _save(lines: list[str]) -> bool:
    text = "".join(f"{line}\n" for line in lines)
    return capture(["crontab", "-" if lines else "-r"], text)[0] == 0
