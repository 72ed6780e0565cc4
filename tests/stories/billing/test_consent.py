"""`llamalift up` rents only what it has shown, whatever the Pulumi program declares."""

import os
import pty
import subprocess

import pytest

from llamalift.infra.driver.program import is_standard
from llamalift.project.project import Project
from tests.support.lab.lab import ENGINE, RPC

pytestmark = pytest.mark.exhaustive

PROGRAM = """\
import pulumi
from llamalift import LlamaServer, MachineSpec
from llamalift.spec.load import load_spec
from llamalift.project.project import Project

spec = load_spec(Project.find().stack_file("dev"))
dearer = spec.model_copy(update={"machine": MachineSpec(cloud="quantacloud", gpu="RTX 6000 Ada")})
"""
FIRST = 'first = LlamaServer.from_stack_file("llama")\n'
SECOND = 'LlamaServer("second", dearer)\n'


@pytest.fixture
def stack(user, cloud):
    stack = {
        "machine": {"cloud": "quantacloud"},
        "engine": {"install": "existing", "path": ENGINE, "backend": "rpc", "rpc": [RPC]},
        "models": [{"source": "./tiny.gguf", "context": 512}],
    }
    user.write_stack("dev", stack)
    return stack


def declare(user, *lines):
    (user.project / "infra/__main__.py").write_text("".join([PROGRAM, *lines]))


def up_answering(user, answer):
    """Run `up` with a terminal as its input. Returns its exit code and all that it said."""
    ours, theirs = pty.openpty()
    os.write(ours, f"{answer}\n".encode())
    done = subprocess.run(
        [*user.program, "up", "-s", "dev"],
        cwd=user.project,
        env=user.env,
        stdin=theirs,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        timeout=900,
    )
    os.close(ours)
    os.close(theirs)
    return done.returncode, done.stdout


def test_only_a_program_that_was_changed_costs_a_preview(user):
    program = user.project / "infra/__main__.py"
    program.write_text(f"# A comment\n{program.read_text()}")
    assert is_standard(Project(user.project))
    program.write_text(f"{program.read_text()}import more\n")
    assert not is_standard(Project(user.project))


def test_a_first_server_that_the_program_changes_is_priced_as_it_is_declared(user, cloud, stack):
    user.write_stack("dev", {**stack, "machine": {"cloud": "local"}})
    declare(user, 'LlamaServer("llama", dearer)\n')
    user.run("up", "-s", "dev").fails(2, "Offer: 1 x RTX 6000 Ada", "Rent it for $0.79", "--yes")
    assert cloud.deployments == []


def test_plan_says_that_it_does_not_cover_a_changed_program(user, stack):
    declare(user, FIRST, SECOND)
    assert "shows only the stack file's server" in user.run("plan", "-s", "dev").ok().stderr


@pytest.mark.parametrize(
    "hidden",
    [
        f"if not pulumi.runtime.is_dry_run(): {SECOND}",
        'LlamaServer("second", spec if pulumi.runtime.is_dry_run() else dearer)\n',
    ],
    ids=["another machine", "other terms"],
)
@pytest.mark.hosts
def test_what_a_preview_does_not_show_is_not_rented(user, cloud, stack, hidden):
    declare(user, hidden)
    code, said = up_answering(user, "y")
    assert (code, cloud.deployments) == (1, []), said
    assert "second needs a new machine, which you have not agreed to" in said


def test_each_machine_is_agreed_to_from_its_launch_to_its_end(lab, user, cloud, stack):
    declare(user, FIRST, SECOND)
    code, said = up_answering(user, "n")
    assert (code, cloud.deployments) == (1, []), said
    assert "Offer for llama: 1 x RTX A6000" in said
    assert "Offer for second: 1 x RTX 6000 Ada" in said
    assert "In all: 2 machines, for $1.27 an hour." in said

    declare(user, FIRST)
    user.run("up", "-s", "dev", "--yes").ok()
    declare(user, FIRST, SECOND)
    user.run("up", "-s", "dev").fails(2, "Rent second's machine for $0.79 an hour?", "--yes")
    assert len(cloud.deployments) == 1

    code, said = up_answering(user, "y")
    assert (code, len(cloud.billing)) == (0, 2), said
    assert f"Machine of second  {cloud.billing[1].id}" in said
    again = user.run("up", "-s", "dev", "--json").ok().json
    assert (again["changed"], again["machine"]["id"]) == (False, cloud.billing[0].id)
    servers = user.run("status", "-s", "dev", "--json").ok().json["servers"]
    assert {each["name"]: each["state"] for each in servers} == {
        "llama": "ready",
        "second": "ready",
    }

    declare(user, FIRST)
    assert "no longer declares second, so `up` will stop" in user.run("up", "-s", "dev").ok().stderr
    assert [each.id for each in cloud.billing] == [again["machine"]["id"]]
    user.run("down", "--yes").ok()
    assert (len(cloud.deployments), cloud.billing) == (2, [])


def test_down_stops_each_machine_even_one_that_pulumi_retains(lab, user, cloud, stack):
    own = 'pulumi.ComponentResource("team:index:Own", "own")\n'
    retain = (
        "def retain(args):\n"
        "    args.opts.retain_on_delete = True\n"
        "    return pulumi.ResourceTransformationResult(args.props, args.opts)\n"
        'LlamaServer("second", dearer, opts=pulumi.ResourceOptions(transformations=[retain]))\n'
    )
    declare(user, FIRST, own, retain)
    user.run("up", "-s", "dev", "--yes").ok()
    stopped = user.run("down", "--yes", "--json").ok().json["stopped"]
    assert (len(stopped), cloud.billing) == (2, [])
