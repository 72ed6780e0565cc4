"""What we assume of every cloud. With --real-cloud it is asked of a real account, which pays."""

import os
import secrets
import socket
import time
from contextlib import suppress

import pytest

from llamalift.clouds import open_cloud
from llamalift.clouds.protocol import OWNER_TAG, STACK_TAG, LaunchRequest
from llamalift.errors import BadInput
from llamalift.plan.offers import with_disk
from llamalift.project.keys import project_ssh_key, public_key
from llamalift.project.project import Project
from llamalift.spec.sections.machine import MachineSpec
from llamalift.targets.polling import poll
from llamalift.targets.rented.stop import delete_leftovers, stop_machine
from llamalift.values.catalog.gpus import is_slice
from llamalift.values.clouds import CLOUDS, likely_cloud
from llamalift.values.machine import Machine
from llamalift.values.progress import ignore
from tests.standins.cloud import standin_for
from tests.support import assets
from tests.support.plans import plan

pytestmark = pytest.mark.hosts


def pytest_generate_tests(metafunc):
    real = metafunc.config.getoption("real_cloud")
    metafunc.parametrize("name", [real] if real else CLOUDS)


@pytest.fixture
def real(request):
    return request.config.getoption("real_cloud")


@pytest.fixture
def client(name, real, clouds, monkeypatch):
    if real:
        for variable in [*os.environ, *assets.OUTER_ENVIRONMENT]:
            if variable.startswith((*CLOUDS[name].variables, "HOME")):
                monkeypatch.delenv(variable, raising=False)
                if variable in assets.OUTER_ENVIRONMENT:
                    monkeypatch.setenv(variable, assets.OUTER_ENVIRONMENT[variable])
    else:
        clouds(name)
    return open_cloud(name)


def eventually(read, what, limit):
    for _ in poll(limit):
        if value := read():
            return value
    pytest.fail(f"After {limit} s, it is not true that {what}.")


def test_the_key_stands_for_one_account_and_a_wrong_one_is_named(client, name, monkeypatch):
    assert client.has_key()
    assert client.account() == client.account() != ""
    variable = standin_for(name).KEY_VARIABLE
    monkeypatch.setenv(variable, "wrong-key")
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "wrong-secret")
    with pytest.raises(BadInput, match=f"rejects .*{variable}") as caught:
        client.account()
    assert "wrong-key" not in str(caught.value)


def test_an_unknown_machine_is_not_found_and_may_be_stopped(client, name):
    unknown = standin_for(name).UNKNOWN_ID
    assert likely_cloud(unknown).name == name
    assert client.status(unknown) is None
    client.stop(unknown)
    assert all(isinstance(cost, str) for cost in client.other_costs())


def test_a_machine_is_launched_listed_reached_and_stopped(client, name, real, user, request):
    wanted, cap = MachineSpec(cloud=name), request.config.getoption("price_cap") or 2
    offers = client.offers(wanted)
    assert all(o.cloud == name and o.price > 0 and o.gpus > 0 and o.gpu_mib > 8000 for o in offers)
    affordable = [offer for offer in offers if offer.price <= cap and not is_slice(offer.gpu)]
    assert affordable, f"nothing is in stock for ${cap:.2f} an hour"
    offer = with_disk(plan(), min(affordable, key=lambda offer: offer.price))
    client, label = open_cloud(name, offer.region), f"contract-{secrets.token_hex(4)}"
    key, tags = (
        public_key(project_ssh_key(Project(user.project))),
        {OWNER_TAG: label, STACK_TAG: label},
    )
    order = LaunchRequest(offer, wanted, label, key, label, tags, image=client.image(offer, wanted))
    machine = Machine(stack="", name="", label=label, cloud=name, offer=offer, stop_timeout=1500)
    before, prepared = {each.id for each in client.billing()}, client.prepare(order)
    try:
        assert client.prepare(order) == prepared
        print(f"Launching {offer}. Should this be cut off, run `llamalift reap`.")
        launched = {"id": client.launch(order, prepared), "launched_at": time.time()}
        machine = machine.model_copy(update=launched)
        listed = eventually(
            lambda: [each for each in client.billing() if each.id == machine.id],
            "it is listed",
            120,
        )[0]
        assert listed.id not in before
        if client.info.has_tags:
            assert tags.items() <= listed.tags.items()
            assert (listed.offer.id, listed.region) == (offer.id, offer.region)
        address = eventually(
            lambda: getattr(client.status(machine.id), "address", None), "it runs", 1200
        )
        login = "root" if client.info.rents_containers else "ubuntu"
        assert (address.user, client.status(machine.id).state) == (login, "running")
        if real:
            eventually(lambda: _greeting(address).startswith(b"SSH-"), "its sshd answers", 300)
    finally:
        if machine.id:
            stop_machine(machine, ignore)
        delete_leftovers(machine, ignore)
    client.stop(machine.id)
    client.delete_prepared(label)
    assert machine.id not in [each.id for each in client.billing()]
    assert getattr(client.status(machine.id), "state", "gone") == "gone"


def _greeting(address):
    with suppress(OSError), socket.create_connection((address.host, address.port), 10) as link:
        return link.recv(64)
    return b""
