"""How the Automation API runs Pulumi for a throwaway stack."""

import fcntl
import os
import shutil
import signal
import subprocess
import time
from collections.abc import Mapping
from contextlib import nullcontext
from functools import cache
from pathlib import Path
from typing import Any

from pulumi import automation
from pulumi.automation.errors import create_command_error
from semver import Version

from llamalift.debug import suppress
from llamalift.files import await_unlocked, is_locked
from llamalift.infra.driver.watchdog import supervised

_TIME_TO_END = 60


class Command(automation.PulumiCommand):
    """The API's own cannot unset a variable, nor be interrupted, nor be found after a kill."""

    def __init__(self, variables: Mapping[str, str | None], mark: Path) -> None:
        """Pulumi inherits the lock of `mark`, which holds its process id."""
        self._variables, self._mark = variables, mark
        self._process: subprocess.Popen[str] | None = None
        self._interrupted_at: float | None = None
        self.command = shutil.which("pulumi", path=variables["PATH"]) or "pulumi"
        self.version = _version(self.command)

    def run(
        self,
        args: list[str],
        cwd: str,
        additional_env: Mapping[str, str],
        on_output: Any = None,
        on_error: Any = None,
    ) -> automation.CommandResult:
        merged = {**os.environ, **self._variables, **additional_env}
        with self._mark.open("w") as mark:
            fcntl.flock(mark, fcntl.LOCK_SH)
            # In a session of its own, a second Ctrl-C does not cut a stop short.
            with subprocess.Popen(
                [self.command, "--non-interactive", *args],
                cwd=cwd,
                env={name: value for name, value in merged.items() if value is not None},
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=subprocess.PIPE,
                text=True,
                errors="replace",
                start_new_session=True,
                pass_fds=[mark.fileno()],
            ) as process:
                print(process.pid, file=mark, flush=True)
                self._process = process if args[0] == "up" else None
                with supervised(process) if self._process else nullcontext():
                    output, errors = process.communicate()
        result = automation.CommandResult(output, errors, process.returncode)
        if result.code:
            raise create_command_error(result)
        return result

    def interrupt_up(self) -> None:
        """Call it until `up` has ended. One that takes too long is killed, as its machine bills."""
        if not (process := self._process) or process.poll() is not None:
            return
        # Only once, since at a second signal Pulumi would end without saving its state.
        if self._interrupted_at is None:
            self._interrupted_at = time.monotonic()
            process.send_signal(signal.SIGINT)
        elif time.monotonic() - self._interrupted_at >= _TIME_TO_END:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)


def end_orphan(mark: Path) -> None:
    """The Pulumi of a `bench` that was killed may still be about to launch a machine."""
    for number in (signal.SIGINT, signal.SIGKILL):
        if is_locked(mark):
            with suppress(ProcessLookupError, ValueError):
                os.killpg(int(mark.read_text()), number)
            await_unlocked(mark, _TIME_TO_END)


@cache
def _version(program: str) -> Version | None:
    quiet = {**os.environ, "PULUMI_SKIP_UPDATE_CHECK": "true"}
    said = subprocess.run([program, "version"], env=quiet, capture_output=True, text=True).stdout
    with suppress(ValueError):
        return Version.parse(said.strip().removeprefix("v"))
    return None
