"""Running short commands on the host."""

import os
import shutil
import signal
import subprocess
from collections.abc import Mapping, Sequence
from pathlib import Path

from llamalift.onhost.runtime.wire import HostError

# A non-login shell's PATH lacks the sbin folders, and those of WSL, Homebrew and ROCm.
_MORE_PATH = (
    "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin:/usr/lib/wsl/lib:"
    "/opt/homebrew/bin:/opt/rocm/bin"
)


def search_path() -> str:
    return f"{os.environ.get('PATH', '')}:{_MORE_PATH}".lstrip(":")


def environment(extra: Mapping[str, str] | None = None) -> dict[str, str]:
    return {**os.environ, "PATH": search_path(), "LC_ALL": "C", **(extra or {})}


def exists(program: str) -> bool:
    return shutil.which(program, path=search_path()) is not None


def capture(
    argv: Sequence[str],
    stdin: str = "",
    timeout: float = 120,
    env: Mapping[str, str] | None = None,
    errors: int = subprocess.STDOUT,
) -> tuple[int, str]:
    """A command's exit code, and all that it printed."""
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
    """What a command printed if it worked, less warnings such as sudo's about the host's name."""
    code, output = capture(argv, errors=subprocess.DEVNULL)
    return "" if code else output.strip()


def sudo() -> list[str]:
    return ["sudo", "-n"] if os.geteuid() else []


def read_text(path: Path) -> str:
    """Empty for a file that is missing or closed to us, as many under /proc and /sys are."""
    try:
        return path.read_text(errors="replace")
    except OSError:
        return ""


def as_root(argv: Sequence[str], stdin: str = "") -> None:
    code, output = capture([*sudo(), *argv], stdin)
    if code:
        raise HostError(f"{' '.join(argv[:2])} failed with exit code {code}.", output)


def tail(path: Path, limit: int = 16384) -> str:
    try:
        with path.open("rb") as file:
            file.seek(max(0, path.stat().st_size - limit))
            return file.read().decode(errors="replace")
    except OSError:
        return ""
