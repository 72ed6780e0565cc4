"""Pulumi.yaml's toolchain, which newer CLIs would otherwise guess."""

from pathlib import Path

import pytest
from ruamel.yaml import YAML

from llamalift.infra.driver.install.installer import Pulumi
from llamalift.infra.driver.install.toolchain import pin_toolchain
from llamalift.project.scaffold import read_template
from tests.standins import pulumi
from tests.standins.pulumi import FIRST_PROJECT_FILE

PINNED = "runtime:\n  name: python\n  options:\n    toolchain: pip\n"


def after_pinning(folder, text, version="3.227.0"):
    (folder / "Pulumi.yaml").write_text(text)
    pin_toolchain(folder, Pulumi(Path("pulumi"), version))
    return (folder / "Pulumi.yaml").read_text()


def test_a_new_project_names_pip():
    assert YAML().load(read_template()["Pulumi.yaml"])["runtime"]["options"] == {"toolchain": "pip"}


def test_an_older_project_gains_the_toolchain_and_keeps_all_else(tmp_path):
    wanted = FIRST_PROJECT_FILE.replace("runtime: python\n", PINNED)
    assert after_pinning(tmp_path, FIRST_PROJECT_FILE) == wanted


def test_the_users_other_runtime_options_are_kept(tmp_path):
    text = FIRST_PROJECT_FILE.replace(" python", " {name: python, options: {typechecker: mypy}}")
    options = YAML().load(after_pinning(tmp_path, text))["runtime"]["options"]
    assert options == {"typechecker": "mypy", "toolchain": "pip"}


@pytest.mark.parametrize(
    ("text", "version"),
    [
        (FIRST_PROJECT_FILE, "3.226.0"),
        (FIRST_PROJECT_FILE.replace("runtime: python\n", PINNED.replace("pip", "uv")), "3.259.0"),
        ("name: mine\nruntime: python\n", "3.259.0"),
        ("runtime: [", "3.259.0"),
    ],
    ids=["an older Pulumi", "the user's choice", "the user's own program", "broken"],
)
def test_the_file_is_left_alone(tmp_path, text, version):
    assert after_pinning(tmp_path, text, version) == text


@pytest.mark.hosts
def test_env_prepares_an_older_project_for_plain_pulumi(user):
    for path in user.project.glob("stacks/*"):
        path.unlink()
    (user.project / "Pulumi.yaml").write_text(FIRST_PROJECT_FILE)
    pulumi.put_on_path(user.env, "3.259.0")
    assert "Commit it" in user.run("env").ok().stderr
    assert PINNED in (user.project / "Pulumi.yaml").read_text()
