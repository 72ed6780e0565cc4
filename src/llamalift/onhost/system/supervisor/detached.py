"""A service as a detached process group, where there is no systemd or no root.

It is started again when it ends. It does not come back after a reboot, and has no sandbox.
"""

import fcntl
import os
import signal
import subprocess

from llamalift.debug import suppress
from llamalift.files import await_unlocked, is_locked
from llamalift.onhost.runtime import bootstrap
from llamalift.onhost.runtime.wire import HostError
from llamalift.onhost.system import processes
from llamalift.onhost.system.paths import ServiceId
from llamalift.onhost.system.shell import capture, read_text, require_success, sudo, tail
from llamalift.onhost.system.supervisor.service import NOT_RUNNING, SUSPENDED, Service

_STOP_SECONDS = 15


class Detached:
    """The `Supervisor` that needs nothing of the host but a file lock."""

    def __init__(self, which: ServiceId) -> None:
        self._noun = which.noun
        self._pid_file = which.pid_file
        self._output = which.pid_file.with_suffix(".out")
        self._sudo = sudo() if which.as_root else []

    def restart(self, service: Service) -> None:
        """End the service if it runs, and start it in a session of its own."""
        self.remove()
        argv = [*service.argv]
        if not service.restarts_itself:
            pause = str(service.restart_seconds)
            argv = ["sh", "-c", bootstrap.RESTART_LOOP, "sh", service.restart, pause, *argv]
        if service.log:
            with suppress(FileNotFoundError):
                service.log.replace(f"{service.log}.previous")
        self._pid_file.parent.mkdir(parents=True, exist_ok=True)
        with self._pid_file.open("w") as lock, (service.log or self._output).open("w") as output:
            # The service inherits the lock, and so holds it for exactly as long as it lives.
            fcntl.flock(lock, fcntl.LOCK_EX)
            process = subprocess.Popen(
                [*self._sudo, *argv],
                # sudo closes every file but the standard three.
                stdin=lock if self._sudo else subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                cwd="/",
                env=service.environment,
                pass_fds=[lock.fileno()],
                start_new_session=True,
            )
            lock.write(str(process.pid))

    def ensure(self, service: Service) -> bool:
        """Wake the service or start it, and return whether it had to be started.

        One that runs is taken to be as described.
        """
        if self.find_fault() == NOT_RUNNING:
            self.restart(service)
            return True
        self.wake()
        return False

    def reload(self, service: Service) -> None:
        """Run the service's `reload_argv`, as the user that the service runs as."""
        require_success(service.reload_argv, prefix=self._sudo)

    def wake(self) -> None:
        """Let the service carry on if a signal has suspended it."""
        if self.find_fault() == SUSPENDED:
            self._signal(signal.SIGCONT)

    def remove(self) -> None:
        """End the service's processes, also if they are suspended or the first was killed."""
        for number in (signal.SIGTERM, signal.SIGKILL):
            self._signal(number)
            self._signal(signal.SIGCONT)
            await_unlocked(self._pid_file, _STOP_SECONDS)
        if pid := self.find_pid():
            raise HostError(
                f"The {self._noun} (process group {pid}) does not end, even on SIGKILL.",
                remedy="If the GPU's driver hangs, reboot the host.",
            )

    def find_pid(self) -> int | None:
        """Return the service's first process, which may have died, while any of them lives."""
        if not is_locked(self._pid_file):
            return None
        return int(read_text(self._pid_file) or 0) or None

    def find_fault(self) -> str | None:
        """Return what is wrong with the service. Without its first process, it is not running."""
        pid = self.find_pid()
        if not (pid and processes.is_alive(pid)):
            return NOT_RUNNING
        return SUSPENDED if processes.is_suspended(pid) else None

    def starts_at_boot(self) -> bool:
        """Return False, since nothing here outlasts a reboot."""
        return False

    def read_output(self) -> str:
        """Return the end of what the service has printed."""
        return tail(self._output, 2000)

    def _signal(self, number: signal.Signals) -> None:
        if not (group := self.find_pid()):
            return
        if self._sudo:
            # A small image has no program called kill, but every shell has the command.
            capture([*self._sudo, "sh", "-c", f"kill -{number.value} -{group}"])
            return
        # macOS refuses to signal a group whose members have all just ended.
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(group, number)
