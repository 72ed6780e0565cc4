"""Which process started which."""

import re
from pathlib import Path

from llamalift.onhost.shell import answer, read_text


def children(pid: int | None) -> dict[int, str]:
    """Those that live, each with its command line."""
    if not pid:
        return {}
    if not Path("/proc/self").exists():
        rows = re.findall(r"(?m)^\s*(\d+)\s+(\d+) (.*)", answer(["ps", "-Ao", "pid=,ppid=,args="]))
        return {int(child): words for child, parent, words in rows if int(parent) == pid}
    found = {}
    for folder in Path("/proc").glob("[0-9]*"):
        status = read_text(folder / "stat").rpartition(") ")[2].split()[:2]
        if status[1:] == [str(pid)] and status[0] != "Z":
            found[int(folder.name)] = read_text(folder / "cmdline").replace("\0", " ")
    return found
