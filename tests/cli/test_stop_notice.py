"""What `up` says of a machine's end before it rents, and the shipped stacks' guards."""

import time
from pathlib import Path

import pytest

from llamalift.planner.stop_notice import describe_stop
from llamalift.project.project import Project
from llamalift.project.reap_state import note_success, timer_script
from llamalift.project.scaffold import read_template
from llamalift.spec.load import load_spec
from llamalift.spec.sections.guard import GuardSpec
from llamalift.spec.sections.machine import MachineSpec

ROOT = Path(__file__).parents[2]
SHIPPED = [*sorted(ROOT.glob("stacks/*.yaml")), ROOT / "examples/pull-request/stack.yaml"]
RENTED = [path for path in SHIPPED if path.stem != "local"]
LIMITS = {"max_hours": 8, "idle_minutes": 90}
REAP = {**LIMITS, "enforce": "reap"}
NOTHING = "Nothing will stop the machine"


@pytest.fixture
def describe(tmp_path, monkeypatch):
    monkeypatch.setenv("QUANTACLOUD_API_KEY", "dummy")

    def describe(guard, cloud="quantacloud"):
        return describe_stop(Project(tmp_path), MachineSpec(cloud=cloud), GuardSpec(**guard))

    return describe


def write_timer(*variables):
    timer_script().parent.mkdir(parents=True, exist_ok=True)
    exports = "".join(f"export {name}='a key'\n" for name in variables)
    timer_script().write_text(f"#!/bin/sh\n{exports}cd /\nexec python -m llamalift reap\n")


@pytest.mark.parametrize("path", RENTED, ids=lambda path: path.stem)
def test_a_shipped_rented_stack_stops_with_this_computer_off(path):
    guard = load_spec(path).guard
    assert (guard.enforcer, bool(guard.max_hours)) == ("host", True)


def test_only_the_stacks_that_show_a_route_name_one():
    routes = {path.stem: load_spec(path).engine.install for path in RENTED}
    named = {stack: route for stack, route in routes.items() if route != "auto"}
    assert named == {"source": "source", "docker": "docker", "wheel": "wheel"}


def test_init_and_the_wheel_carry_every_shipped_stack():
    names = {f"stacks/{path.name}" for path in ROOT.glob("stacks/*.yaml")}
    packaging = (ROOT / "pyproject.toml").read_text()
    assert names <= set(read_template())
    assert [name for name in names if f'"llamalift/template/{name}"' not in packaging] == []


@pytest.mark.parametrize(
    ("guard", "cause"), [({}, "has no guard"), ({**LIMITS, "enforce": "none"}, "enforce is none")]
)
def test_with_nobody_to_enforce_a_limit_nothing_stops_it(describe, guard, cause):
    assert describe(guard).startswith(NOTHING)
    assert cause in describe(guard)


def test_a_host_that_needs_a_key_to_stop_is_said_to_get_it(describe):
    assert describe({**LIMITS, "enforce": "host"}) == (
        "The machine will stop itself after 8 h, or after 1 h 30 min idle, which erases its disk; "
        "for that it gets your QUANTACLOUD_API_KEY once SSH is up."
    )


def test_of_several_clouds_a_host_gets_only_its_own_key(describe):
    assert describe({**LIMITS, "enforce": "host"}, ["quantacloud", "lambda", "aws"]).endswith(
        "your QUANTACLOUD_API_KEY once SSH is up, but only the key of the cloud that it is rented "
        "from."
    )


def test_a_host_on_aws_gets_no_key(describe):
    line = describe({"idle_minutes": 20}, "aws")
    assert line == "The machine will stop itself after 20 min idle, which erases its disk."


@pytest.mark.parametrize("cloud", ["runpod", "vast", ["aws", "runpod"]])
def test_a_container_gets_no_key(describe, monkeypatch, cloud):
    monkeypatch.setenv("RUNPOD_API_KEY", "dummy")
    assert describe(LIMITS, cloud).endswith("which erases its disk.")


def test_beside_a_container_only_the_other_cloud_is_said_to_get_a_key(describe, monkeypatch):
    monkeypatch.setenv("RUNPOD_API_KEY", "dummy")
    assert describe({**LIMITS, "enforce": "host"}, ["quantacloud", "runpod"]).endswith(
        "your QUANTACLOUD_API_KEY once SSH is up, but only if it is rented from quantacloud."
    )


def test_a_timer_needs_the_accounts_key_for_a_container_too(describe, monkeypatch):
    monkeypatch.setenv("RUNPOD_API_KEY", "dummy")
    write_timer("LAMBDA_API_KEY")
    note_success([])
    assert "installed without RUNPOD_API_KEY" in describe(REAP, "runpod")


def test_reap_with_no_timer_stops_nothing(describe):
    assert describe(REAP).startswith(f"{NOTHING}: guard.enforce is reap, and this computer has no")


def test_a_reap_run_by_hand_is_no_promise(describe):
    note_success([])
    assert describe(REAP).startswith(f"{NOTHING} unless `llamalift reap` is run after 8 h")


def test_a_timer_without_this_clouds_key_stops_nothing(describe):
    write_timer("LAMBDA_API_KEY")
    note_success([])
    assert "installed without QUANTACLOUD_API_KEY" in describe(REAP)


def test_a_timer_that_no_longer_succeeds_stops_nothing(describe, monkeypatch):
    write_timer("QUANTACLOUD_API_KEY")
    note_success([])
    later = time.time() + 7200
    monkeypatch.setattr(time, "time", lambda: later)
    assert describe(REAP).startswith(f"{NOTHING}: the `reap` timer has not succeeded")


def test_a_working_timer_stops_it_while_this_computer_is_awake(describe):
    write_timer("QUANTACLOUD_API_KEY")
    note_success([])
    assert describe(REAP).startswith("The `reap` timer will stop the machine after 8 h")


@pytest.mark.hosts
@pytest.mark.parametrize(
    ("flags", "in_stock", "then"),
    [([], True, "Rent it"), (["--yes"], True, "balance is"), (["--wait"], False, "Wait for stock")],
)
def test_up_says_it_once_before_it_asks_or_launches(user, cloud, flags, in_stock, then):
    cloud.balance = 0
    if not in_stock:
        cloud.offers = []
    user.write_stack("dev", {"machine": {"cloud": "quantacloud"}, "models": "./tiny.gguf"})
    said = user.run("up", "-s", "dev", *flags).stderr
    assert said.count(NOTHING) == 1
    assert said.index(NOTHING) < said.index(then)


@pytest.mark.hosts
def test_up_warns_once_of_a_doubtful_flag(user, cloud):
    cloud.balance = 0
    model = {"source": "./tiny.gguf", "extra_args": ["--no-such-flag"]}
    stack = {
        "machine": {"cloud": "quantacloud"},
        "models": model,
        "engine": {"path": "/opt/server"},
    }
    user.write_stack("dev", stack)
    said = user.run("up", "-s", "dev", "--yes").fails(1, "balance is").stderr
    assert said.count("so `up` checks it on the host") == 1
