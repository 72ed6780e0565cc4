"""Commands on a pseudo-terminal of a given width."""

import os
import pty
import subprocess
import termios
from contextlib import suppress
from fcntl import ioctl
from struct import pack


def on_terminal(argv, *, columns, env, cwd=None):
    """Run a command with a terminal for its three streams, and return all that it wrote there."""
    ours, its = pty.openpty()
    ioctl(its, termios.TIOCSWINSZ, pack("HHHH", 24, columns, 0, 0))
    kept = {name: value for name, value in env.items() if name not in ("COLUMNS", "LINES")}
    written = b""
    with subprocess.Popen(argv, stdin=its, stdout=its, stderr=its, env=kept, cwd=cwd):
        os.close(its)
        with suppress(OSError):  # how Linux says that the other end has closed
            while chunk := os.read(ours, 65536):
                written += chunk
    os.close(ours)
    return written.decode().replace("\r\n", "\n")
