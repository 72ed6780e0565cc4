"""The program's start and end. It loads the commands late, so that no failure escapes it."""

import gc
import os
import sys


def main() -> None:
    """Run the command that the arguments name, and exit with its code."""
    # Most of a command's time is imports, which leave no garbage. This saves 0.1 s of 1 s.
    gc.set_threshold(500_000)
    _prepare_streams()
    try:
        code = _run()
    except KeyboardInterrupt:  # before `crash` has loaded, or while it reports
        sys.exit("error: Interrupted.")
    _drop_unwritable_output()
    gc.freeze()  # nor is there any use in collecting at the exit, which takes 0.2 s
    sys.exit(code)


def _run() -> int:
    from llamalift import debug
    from llamalift.cli.render import crash

    debug.start_logging()
    crash.catch_background_errors()
    try:
        from llamalift.cli.app import run_command

        code = run_command(sys.argv[1:])
        sys.stdout.flush()
    except (Exception, KeyboardInterrupt) as error:
        code = crash.report(error, sys.argv[1:])
    if crash.thread_errors:
        return code or 1
    return code


def _prepare_streams() -> None:
    """Put /dev/null in place of a closed stream, and let the others take any text."""
    for number, (name, mode) in enumerate((("stdin", "r"), ("stdout", "w"), ("stderr", "w"))):
        if getattr(sys, name) is None:
            # It gets the lowest free number, which the next file to be opened would have got.
            os.set_inheritable(os.open(os.devnull, os.O_RDWR), True)
            setattr(sys, name, os.fdopen(number, mode, closefd=False))
    # A model may answer in any script, whatever the terminal's encoding.
    for stream in (sys.stdout, sys.stderr):
        if reconfigure := getattr(stream, "reconfigure", None):
            reconfigure(errors="replace")


def _drop_unwritable_output() -> None:
    """Discard what a full disk or a closed pipe did not take, or Python would try again at exit."""
    for stream in (sys.stdout, sys.stderr):
        try:
            stream.flush()
        except OSError:
            os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())
