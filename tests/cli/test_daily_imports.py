"""What the commands of every day do not wait for."""

import subprocess
import sys

import pytest


@pytest.mark.parametrize("module", ["cli.render.stack.status", "workflows.machine.copy"])
def test_status_and_copies_load_nothing_that_only_a_set_up_needs(module):
    script = f"import sys, llamalift.cli.options, llamalift.{module}; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert not set(loaded) & {"pulumi", "paramiko", "rich", "llamalift.planner.planning"}
