"""The Python that Pulumi runs: llamalift's, but for a remembered answer to `pip list`.

Pulumi asks that before each run, to find providers' packages, and pip takes most of a second.
"""

import json
import os
import shlex
import subprocess
import sys
from pathlib import Path

from llamalift.debug import suppress
from llamalift.files import fingerprint, read_json, write_whole

FORK_VARIABLE = "GRPC_ENABLE_FORK_SUPPORT"
"""Set to 0 before grpc is imported, it keeps gRPC's remarks about forks out of the output.

Where Python starts a subprocess by fork, as on macOS, gRPC logs a line each time. Its fork support
is for children that go on using gRPC, and llamalift has none.
"""

NO_PROXY_VARIABLE = "no_grpc_proxy"
"""Unless this names 127.0.0.1, gRPC sends a program's calls to Pulumi through the user's proxy."""

# Pulumi's versions differ in the options that come between.
_QUESTION = '"-m pip list "*"--format json"'
_ANSWER = f"import sys; del sys.path[0]; from {__name__} import main; main()"


def write_python_command(folder: Path) -> str:
    """Write the launcher into the folder, and return its path."""
    # `main` runs before each of Pulumi's runs, and has no use for the installer's imports.
    from llamalift.infra.driver.install.installer import write_script

    path = folder / "pulumi-python"
    answer = shlex.join([sys.executable, "-c", _ANSWER, str(folder / "packages.json")])
    lines = [
        f'case "$*" in {_QUESTION}) exec {answer} "$@" ;; esac',
        f'export {FORK_VARIABLE}="${{{FORK_VARIABLE}:-0}}"',
        f'export {NO_PROXY_VARIABLE}="127.0.0.1,${{{NO_PROXY_VARIABLE}:-$no_proxy}}"',
        f'exec {shlex.quote(sys.executable)} "$@"',
    ]
    write_script(path, "\n".join(lines))
    return str(path)


def main() -> None:
    """Answer a `pip list`. The arguments are the file that remembers it, and then Python's."""
    memory = Path(sys.argv[1])
    question = sys.argv[2:]
    # Installing or removing a package changes the folder that holds it.
    folders = [(each, os.stat(each).st_mtime_ns) for each in sys.path if os.path.isdir(each)]
    key = fingerprint([question, folders])
    saved = read_json(memory)
    if saved.get("key") != key:
        done = subprocess.run([sys.executable, *question], stdout=subprocess.PIPE, text=True)
        if done.returncode:
            sys.exit(done.returncode)
        saved = {"format": 1, "key": key, "answer": done.stdout}
        with suppress(OSError):
            write_whole(memory, json.dumps(saved))
    sys.stdout.write(saved["answer"])
