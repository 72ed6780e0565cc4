"""Run the checks, in a Python that has llamalift's packages."""

import signal
import sys

from gpu_check.options import parse
from gpu_check.story import run_story
from llamalift.debug import start_logging

start_logging()

# Told to end in any way, it stops the server first.
for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
    signal.signal(number, signal.default_int_handler)
sys.exit(0 if run_story(parse(sys.argv[1:])) else 1)
