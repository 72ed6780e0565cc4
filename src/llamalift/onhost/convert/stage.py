"""The folder in which a tool runs: it holds links to the tool's inputs, and nothing else.

The tools write the names that they are given into their output. So they get relative ones, and the
output is the same wherever it is made.
"""

import os
import re
import shlex
import shutil
import subprocess
import tempfile
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path

from llamalift.debug import suppress
from llamalift.onhost.convert.failures import ConversionFailed, explain_failure
from llamalift.onhost.server.monitor import NOBODY
from llamalift.onhost.system import limits
from llamalift.onhost.system.operations import Operation

OUTPUT = "out/model.gguf"
"""Where the tool is told to write."""
_PREFIX = "run-"
_FULL_BYTES = 16 << 20
_PERCENT = re.compile(r"Writing: +(\d+)%")
_TENSOR = re.compile(r"\[ *(\d+)/ *(\d+)\]")


class Stage:
    """One such folder, for the model called `name`."""

    def __init__(self, operation: Operation, folder: Path, name: str) -> None:
        self.folder = folder
        self._operation = operation
        self._name = name
        self._needed = [folder]

    def link(self, name: str, path: str | Path) -> None:
        """Give a file, whose path may start from the stack's folder, that name in the stage."""
        link = self.folder / name
        target = self._operation.root / path
        if not Path(os.path.normpath(link)).is_relative_to(self.folder) or not target.is_file():
            raise ConversionFailed(
                f"{self._name} lacks its file {name}.", remedy="Run `llamalift up` again."
            )
        link.parent.mkdir(parents=True, exist_ok=True)
        link.symlink_to(target)
        self._needed.append(link)

    def run(self, tool: str, doing: str, argv: Sequence[str], variables: Mapping[str, str]) -> str:
        """Run a tool with no variables but these, and return what it printed.

        Root runs it as `nobody`, as it does the server, if that user can read what it needs.
        """
        home = self.folder / "out"
        shutil.rmtree(home, ignore_errors=True)
        home.mkdir()
        unprivileged = self._can_be_nobody([*self._needed, *filter(os.path.isabs, argv)])
        if unprivileged:
            _open_to_nobody(home)
        print(f"$ {shlex.join(argv)}", flush=True)
        self._operation.say(f"{doing} {self._name}")
        with subprocess.Popen(
            argv,
            cwd=self.folder,
            env={**variables, **limits.pool_variables(), "HOME": str(home), "TMPDIR": str(home)},
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            encoding="utf-8",
            errors="replace",
            **(NOBODY if unprivileged else {}),
        ) as process:
            lines = list(self._follow(doing, process.stdout or ()))
        output = self.folder / OUTPUT
        if process.returncode or output.is_symlink() or not output.is_file():
            is_full = shutil.disk_usage(home).free < _FULL_BYTES
            raise explain_failure(tool, self._name, process.returncode, lines, is_disk_full=is_full)
        with suppress(OSError):  # a network volume may have no owners or modes
            output.chmod(0o644)
            if unprivileged:
                os.chown(output, 0, 0)
        return "\n".join(lines)

    def _follow(self, doing: str, stream: Iterable[str]) -> Iterator[str]:
        """Report the tool's progress, and log and yield its other lines."""
        for line in map(str.strip, stream):
            if bar := _PERCENT.match(line):
                self._operation.progress(f"{doing} {self._name}, {bar[1]}%")
                # A warning may follow the bar on its line.
                line = line.partition("]")[2]
            elif tensor := _TENSOR.match(line):
                self._operation.progress(f"{doing} {self._name}, tensor {tensor[1]} of {tensor[2]}")
            if line:
                with suppress(OSError):  # on a full disk, the tool's own end says more
                    print(line, flush=True)
                yield line

    def _can_be_nobody(self, paths: Sequence[str | Path]) -> bool:
        if os.geteuid() != 0:
            return False
        with suppress(OSError):
            return all(subprocess.call(["test", "-r", path], **NOBODY) == 0 for path in paths)
        return False


@contextmanager
def open_stage(operation: Operation, work: Path, name: str) -> Iterator[Stage]:
    """Give the block an empty stage within `work`, and delete it afterwards."""
    work.mkdir(parents=True, exist_ok=True)
    for left_by_a_kill in work.glob(f"{_PREFIX}*"):
        shutil.rmtree(left_by_a_kill, ignore_errors=True)
    # A tool that outlived its operation cannot write into a folder of another name.
    folder = Path(tempfile.mkdtemp(prefix=_PREFIX, dir=work))
    with suppress(PermissionError):
        folder.chmod(0o755)
    try:
        yield Stage(operation, folder, name)
    finally:
        shutil.rmtree(folder, ignore_errors=True)


def _open_to_nobody(folder: Path) -> None:
    """Let that user write there. A network volume may have no owners, and then no modes either."""
    with suppress(OSError):
        os.chown(folder, NOBODY["user"], NOBODY["group"])
    if folder.stat().st_uid != NOBODY["user"]:
        with suppress(PermissionError):
            folder.chmod(0o777)
