"""The program: its commands, and its start."""

import gc
import sys

import typer

from llamalift.cli.commands import bench, fit, machines, projects, reach, work

app = typer.Typer(
    help="Rent a GPU machine and serve a model on it with llama.cpp.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,  # they would show local variables, keys among them
    context_settings={"help_option_names": ["-h", "--help"]},
)


for group in (projects, machines, reach, work, fit, bench):
    for command in group.COMMANDS:
        app.command()(command)


def main() -> None:
    gc.set_threshold(50_000)  # most of a command's time is imports, which leave no garbage
    # A model may answer in any script, whatever the terminal's encoding.
    for stream in (sys.stdout, sys.stderr):
        if reconfigure := getattr(stream, "reconfigure", None):
            reconfigure(errors="replace")
    try:
        app(prog_name="llamalift")
    finally:
        gc.freeze()  # nor is there any use in collecting at the exit
