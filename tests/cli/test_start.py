"""What the program loads before it knows its command."""

import subprocess
import sys


def test_help_loads_no_heavy_library():
    argv = [sys.executable, "-X", "importtime", "-m", "llamalift", "--help"]
    lines = subprocess.run(argv, capture_output=True, text=True, check=True).stderr.splitlines()
    loaded = {line.rpartition("|")[2].strip() for line in lines}
    assert "llamalift.cli.main" in loaded
    assert not loaded & {"pydantic", "pulumi", "paramiko", "httpx", "llamalift.storage"}


def test_pulumi_gets_its_head_start_before_any_heavy_library_loads():
    script = "import sys, llamalift.workflows.up.head_start; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert "llamalift.infra.driver.workspace" in loaded
    assert not set(loaded) & {"pydantic", "pulumi", "paramiko", "httpx"}
