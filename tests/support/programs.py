"""A user's Python programs around `llamalift.serve` and `llamalift.up`."""

import json
import os
import signal
import subprocess
import sys
from contextlib import contextmanager, suppress

# It prints the server, and then runs the line that it is sent.
_HOLDING = """
import json, llamalift
with llamalift.{call} as server:
    print(json.dumps(vars(server), default=str), flush=True)
    exec(input())
"""


def run_python(user, code, **options):
    return user.execute([sys.executable, "-c", f"import llamalift\n{code}"], **options)


class Block:
    """A program that waits inside its `with` block."""

    def __init__(self, process):
        self.process = process

    def await_server(self):
        line = self.process.stdout.readline()
        assert line, self.process.stderr.read()
        return json.loads(line)

    def press_ctrl_c(self):
        os.killpg(self.process.pid, signal.SIGINT)

    def finish(self, last_line="pass"):
        """Return what else the program printed, on either stream."""
        return "".join(self.process.communicate(f"{last_line}\n"))


@contextmanager
def block(user, call):
    with subprocess.Popen(
        [sys.executable, "-c", _HOLDING.format(call=call)],
        cwd=user.project,
        env=user.env,
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        start_new_session=True,
        # A suite that runs in the background has it ignored.
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as process:
        try:
            yield Block(process)
        finally:
            process.kill()
            # The keeper holds this stream until it has stopped its stack.
            with suppress(ValueError):
                process.stderr.read()
