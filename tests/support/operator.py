"""Runs `up` and `down` below Pulumi, each in a process that can be killed. They start as forks."""

import json
import os
import signal
import subprocess
import sys
import traceback
from contextlib import suppress
from importlib import import_module
from pathlib import Path


class Operator:
    def __init__(self, cloud):
        self._process = subprocess.Popen(
            [sys.executable, "-m", __name__, cloud],
            cwd=Path(__file__).parents[2],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
        )

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._process.communicate()

    def run(self, command, root, on_start=lambda pid: None, writes=None):
        """The exit code: 0, 1 for an error of ours, 2 for a bug, or minus a signal's number.

        `writes` are the arguments of `fail_writes`, whose list is then left in `self.writes`.
        """
        print(json.dumps([command, str(root), writes]), file=self._process.stdin, flush=True)
        on_start(int(self._process.stdout.readline()))
        print("go", file=self._process.stdin, flush=True)
        code, self.writes = json.loads(self._process.stdout.readline())
        return code


def _serve(cloud):
    from llamalift.clouds import rest
    from llamalift.clouds.aws import api
    from llamalift.errors import LlamaliftError
    from llamalift.project.project import Project
    from llamalift.remote.agent import zipapp
    from llamalift.values.machine import History
    from tests.support import renting
    from tests.support.faults import fail_writes
    from tests.support.plans import plan

    # Whatever is slow to load is loaded once.
    for name in ("provision.steps", "remote.ssh", "provision.routes.published"):
        import_module(f"llamalift.{name}")
    plan().plain(), History.model_rebuild(), rest.shared_client(), zipapp()
    for service in ("ec2", "sts") if cloud == "aws" else ():
        api._client(service, api.home_region(), api._settings())
    renting.hurry()
    # A job in the background inherits "ignore".
    signal.signal(signal.SIGINT, signal.default_int_handler)
    for line in sys.stdin:
        (command, root, writes), (waiting, release) = json.loads(line), os.pipe()
        heard, tell = os.pipe()
        if not (pid := os.fork()):
            code, tried = 1, fail_writes(*writes) if writes else []
            # The CLI and the plugin both put a disk's refusal into words.
            expected = [LlamaliftError, KeyboardInterrupt, *([OSError] if writes else [])]
            try:
                os.read(waiting, 1)
                with suppress(*expected):
                    options = {"cloud": cloud} if command.startswith("up") else {}
                    getattr(renting, command)(Project(Path(root)), **options)
                    code = 0
            except Exception:
                traceback.print_exc()
                code = 2
            finally:
                os.write(tell, "\n".join(tried).encode())
                os._exit(code)
        os.close(tell)
        print(pid, flush=True)
        sys.stdin.readline()
        os.write(release, b"g")
        code = os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
        with open(heard) as told:
            print(json.dumps([code, told.read().splitlines()]), flush=True)
        os.close(waiting)
        os.close(release)


if __name__ == "__main__":
    _serve(sys.argv[1])
