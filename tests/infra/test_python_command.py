import json
import os
import subprocess

import pytest

from llamalift.infra.driver.install import python_command
from llamalift.infra.driver.install.python_command import write_python_command


@pytest.mark.hosts
@pytest.mark.parametrize("options", [["-v"], []], ids=["as 3.125 asks", "as 3.259 asks"])
def test_pulumi_hears_of_a_package_that_was_installed_since(tmp_path, options):
    python, packages = write_python_command(tmp_path / "my bin"), tmp_path / "packages"
    packages.mkdir()

    def listed():
        argv, env = (
            [python, "-m", "pip", "list", *options, "--format", "json"],
            {"PYTHONPATH": str(packages)},
        )
        return {
            each["name"] for each in json.loads(subprocess.check_output(argv, env=os.environ | env))
        }

    assert "pulumi" in (before := listed())
    remembered = (tmp_path / "my bin/packages.json").stat().st_ino
    assert (listed(), (tmp_path / "my bin/packages.json").stat().st_ino) == (before, remembered)
    (packages / "pulumi_new-1.dist-info").mkdir()
    (packages / "pulumi_new-1.dist-info/METADATA").write_text("Name: pulumi-new\nVersion: 1\n")
    assert listed() - before == {"pulumi-new"}
    assert subprocess.check_output([python, "-c", "print(6 * 7)"]) == b"42\n"


def test_the_first_releases_launcher_still_finds_its_function():
    from llamalift.infra.python_command import main

    assert main is python_command.main
