"""A machine that we can run commands on."""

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
    python: str
    is_local: bool
    """The user's own computer, whose files the host therefore shares."""

    def run(
        self, argv: Sequence[str], stdin: Iterable[bytes], on_line: Callable[[str], None]
    ) -> int:
        """Run a command, pass on each line that it prints, and return its exit code."""

    def openssh(self) -> AbstractContextManager[list[str]]:
        """The OpenSSH command that reaches it. Empty for this computer."""

    def close(self) -> None: ...


class LocalHost:
    python = sys.executable
    is_local = True

    def run(
        self, argv: Sequence[str], stdin: Iterable[bytes], on_line: Callable[[str], None]
    ) -> int:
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
        return nullcontext([])

    def close(self) -> None:
        """There is no connection to close."""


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
    return data_folder() / label


def local_conda_cache() -> Path:
    return cache_folder() / "conda"
