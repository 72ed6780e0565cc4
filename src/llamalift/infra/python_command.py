"""The Python that Pulumi runs: ours, but for a remembered answer to `pip list`.

Pulumi asks that before each run, to find providers' packages, and pip takes most of a second.
"""

import json
import os
import shlex
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

from llamalift.files import fingerprint, read_json, write_whole

_QUESTION = ["-m", "pip", "list", "-v", "--format", "json"]
_ANSWER = "import sys; del sys.path[0]; from llamalift.infra.python_command import main; main()"


def python_command(folder: Path) -> str:
    # `main` runs before each of Pulumi's runs, and has no use for the installer's imports.
    from llamalift.infra.installer import write_script

    path, python = folder / "pulumi-python", shlex.quote(sys.executable)
    answer = shlex.join([sys.executable, "-c", _ANSWER, str(folder / "packages.json")])
    write_script(path, f'[ "$*" = "{" ".join(_QUESTION)}" ] && exec {answer}\nexec {python} "$@"')
    return str(path)


def main() -> None:
    # Installing or removing a package changes the folder that holds it.
    key = fingerprint(
        [(each, os.stat(each).st_mtime_ns) for each in sys.path if os.path.isdir(each)]
    )
    saved = read_json(memory := Path(sys.argv[1]))
    if saved.get("key") != key:
        done = subprocess.run([sys.executable, *_QUESTION], stdout=subprocess.PIPE, text=True)
        if done.returncode:
            sys.exit(done.returncode)
        saved = {"format": 1, "key": key, "answer": done.stdout}
        with suppress(OSError):
            write_whole(memory, json.dumps(saved))
    sys.stdout.write(saved["answer"])
