"""A host reached through OpenSSH, for bulk data: it is many times as quick as paramiko."""

import shlex
import subprocess
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager
from typing import IO

from llamalift.debug import suppress
from llamalift.onhost.work.file_stream import PIPE_BYTES, CutShort, widen_pipe
from llamalift.remote.host import Host, Unreachable, feed
from llamalift.remote.openssh import LOST


class Pipe:
    """A host whose commands stream bulk data.

    Its lines are those of standard error, which leaves standard output to `on_output`.
    """

    def __init__(self, host: Host, on_output: Callable[[IO[bytes]], object]) -> None:
        self.python = host.python
        self.is_local = host.is_local
        self._host = host
        self._on_output = on_output

    def run(
        self, argv: Sequence[str], stdin: Iterable[bytes], on_line: Callable[[str], None]
    ) -> int:
        """Run a command, pass on its output and its lines of errors, and return its exit code."""
        with self.openssh() as ssh:
            code = self._run([*ssh, shlex.join(argv)] if ssh else argv, stdin, on_line)
        if ssh and (code == LOST or code < 0):
            raise Unreachable("The connection to the host broke during the copy.")
        return code

    def openssh(self) -> AbstractContextManager[list[str]]:
        """Return a block that gives the OpenSSH command of the host behind it."""
        return self._host.openssh()

    def close(self) -> None:
        """Do nothing, since each command has a connection of its own."""

    def _run(
        self, command: Sequence[str], stdin: Iterable[bytes], on_line: Callable[[str], None]
    ) -> int:
        pipe = subprocess.PIPE
        process = subprocess.Popen(command, PIPE_BYTES, stdin=pipe, stdout=pipe, stderr=pipe)
        assert process.stdin
        assert process.stdout
        assert process.stderr
        widen_pipe(process.stdin)
        widen_pipe(process.stdout)

        def listen(lines: IO[bytes]) -> None:
            try:
                for line in lines:
                    on_line(line.decode(errors="replace").rstrip("\r\n"))
            except BaseException:
                process.kill()
                raise

        with ThreadPoolExecutor(1) as pool, process.stdout, process.stderr:
            feeder = feed(stdin, process.stdin.write, process.stdin.close)
            listening = pool.submit(listen, process.stderr)
            try:
                # The exit code and the agent's answer say why.
                with suppress(CutShort):
                    self._on_output(process.stdout)
                listening.result()
                process.wait()
            finally:
                process.kill()
                process.wait()
                feeder.join()
        return process.returncode
