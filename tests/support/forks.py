"""Runs a command in a fork of a process that has imported llamalift, which saves a second.

The fork is a process of its own, with the user's variables, folder and streams. What it cannot show
is how llamalift starts, so the stories start the real program.
"""

import multiprocessing
import os
import subprocess
import sys
import tempfile
from pathlib import Path

_CONTEXT = multiprocessing.get_context("forkserver")
_CONTEXT.set_forkserver_preload(["tests.support.preloaded"])


def run_forked(words, *, cwd, env, timeout):
    """Run `llamalift WORDS`, and return what `subprocess.run` would."""
    with tempfile.TemporaryDirectory() as folder:
        stdout, stderr = Path(folder, "stdout"), Path(folder, "stderr")
        fork = _CONTEXT.Process(target=_become_command, args=(words, cwd, env, stdout, stderr))
        fork.start()
        try:
            fork.join(timeout)
            if fork.is_alive():
                raise subprocess.TimeoutExpired(words, timeout)
        finally:
            fork.kill()
            fork.join()
        return subprocess.CompletedProcess(
            words, fork.exitcode, stdout.read_text(), stderr.read_text()
        )


def _become_command(words, cwd, env, stdout, stderr):
    from llamalift.cli.main import main

    os.chdir(cwd)
    os.environ.clear()
    os.environ.update(env)
    tempfile.tempdir = None
    with open(os.devnull) as nothing, open(stdout, "w") as out, open(stderr, "w") as err:
        for number, file in enumerate((nothing, out, err)):
            os.dup2(file.fileno(), number)
    sys.argv = ["llamalift", *map(str, words)]
    main()
