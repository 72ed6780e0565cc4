"""A machine that runs commands."""

import subprocess
import sys
import threading
from collections.abc import Callable, Iterable, Sequence
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from typing import Protocol

from llamalift.debug import suppress
from llamalift.errors import LlamaliftError
from llamalift.folders import cache_folder, data_folder


class Unreachable(LlamaliftError):
    """The host does not answer, or the connection broke. It may come back."""


class Host(Protocol):
    """A machine that runs commands: this computer, one behind SSH, or a Slurm job."""

    python: str
    is_local: bool
    """The user's own computer, whose files the host therefore shares."""

    def run(
        self, argv: Sequence[str], stdin: Iterable[bytes], on_line: Callable[[str], None]
    ) -> int:
        """Run a command, pass on each line that it prints, and return its exit code."""

    def openssh(self) -> AbstractContextManager[list[str]]:
        """Return a block that gives the OpenSSH command to reach it. This computer's is empty."""

    def close(self) -> None:
        """Close the connection. The next command opens it again."""


class LocalHost:
    """This computer, as a host."""

    python = sys.executable
    is_local = True

    def run(
        self, argv: Sequence[str], stdin: Iterable[bytes], on_line: Callable[[str], None]
    ) -> int:
        """Run a command, pass on each line that it prints, and return its exit code."""
        pipe = subprocess.PIPE
        with subprocess.Popen(argv, stdin=pipe, stdout=pipe, stderr=subprocess.STDOUT) as process:
            assert process.stdin is not None
            assert process.stdout is not None
            feeder = feed(stdin, process.stdin.write, process.stdin.close)
            try:
                for line in process.stdout:
                    on_line(line.decode(errors="replace").rstrip("\n"))
            except BaseException:
                with suppress(OSError):
                    process.terminate()
                raise
            finally:
                feeder.join()
        return process.returncode

    def openssh(self) -> AbstractContextManager[list[str]]:
        """Return a block that gives an empty command, since no SSH is needed."""
        return nullcontext([])

    def close(self) -> None:
        """Do nothing, since there is no connection."""


def feed(
    chunks: Iterable[bytes], write: Callable[[bytes], object], close: Callable[[], object]
) -> threading.Thread:
    """Write a command's input while the caller reads its output."""

    def pump() -> None:
        # If the command ends early, its output says why.
        with suppress(OSError, EOFError):
            try:
                for chunk in chunks:
                    write(chunk)
            finally:
                close()

    thread = threading.Thread(target=pump, daemon=True)
    thread.start()
    return thread


def local_folder(label: str) -> Path:
    """Return the folder of a stack that runs on this computer."""
    return data_folder() / label


def local_conda_cache() -> Path:
    """Return the folder in which this computer's stacks share conda's packages."""
    return cache_folder() / "conda"
