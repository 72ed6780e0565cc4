"""`llamalift.serve` and `llamalift.up` on rented machines: whatever happens, the bill ends."""

import json
import re

import pytest

from tests.support.clients import status_of
from tests.support.lab.lab import ENGINE, RPC
from tests.support.processes import kill_family
from tests.support.programs import block
from tests.support.waiting import until

pytestmark = pytest.mark.exhaustive

UP = "up('eval')"
ON_RPC = {"path": ENGINE, "rpc": [RPC]}


def write_stack(user, **sections):
    stack = {"machine": {"cloud": "quantacloud"}, "engine": ON_RPC, "models": "./tiny.gguf"}
    user.write_stack("eval", stack | sections)
    return user.project / "stacks/eval.yaml"


def read_record(user):
    (path,) = user.state.glob("machines/*.json")
    return json.loads(path.read_text())


def test_serve_rents_under_a_deadline_and_stops(lab, user, clouds):
    cloud = clouds("lambda")
    call = f"serve('tiny.gguf', cloud='lambda', max_price=1.1, settings={ {'engine': ON_RPC} })"
    with block(user, call) as program:
        server = program.await_server()
        assert status_of(server) == 200
        assert read_record(user)["limits"]["max_hours"] == 2
        assert program.finish() == ""
    assert (len(cloud.deployments), cloud.billing, status_of(server)) == (1, [], None)


def test_the_deadline_holds_with_the_guard_off_and_every_process_killed(lab, user, cloud):
    path = write_stack(user, guard={"max_hours": 100, "enforce": "none"})
    text = path.read_text()
    with block(user, "up('eval', max_hours='75s')") as program:
        assert program.await_server()["deadline"]
        kill_family(program.process.pid)
    assert path.read_text() == text
    (machine,) = cloud.deployments
    until(lambda: machine.status != "active", "the machine has stopped itself", limit=300)


def test_a_running_machine_keeps_its_guard_and_has_no_tunnel_afterwards(lab, user, cloud):
    write_stack(user)
    user.run("up", "-s", "eval", "--yes").ok()
    before = read_record(user)
    with block(user, "up('eval', max_hours=1)") as program:
        server = program.await_server()
        assert (status_of(server), server["deadline"]) == (200, None)
        program.finish()
    assert (len(cloud.billing), read_record(user), status_of(server)) == (1, before, None)
    user.run("down", "-s", "eval", "--yes").ok()


def test_a_set_up_that_fails_leaves_nothing_billing(lab, user, cloud):
    write_stack(user, engine={"path": "/no/llama-server"})
    with block(user, UP) as program:
        said = program.finish()
    assert re.search("LlamaliftError: .*/no/llama-server", said)
    assert "still billing" not in said
    assert (len(cloud.deployments), cloud.billing) == (1, [])


def test_a_failed_stop_says_what_bills_beside_the_bodys_exception(lab, user, cloud):
    write_stack(user, timeouts={"stop": 1})
    with block(user, UP) as program:
        program.await_server()
        (machine,) = cloud.billing
        cloud.faults[f"POST /deployments/{machine.id}/stop"] = ["500"] * 1000
        said = program.finish("raise KeyError('mine')")
    assert "\nKeyError: 'mine'" in said
    assert re.search(f"{machine.id} .*0.48 an hour.* may still be billing", said)
    cloud.faults.clear()
    user.run("down", "-s", "eval", "--yes").ok()


def test_ctrl_c_during_the_boot_and_again_during_the_stop(user, clouds):
    cloud = clouds("lambda")
    write_stack(user, machine={"cloud": "lambda"})
    cloud.held |= {"booting", "terminating"}
    with block(user, UP) as program:
        (machine,) = until(lambda: cloud.billing, "a machine is rented")
        program.press_ctrl_c()
        until(lambda: machine.status == "terminating", "its stop has begun")
        program.press_ctrl_c()
        assert "waiting for the stop" in program.process.stderr.readline()
        cloud.held.clear()
        assert program.finish().endswith("KeyboardInterrupt\n")
    assert cloud.billing == []


def test_a_killed_programs_machine_is_stopped_although_its_cloud_refuses_in_the_boot(user, cloud):
    write_stack(user, timeouts={"stop": 1})
    cloud.held.add("provisioning")
    with block(user, UP) as program:
        (machine,) = until(lambda: cloud.billing, "a machine is rented")
        program.process.kill()
        stop = f"POST /deployments/{machine.id}/stop"
        until(lambda: cloud.calls.count(stop) > 24, "several attempts have been refused")
        cloud.held.clear()
    assert (len(cloud.deployments), cloud.billing) == (1, [])


def test_a_dear_machine_is_not_rented_without_a_price(user, cloud):
    for offer in cloud.offers:
        offer["priceHourly"] += 2
    with block(user, "serve('tiny.gguf', cloud='quantacloud')") as program:
        assert re.search(r"(?s)NoStock: .*at most \$2.00 an hour", program.finish())
    assert cloud.deployments == []
    assert not [*user.project.glob("stacks/tiny*")]


def test_a_named_stack_gets_the_same_two_hours(user, cloud):
    cloud.held.add("provisioning")
    with block(user, "serve('tiny.gguf', cloud='quantacloud', stack='mine')"):
        until(lambda: cloud.billing, "a machine is rented")
        limits = read_record(user)["limits"]
        cloud.held.clear()
    assert (limits["max_hours"], cloud.billing) == (2, [])
