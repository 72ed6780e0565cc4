"""Starting the server after a reboot where we have no root: a line in the user's crontab."""

import json
import shlex
import subprocess
import sys
from pathlib import Path

from llamalift.files import write_whole
from llamalift.onhost.system.shell import capture, exists


def add(root: Path) -> bool:
    """Returns whether the host has a cron that takes it."""
    others = _other_lines(root)
    if others is None:
        return False
    request = json.dumps({"root": str(root), "call": "resume", "arguments": {}})
    agent = shlex.join([sys.executable, "-I", str(Path(__file__).parents[3])])
    write_whole(_script(root), f"printf '%s\\n' {shlex.quote(request)} | {agent} >/dev/null\n")
    return _save([*others, _line(root)])


def remove(root: Path) -> None:
    if _script(root).exists() and (others := _other_lines(root)) is not None:
        _save(others)
        _script(root).unlink()


def _script(root: Path) -> Path:
    return root / "server" / "resume.sh"


def _line(root: Path) -> str:
    # cron reads % as the end of the command.
    return "@reboot sh " + shlex.quote(str(_script(root))).replace("%", "\\%")


def _other_lines(root: Path) -> list[str] | None:
    """None when the crontab cannot be read, and so must not be written."""
    if not exists("crontab"):
        return None
    code, text = capture(["crontab", "-l"], errors=subprocess.DEVNULL)
    if code:
        return [] if "no crontab" in capture(["crontab", "-l"])[1] else None
    if "\N{REPLACEMENT CHARACTER}" in text:
        return None
    return [line for line in text.removesuffix("\n").split("\n") if text and line != _line(root)]


def _save(lines: list[str]) -> bool:
    text = "".join(f"{line}\n" for line in lines)
    return capture(["crontab", "-" if lines else "-r"], text)[0] == 0
