"""The program: its commands, and its start."""

import gc
import sys

import typer

from llamalift import debug
from llamalift.cli.commands.bench import bench
from llamalift.cli.commands.chat import chat
from llamalift.cli.commands.connect import connect
from llamalift.cli.commands.doctor import doctor
from llamalift.cli.commands.down import down
from llamalift.cli.commands.env import env
from llamalift.cli.commands.extend import extend
from llamalift.cli.commands.fit import fit
from llamalift.cli.commands.init import init
from llamalift.cli.commands.keys import keys
from llamalift.cli.commands.lock import lock
from llamalift.cli.commands.logs import logs
from llamalift.cli.commands.plan import plan
from llamalift.cli.commands.pull import pull
from llamalift.cli.commands.push import push
from llamalift.cli.commands.reap import reap
from llamalift.cli.commands.run import run
from llamalift.cli.commands.schema import schema
from llamalift.cli.commands.ssh import ssh
from llamalift.cli.commands.status import status
from llamalift.cli.commands.up import up

app = typer.Typer(
    help="Rent a GPU machine and serve a model on it with llama.cpp.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,  # they would show local variables, keys among them
    context_settings={"help_option_names": ["-h", "--help"]},
)

_COMMANDS = (
    init,
    env,
    plan,
    lock,
    up,
    down,
    status,
    reap,
    extend,
    connect,
    chat,
    keys,
    logs,
    doctor,
    ssh,
    run,
    push,
    pull,
    fit,
    schema,
    bench,
)
"""In the order that --help shows them."""

for command in _COMMANDS:
    app.command()(command)


def main() -> None:
    """Run the command that the arguments name."""
    debug.start_logging()
    # Most of a command's time is imports, which leave no garbage. This saves 0.1 s of 1 s.
    gc.set_threshold(500_000)
    # A model may answer in any script, whatever the terminal's encoding.
    for stream in (sys.stdout, sys.stderr):
        if reconfigure := getattr(stream, "reconfigure", None):
            reconfigure(errors="replace")
    try:
        app(prog_name="llamalift")
    finally:
        gc.freeze()  # nor is there any use in collecting at the exit, which takes 0.2 s
