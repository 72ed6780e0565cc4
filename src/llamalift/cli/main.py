"""The program: its commands, and its start."""

import gc
import sys
from importlib import import_module
from importlib.util import find_spec

import typer

from llamalift import debug

app = typer.Typer(
    help="Rent a GPU machine and serve a model on it with llama.cpp.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,  # they would show local variables, keys among them
    context_settings={"help_option_names": ["-h", "--help"]},
)

_COMMANDS = (
    "serve",
    "init",
    "env",
    "plan",
    "lock",
    "up",
    "down",
    "status",
    "history",
    "reap",
    "extend",
    "connect",
    "chat",
    "keys",
    "logs",
    "doctor",
    "ssh",
    "run",
    "push",
    "pull",
    "fit",
    "offers",
    "clouds",
    "cache",
    "schema",
    "bench",
)
"""In the order that --help shows them."""

for name in _COMMANDS:
    if find_spec(module := f"llamalift.cli.commands.{name}"):
        app.command()(getattr(import_module(module), name))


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
