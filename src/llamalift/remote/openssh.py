"""A host behind one shared connection of OpenSSH's, for commands that the user waits for.

The login runs in a process of its own while Python does other work, and paramiko need not load.
It succeeds only with a key that is pinned already. `SshHost` pins keys and explains refusals.
"""

import logging
import os
import shlex
import socket
import subprocess
import tempfile
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from dataclasses import replace
from pathlib import Path

from llamalift.debug import hide
from llamalift.remote.host import Unreachable, feed
from llamalift.remote.ssh_config import Hop, find_openssh, render_config

LOST = 255
"""OpenSSH's exit code when the connection fails."""

_log = logging.getLogger(__name__)

# Processors do AES in hardware, and OpenSSH's first choice, ChaCha20, in software.
_FOR_DATA = ("-T", "-o", "Ciphers=^aes128-gcm@openssh.com")
# That exchange takes OpenSSH 9 0.15 s. Without it the connection is as strong as paramiko's.
_QUICK_EXCHANGE = ("-o", "KexAlgorithms=-sntrup*")
# A host that takes longer is left to `SshHost`, which then waits for the whole timeout.
_QUICK_ANSWER = ("-o", "ConnectTimeout=2")
_READY = "llamalift: logged in"


@contextmanager
def openssh_command(
    hops: tuple[Hop, ...], pins: Path, timeout: float, private_key: str | None
) -> Iterator[list[str]]:
    """Give the OpenSSH command that reaches the last hop unattended, held to the pins."""
    # The last copy before a stop must work with a read-only state folder too.
    beside_pins = pins.parent if os.access(pins.parent, os.W_OK) else None
    with tempfile.TemporaryDirectory(dir=beside_pins) as folder:
        config = Path(folder, "config")
        if private_key:
            key = Path(folder, "key")
            key.touch(0o600)
            key.write_text(hide(private_key))
            hops = (replace(hops[0], key_files=(str(key),), agent=None),)
        # In the file, so that no jump host asks for a password either.
        config.write_text("BatchMode yes\n" + render_config(hops, pins, timeout, config))
        yield [find_openssh(), "-F", str(config), *_FOR_DATA, "--", "llamalift"]


class OpenSshHost:
    """A host whose commands share one login. After a break, each logs in by itself."""

    python = "python3"
    is_local = False

    def __init__(
        self, hops: tuple[Hop, ...], pins: Path, timeout: float, private_key: str | None
    ) -> None:
        self._hops = hops
        self._pins = pins
        self._timeout = timeout
        self._private_key = private_key
        self._command: list[str] = []
        self._held = ExitStack()

    def start_login(self, *, for_bulk: bool) -> Callable[[], None]:
        """Start to log in, and return a function that waits for that or raises `Unreachable`."""
        last = self._hops[-1]
        _log.debug("connecting to %s on port %s as %s", last.host, last.port, last.user)
        # Trying each key of a full agent would have the host log an attack.
        hops = tuple(
            replace(hop, identities_only=True) if hop.key_files else hop for hop in self._hops
        )
        settings = openssh_command(hops, self._pins, self._timeout, self._private_key)
        program, *arguments = self._held.enter_context(settings)
        # A socket's path may have only some 100 bytes, which TMPDIR could use up.
        folder = self._held.enter_context(tempfile.TemporaryDirectory(dir="/tmp"))
        shared = [program, "-S", f"{folder}/socket", *(() if for_bulk else _QUICK_EXCHANGE)]
        self._command = [*shared, *arguments]
        # `cat` ends with its input, so the connection cannot outlive this process.
        master = [*shared, "-M", *_QUICK_ANSWER, *arguments, f"echo '{_READY}'; exec cat"]
        _, streams = self._held.enter_context(_started(master, self._timeout))

        def wait() -> None:
            said = []
            for line in self._read_lines(streams):
                if line.endswith(_READY):
                    return
                said.append(line)
            raise self._lost(" ".join(said))

        return wait

    def run(
        self, argv: Sequence[str], stdin: Iterable[bytes], on_line: Callable[[str], None]
    ) -> int:
        """Run a command, pass on each line that it prints, and return its exit code."""
        # The agent sends a sign of life every second, so silence is a dead link.
        patience = max(30, self._timeout)
        with _started([*self._command, shlex.join(argv)], patience) as (process, streams):
            feed(stdin, streams.sendall, lambda: streams.shutdown(socket.SHUT_WR))
            for line in self._read_lines(streams):
                on_line(line)
            code = process.wait()
        if code == LOST or code < 0:
            raise self._lost("it was closed")
        return code

    def openssh(self) -> AbstractContextManager[list[str]]:
        """Return a block that gives the OpenSSH command, which uses the shared connection."""
        return nullcontext(self._command)

    def close(self) -> None:
        """End the connection, or the attempt at it."""
        self._held.close()

    def _read_lines(self, streams: socket.socket) -> Iterator[str]:
        try:
            with streams.makefile("rb") as output:
                for line in output:
                    yield line.decode(errors="replace").rstrip("\r\n")
        except ConnectionResetError:
            return  # the command has ended and left input unread, and its exit code says why
        except OSError as error:
            raise self._lost(error.strerror or "it timed out") from None

    def _lost(self, reason: str) -> Unreachable:
        return Unreachable(f"The connection to {self._hops[-1].host} broke: {reason}.")


@contextmanager
def _started(
    argv: Sequence[str], patience: float
) -> Iterator[tuple["subprocess.Popen[bytes]", socket.socket]]:
    """Run a program during the block. Its streams are one socket, since a pipe has no timeout."""
    near, far = socket.socketpair()
    near.settimeout(patience)
    with near:
        with far:
            end = far.fileno()
            process = subprocess.Popen(argv, stdin=end, stdout=end, stderr=end)
        try:
            yield process, near
        finally:
            process.kill()
            process.wait()
