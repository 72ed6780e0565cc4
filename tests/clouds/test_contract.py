"""What we assume of every cloud. With --real-cloud it is asked of a real account, which pays."""

import os
import secrets
import socket
import time
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import partial

import paramiko
import pytest

from llamalift.clouds import open_cloud
from llamalift.clouds.protocol import OWNER_TAG, STACK_TAG, LaunchRequest
from llamalift.clouds.vast import api as vast_api
from llamalift.errors import BadInput
from llamalift.plan.offers import rank_offers
from llamalift.project.keys import project_ssh_key, public_key
from llamalift.project.project import Project
from llamalift.provision.routes.forecast import route_obstacle
from llamalift.provision.routes.images import lock_image
from llamalift.targets.polling import poll
from llamalift.targets.rented.stock import needs_of
from llamalift.targets.rented.stop import delete_leftovers, stop_machine
from llamalift.values.clouds import CLOUDS, likely_cloud
from llamalift.values.machine import Machine
from llamalift.values.progress import ignore
from tests.standins.cloud import standin_for
from tests.standins.images import default_mirrors
from tests.support import assets
from tests.support.plans import plan

pytestmark = pytest.mark.hosts


def pytest_generate_tests(metafunc):
    real = metafunc.config.getoption("real_cloud")
    names = [real] if real else CLOUDS
    if "containers" in metafunc.fixturenames:
        marks = () if real else pytest.mark.exhaustive
        names = [pytest.param(name, marks=marks) for name in names if CLOUDS[name].rents_containers]
    metafunc.parametrize("name", names)


@pytest.fixture
def real(request):
    return request.config.getoption("real_cloud")


@pytest.fixture
def containers(real, request):
    """Asked for before `client`, it has a stand-in's containers really run."""
    if not real:
        request.getfixturevalue("lab")


@pytest.fixture
def client(name, real, clouds, monkeypatch):
    if real:
        for variable in [*os.environ, *assets.OUTER_ENVIRONMENT]:
            if variable.startswith((*CLOUDS[name].variables, "HOME")):
                monkeypatch.delenv(variable, raising=False)
                if variable in assets.OUTER_ENVIRONMENT:
                    monkeypatch.setenv(variable, assets.OUTER_ENVIRONMENT[variable])
    else:
        standin = clouds(name)
        if CLOUDS[name].rents_containers:
            # A container takes several reads to come and to go, and these need no pause.
            standin.intervals = {}
            monkeypatch.setattr(vast_api, "INTERVALS", dict.fromkeys(vast_api.INTERVALS, 0))
            monkeypatch.setattr(poll, "__defaults__", (0.5, None, 0.05))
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


@pytest.fixture
def order(client, name, user, request):
    """The launch of the cheapest offer. A container ends itself after half an hour."""
    cap = request.config.getoption("price_cap") or 2
    wanted = plan(machine={"cloud": name, "max_price": cap}, mirrors=default_mirrors())
    offers = client.search(wanted.machine, needs_of(wanted))
    assert all(o.cloud == name and o.price > 0 and o.gpus > 0 and o.gpu_mib > 4000 for o in offers)
    offer = rank_offers(wanted, offers, obstacle=partial(route_obstacle, wanted))[0]
    label, key = f"contract-{secrets.token_hex(4)}", project_ssh_key(Project(user.project))
    tags = {OWNER_TAG: label, STACK_TAG: label}
    order = LaunchRequest(offer, wanted.machine, label, public_key(key), label, tags)
    if not client.info.rents_containers:
        return replace(order, image=open_cloud(name, offer.region).image(offer, wanted.machine))
    image = lock_image(wanted, offer, None, pytest.fail, locked=False)
    return replace(order, image=str(image), cuda=image.cuda, deadline=time.time() + 1800)


@contextmanager
def launched(order):
    """Yield the machine's id, and stop the machine whatever happens."""
    offer = order.offer
    client = open_cloud(offer.cloud, offer.region)
    known = {"label": order.label, "cloud": offer.cloud, "offer": offer, "stop_timeout": 1500}
    machine, prepared = Machine(stack="", name="", **known), client.prepare(order)
    try:
        assert client.prepare(order) == prepared
        print(f"Launching {offer}. Should this be cut off, run `llamalift reap`.")
        answered = {"id": client.launch(order, prepared), "launched_at": time.time()}
        machine = machine.model_copy(update=answered)
        yield machine.id
    finally:
        if machine.id:
            if order.deadline and order.deadline < time.time():
                # It has deleted itself, so "not found" is no sign that it is yet to show.
                machine = machine.model_copy(update={"lag": 0})
            stop_machine(machine, ignore)
        delete_leftovers(machine, ignore)


def find_listed(client, machine_id):
    return next((each for each in client.billing() if each.id == machine_id), None)


def await_address(client, machine_id):
    return eventually(lambda: getattr(client.status(machine_id), "address", None), "it runs", 1200)


def test_a_machine_is_launched_listed_reached_and_stopped(name, real, order):
    client, offer = open_cloud(name, order.offer.region), order.offer
    before = {each.id for each in client.billing()}
    with launched(order) as machine_id:
        listed = eventually(lambda: find_listed(client, machine_id), "it is listed", 120)
        assert listed.id not in before
        address = await_address(client, machine_id)
        login = "root" if client.info.rents_containers else "ubuntu"
        status = client.status(machine_id)
        assert (address.user, status.state, status.fault) == (login, "running", None)
        assert (status.price or offer.price) == pytest.approx(offer.price, abs=0.01)
        if client.info.has_tags:
            assert order.tags.items() <= listed.tags.items()
            listed = find_listed(client, machine_id)
            assert (listed.offer.id, listed.region) == (offer.id, offer.region)
        if real:
            eventually(lambda: _host_key(address), "its sshd answers", 300)
    client.stop(machine_id)
    client.delete_prepared(order.label)
    assert find_listed(client, machine_id) is None
    assert getattr(client.status(machine_id), "state", "gone") == "gone"


def test_a_containers_log_vouches_for_its_host_key(containers, client, order):
    with launched(order) as machine_id:
        address = await_address(client, machine_id)
        offered = eventually(lambda: _host_key(address), "its sshd answers", 600)
        eventually(lambda: client.host_key_fingerprint(machine_id) == offered, "it is logged", 60)


def test_a_container_past_its_deadline_ends_itself_with_its_own_key(containers, client, order):
    def has_ended():
        listed = find_listed(client, machine_id)
        return listed is None or listed.status.state == "remnant"

    with launched(replace(order, deadline=time.time())) as machine_id:
        eventually(lambda: find_listed(client, machine_id), "it is listed", 120)
        eventually(has_ended, "it has ended itself", 1200)


def _host_key(address):
    """Return the fingerprint that an sshd shows, once it answers."""
    with (
        suppress(OSError, EOFError, paramiko.SSHException),
        socket.create_connection((address.host, address.port), 10) as link,
        paramiko.Transport(link) as transport,
    ):
        transport.start_client(timeout=10)
        return transport.get_remote_server_key().fingerprint
    return None
