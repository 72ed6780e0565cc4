"""Running short commands on the host, and reading files that may not be there."""

import logging
import os
import shutil
import signal
import subprocess
import time
from collections.abc import Mapping, Sequence
from pathlib import Path

from llamalift.debug import log_swallowed
from llamalift.onhost.runtime.wire import HostError

# A non-login shell's PATH lacks the sbin folders, and those of WSL, Homebrew and ROCm.
_MORE_PATH = (
    "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin:/usr/lib/wsl/lib:"
    "/opt/homebrew/bin:/opt/rocm/bin"
)

logger = logging.getLogger(__name__)


def search_path() -> str:
    """Return the PATH in which the agent looks for programs."""
    return f"{os.environ.get('PATH', '')}:{_MORE_PATH}".lstrip(":")


def environment(extra: Mapping[str, str] | None = None) -> dict[str, str]:
    """Return the variables for a command whose output is parsed, and so must be in English."""
    return {**os.environ, "PATH": search_path(), "LC_ALL": "C", **(extra or {})}


def exists(program: str) -> bool:
    """Return whether the host has the program."""
    return shutil.which(program, path=search_path()) is not None


def capture(
    argv: Sequence[str],
    stdin: str = "",
    timeout: float = 120,
    env: Mapping[str, str] | None = None,
    errors: int = subprocess.STDOUT,
) -> tuple[int, str]:
    """Run a command, and return its exit code and all that it printed.

    As in a shell, the code is 124 if it took too long and 127 if it could not be started.
    """
    logger.debug("running %s", argv[2] if argv[0] == "sudo" else argv[0])
    try:
        done = subprocess.run(
            argv,
            input=stdin.encode(),
            stdout=subprocess.PIPE,
            stderr=errors,
            env=env or environment(),
            timeout=timeout,
        )
    except subprocess.TimeoutExpired:
        return 124, f"{argv[0]} gave no answer in {timeout:g} s"
    except OSError as error:
        return 127, f"{argv[0]}: {error.strerror}"
    output = done.stdout.decode(errors="replace")
    if done.returncode < 0:
        output += f"\n{signal.strsignal(-done.returncode)}"
    return done.returncode, output


def answer(argv: Sequence[str]) -> str:
    """Return what a command printed if it worked, less warnings such as those of sudo."""
    code, output = capture(argv, errors=subprocess.DEVNULL)
    return "" if code else output.strip()


def sudo() -> list[str]:
    """Return the words to put before a command that takes root."""
    return ["sudo", "-n"] if os.geteuid() else []


def read_text(path: Path) -> str:
    """Return the file's text, or none if it is missing or closed, as many under /proc are."""
    try:
        return path.read_text(errors="replace")
    except OSError as error:
        # A look at every process would fill the log.
        if not path.is_relative_to("/proc"):
            log_swallowed(error)
        return ""


def as_root(argv: Sequence[str], stdin: str = "") -> None:
    """Run a command as root, and raise `HostError` if it fails."""
    require_success(argv, stdin, prefix=sudo())


def require_success(argv: Sequence[str], stdin: str = "", *, prefix: Sequence[str] = ()) -> None:
    """Run a command, and raise `HostError` if it fails. The message leaves the `prefix` out."""
    code, output = capture([*prefix, *argv], stdin)
    if code:
        raise HostError(f"{' '.join(argv[:2])} failed with exit code {code}.", output)


def tail(path: Path, limit: int = 16384) -> str:
    """Return the file's last `limit` bytes as text, or none if it cannot be read."""
    try:
        with path.open("rb") as file:
            file.seek(max(0, path.stat().st_size - limit))
            return file.read().decode(errors="replace")
    except OSError as error:
        log_swallowed(error)
        return ""


def remove_tree(folder: Path) -> None:
    """Delete a folder if it is there, and raise `OSError` if it stays."""
    # A compiler that was just told to stop may still write a last file.
    for _ in range(20):
        shutil.rmtree(folder, ignore_errors=True)
        if not folder.exists():
            return
        time.sleep(0.1)
    shutil.rmtree(folder)
