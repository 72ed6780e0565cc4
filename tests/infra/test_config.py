"""Pulumi configuration that nothing reads."""

import pytest

from llamalift.errors import BadInput
from llamalift.infra.driver.config import refuse_unread_config
from llamalift.project.project import Project
from tests.support import assets
from tests.support.lab.hosts import is_open
from tests.support.waiting import free_port


def check(user, key, program=""):
    with (user.project / "infra/__main__.py").open("a") as file:
        file.write(program)
    (user.project / ".llamalift/config").mkdir(parents=True)
    (user.project / ".llamalift/config/Pulumi.dev.yaml").write_text(f"config:\n  {key}: hush\n")
    refuse_unread_config(Project(user.project), "dev")


@pytest.mark.parametrize(
    ("key", "program"),
    [
        ("llamalift:context", ""),
        ("llamalift:anything", ""),
        ("aws:region", ""),
        ("llamalift:maxPrice", "import mine"),
        ("llamalift:machine.gpu", "import mine"),
        ("machine:gpu", "import mine"),
    ],
)
def test_a_key_that_nothing_reads_is_refused(user, key, program):
    with pytest.raises(BadInput, match=r"no effect.*stacks/dev.yaml.*config rm") as refusal:
        check(user, key, program)
    assert "hush" not in str(refusal.value)


@pytest.mark.parametrize(
    ("key", "program"),
    [
        ("pulumi:tags", ""),
        ("aws:region", "import pulumi_aws"),
        ("llamalift:dnsZone", "import mine"),
        ("llamalift:context", "pulumi.Config().get_int('context')"),
    ],
)
def test_a_key_that_something_may_read_is_left_alone(user, key, program):
    assert check(user, key, program) is None


@pytest.mark.hosts
def test_such_a_key_stops_up_but_never_a_stop(user):
    engine = {"path": str(assets.conda_server()), "backend": "cpu"}
    stack = {"machine": {"cloud": "local"}, "engine": engine, "server": {"port": free_port()}}
    user.write_stack("local", {**stack, "models": [{"source": "./tiny.gguf", "context": 512}]})
    try:
        user.run("up").ok()
        user.shell("pulumi config set -s local context 1024").ok()
        for command in ("plan", "up"):
            user.run(command).fails(2, "sets context", "pulumi config rm -s local context")
        user.shell("pulumi up -s local --yes --skip-preview").fails(255, "has no effect")
        user.shell("pulumi destroy -s local --yes --skip-preview").ok()
        assert not is_open("127.0.0.1", stack["server"]["port"])
    finally:
        user.run("down", "-s", "local").ok()
