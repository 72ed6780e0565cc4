"""Starting and ending the sidecar. It is started first, so this module must be quick to import."""

import os
import signal
import subprocess
import sys

from llamalift.debug import suppress
from llamalift.errors import LlamaliftError
from llamalift.infra.driver.backend import URL, shared_backend
from llamalift.infra.driver.install.python_command import FORK_VARIABLE, NO_PROXY_VARIABLE
from llamalift.project.project import Project

# Not -m, which lets a file in the project's folder take the place of a module.
# Imports leave no garbage, and collecting it as often as Python does would cost 0.1 s.
_START = (
    "import gc, sys; del sys.path[0]; gc.set_threshold(500_000); "
    "from llamalift.infra.sidecar.main import main; main()"
)


class Sidecar:
    """A running sidecar. It answers nobody until it has been handed a plan."""

    def __init__(self, project: Project) -> None:
        self.project = project
        environment = {
            FORK_VARIABLE: "0",
            **os.environ,
            NO_PROXY_VARIABLE: "127.0.0.1",
            # As for Pulumi, without the backend that `llamalift env` set for another project.
            URL: shared_backend() or "",
        }
        self._process = subprocess.Popen(
            [sys.executable, "-c", _START],
            cwd=project.root,
            env=environment,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            # A Ctrl-C must reach it only through Pulumi, which then records what was made.
            start_new_session=True,
        )

    def send(self, line: str) -> int:
        """Give the sidecar its handover, and return the port on which it will then serve."""
        process = self._process
        assert process.stdin is not None
        assert process.stdout is not None
        port = process.stdout.readline()
        try:
            process.stdin.write(f"{line}\n".encode())
            process.stdin.flush()
            return int(port)
        except (BrokenPipeError, ValueError):
            raise LlamaliftError(
                "The process that serves Pulumi has ended before its time.",
                remedy="Run the command again.",
            ) from None

    def close(self) -> None:
        """End the sidecar with what it has started, as Pulumi ends a plugin."""
        # Leaving the block closes the pipes, and waits for the process.
        with suppress(OSError), self._process as process:
            if process.returncode is None:
                os.killpg(process.pid, signal.SIGKILL)
