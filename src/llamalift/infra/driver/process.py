"""The one place that starts the Pulumi CLI in a project, for `up`, `down` and `bench` alike."""

import fcntl
import logging
import os
import signal
import subprocess
import tempfile
import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO

from llamalift.debug import suppress
from llamalift.files import await_unlocked, is_locked
from llamalift.infra.driver.watchdog import TIME_TO_END, supervised
from llamalift.signals import handling_stop_signals

Variables = Mapping[str, str | None]
"""Changes to the environment. None unsets a variable."""

# These start plugins, which may be renting a machine, and have a state to save before they end.
_OPERATIONS = ("up", "preview", "destroy")

_log = logging.getLogger(__name__)


@dataclass
class PulumiRunner:
    """Runs Pulumi's commands in one folder, with variables that no other process gets."""

    program: Path
    folder: Path
    variables: Variables = field(repr=False)
    pid_file: Path | None = None
    """Holds Pulumi's process id, and is locked while it or a plugin lives: see `end_orphan`."""
    was_signalled: bool = False
    """Whether a stop signal, such as Ctrl-C, has been passed on to Pulumi."""
    _up: "subprocess.Popen[str] | None" = None
    _interrupted_at: float | None = None

    def capture(
        self, arguments: Sequence[str], variables: Variables | None = None
    ) -> "subprocess.CompletedProcess[str]":
        """Run a command, and return what it printed. A failure is for the caller to explain."""
        with self._running(arguments, variables or {}, subprocess.PIPE) as process:
            output, errors = process.communicate()
        return subprocess.CompletedProcess(arguments, process.returncode, output, errors)

    def stream(
        self, arguments: Sequence[str], variables: Variables, on_line: Callable[[str], None]
    ) -> "subprocess.CompletedProcess[str]":
        """Run a command, and pass on each line of its standard output as it comes."""
        with tempfile.TemporaryFile("w+", errors="replace") as errors:
            with self._running(arguments, variables, errors) as process:
                for line in process.stdout or ():
                    on_line(line)
            errors.seek(0)
            return subprocess.CompletedProcess(arguments, process.returncode, "", errors.read())

    def interrupt_up(self) -> None:
        """Interrupt the `up` that another thread runs. Call it again until that has ended.

        One that takes too long is killed, since its machine bills.
        """
        process = self._up
        if process is None or process.poll() is not None:
            return
        # Only once, since at a second signal Pulumi would end without saving its state.
        if self._interrupted_at is None:
            self._interrupted_at = time.monotonic()
            process.send_signal(signal.SIGINT)
        elif time.monotonic() - self._interrupted_at >= TIME_TO_END:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)

    @contextmanager
    def _running(
        self, arguments: Sequence[str], variables: Variables, stderr: int | IO[str]
    ) -> "Iterator[subprocess.Popen[str]]":
        _log.debug("running pulumi %s", arguments[0])
        is_operation = arguments[0] in _OPERATIONS
        environment = {**os.environ, **self.variables, **variables}
        with ExitStack() as stack:
            pid_file = None
            if self.pid_file:
                pid_file = stack.enter_context(self.pid_file.open("w"))
                fcntl.flock(pid_file, fcntl.LOCK_SH)
            process = subprocess.Popen(
                [str(self.program), "--non-interactive", "--color=never", *arguments],
                cwd=self.folder,
                env={name: value for name, value in environment.items() if value is not None},
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=stderr,
                text=True,
                errors="replace",
                # In a session of its own it gets only the signals that llamalift sends it, so a
                # second Ctrl-C does not cut a stop short.
                start_new_session=is_operation or pid_file is not None,
                pass_fds=[pid_file.fileno()] if pid_file else [],
            )
            stack.enter_context(process)
            if pid_file:
                print(process.pid, file=pid_file, flush=True)
            self._up = process if arguments[0] == "up" else None
            if is_operation:
                stack.enter_context(self._forwarding_signals(process))
                stack.enter_context(supervised(process))
            yield process

    @contextmanager
    def _forwarding_signals(self, process: "subprocess.Popen[str]") -> Iterator[None]:
        """Pass each stop signal on once, and always as the SIGINT that lets Pulumi save state."""

        def forward(*_: object) -> None:
            self.was_signalled = True
            process.send_signal(signal.SIGINT)

        if threading.current_thread() is not threading.main_thread():
            yield  # signals go to the main thread, which has `interrupt_up` for this
            return
        with handling_stop_signals(forward):
            yield


def end_orphan(pid_file: Path) -> None:
    """End the Pulumi of a llamalift that was killed, which may be about to launch a machine."""
    for number in (signal.SIGINT, signal.SIGKILL):
        if is_locked(pid_file):
            with suppress(ProcessLookupError, ValueError):
                os.killpg(int(pid_file.read_text()), number)
            await_unlocked(pid_file, TIME_TO_END)
