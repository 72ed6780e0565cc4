"""An answer of an unknown shape is an error, and never an empty account."""

import pytest

from llamalift.clouds import open_cloud
from llamalift.clouds.protocol import LaunchRequest, NoCloudAnswer
from llamalift.errors import LlamaliftError
from llamalift.project import records
from llamalift.project.keys import project_ssh_key, public_key
from llamalift.project.project import Project
from llamalift.spec.sections.machine import MachineSpec
from llamalift.storage.stores import store_at
from llamalift.values.intent import Intent
from llamalift.values.progress import ignore
from llamalift.workflows.reap.sweep import Reaper
from tests.standins.quantacloud import offer
from tests.standins.web import StandIn
from tests.support.renting import down, has_ended, hurry, up

UNKNOWN = "shape that llamalift does not know"
RUNPOD_ROW = {"id": "a", "name": "llamalift-dev", "status": "STARTING"}
LAMBDA_ROW = {"id": "a", "status": "active", "name": "llamalift-dev"}
LAMBDA_KIND = {"instance_type": {}, "regions_with_capacity_available": [{"name": "us-east-1"}]}
MACHINES = {
    "quantacloud": "GET /deployments",
    "lambda": "GET /instances",
    "aws": "DescribeInstances",
}


def xml(content):
    return f"<Response>{content}</Response>".encode()


def odd_row(name):
    return xml(f"<{name}><item><other>1</other></item></{name}>")


def renamed(name):
    """Moves the rows of a cloud's list of machines under another key."""
    if name == "aws":
        return lambda body: body.replace(b"reservationSet", b"machineSet")
    return lambda body: (
        {"data": {"rows": body["data"]}} if name == "lambda" else {"rows": body["data"]}
    )


ANSWERS = [
    ("quantacloud", "billing", "GET /deployments", {"deployments": []}),
    ("quantacloud", "billing", "GET /deployments", {"data": None}),
    ("quantacloud", "billing", "GET /deployments", {"data": {}}),
    ("quantacloud", "billing", "GET /deployments", []),
    ("quantacloud", "billing", "GET /deployments", {"data": [{"id": "a", "state": "active"}]}),
    ("quantacloud", "billing", "GET /deployments", {"data": [{"id": None, "status": "active"}]}),
    ("quantacloud", "billing", "GET /deployments", {"data": [], "hasMore": True}),
    ("quantacloud", "billing", "GET /deployments", {"data": [], "totalElements": 3}),
    ("quantacloud", "billing", "GET /deployments", {"data": [{"id": 1, "status": "failed"}] * 100}),
    ("quantacloud", "offers", "GET /offers", {"data": [offer("l40s", "L40S", 48, 1)]}),
    ("quantacloud", "offers", "GET /offers", {"offers": [{"gpu": {"count": 1}}]}),
    ("quantacloud", "offers", "GET /offers", {"offers": [{"isAvailable": False}, {"id": "a"}]}),
    ("quantacloud", "prepare", "GET /users/me/ssh-keys", {}),
    ("quantacloud", "prepare", "GET /users/me/ssh-keys", [{"id": "a", "sha256": "b"}]),
    ("quantacloud", "prepare", "POST /users/me/ssh-keys", {"key": {"id": "a"}}),
    ("quantacloud", "account", "GET /account", []),
    ("lambda", "billing", "GET /instances", {"instances": []}),
    ("lambda", "billing", "GET /instances", {"data": {}}),
    ("lambda", "billing", "GET /instances", {"data": [{"id": "a", "state": "active"}]}),
    ("lambda", "billing", "GET /instances", {"data": [LAMBDA_ROW]}),
    ("lambda", "billing", "GET /instances", {"data": [{**LAMBDA_ROW, "tags": [{"Key": "a"}]}]}),
    ("lambda", "billing", "GET /instances", {"data": [], "page_token": "again"}),
    ("lambda", "offers", "GET /instance-types", {"data": []}),
    ("lambda", "offers", "GET /instance-types", {"data": {"gpu_1x_a10": {"regions": []}}}),
    ("lambda", "offers", "GET /instance-types", {"data": {"gpu_1x_a10": LAMBDA_KIND}}),
    ("lambda", "account", "GET /ssh-keys", {"data": {}}),
    ("lambda", "prepare", "GET /ssh-keys", {"data": [{"id": "a", "name": "b", "key": "c"}]}),
    ("lambda", "other_costs", "GET /filesystems", {"data": {}}),
    ("runpod", "account", "GET /pods", {"items": []}),
    ("runpod", "billing", "GET /pods", {"items": []}),
    ("runpod", "billing", "GET /pods", {"pods": [{"id": "a", "desiredStatus": "RUNNING"}]}),
    ("runpod", "billing", "GET /pods", {"pods": [{**RUNPOD_ROW, "env": None}]}),
    ("runpod", "billing", "GET /pods", {"pods": [], "pagination": {"hasNextPage": True}}),
    ("runpod", "offers", "GET /catalog/gpus", {"gpus": [{"id": "a", "securePrice": 1}]}),
    ("runpod", "volumes", "GET /network-volumes", {"volumes": []}),
    ("aws", "billing", "DescribeInstances", xml("<machineSet/>")),
    ("aws", "billing", "DescribeInstances", xml("<machineSet/><nextToken>a</nextToken>")),
    ("aws", "billing", "DescribeInstances", xml("<reservationSet/><nextToken>a</nextToken>")),
    ("aws", "billing", "DescribeInstances", odd_row("reservationSet")),
    ("aws", "billing", "DescribeRegions", xml("<regionInfo/>")),
    ("aws", "other_costs", "DescribeVolumes", odd_row("volumeSet")),
    ("aws", "offers", "DescribeInstanceTypeOfferings", odd_row("instanceTypeOfferingSet")),
    ("aws", "prepare", "DescribeSubnets", odd_row("subnetSet")),
    ("aws", "prepare", "DescribeSecurityGroups", odd_row("securityGroupInfo")),
    ("aws", "delete_prepared", "DescribeKeyPairs", odd_row("keySet")),
]


@pytest.fixture
def start(clouds, monkeypatch):
    hurry(monkeypatch.setattr)

    def start(name):
        cloud = clouds(name)
        cloud.intervals = {"any": 0, "launch": 0}
        return cloud

    return start


@pytest.fixture
def project(user):
    return Project(user.project)


@pytest.mark.parametrize(("name", "method", "call", "answer"), ANSWERS)
def test_an_answer_of_another_shape_is_an_error(start, project, name, method, call, answer):
    cloud, client, wanted = start(name), open_cloud(name), MachineSpec(cloud=name)
    arguments = {"offers": [wanted], "delete_prepared": ["dev"]}.get(method, [])
    if method == "prepare":
        key = public_key(project_ssh_key(project))
        arguments = [LaunchRequest(client.offers(wanted)[0], wanted, "dev", key)]
        # Each try may have registered it, and the next must not find that.
        cloud.reshaped["GET /users/me/ssh-keys"] = lambda _: []
    cloud.reshaped[call] = lambda _: answer
    with pytest.raises(NoCloudAnswer, match=UNKNOWN):
        getattr(client, method)(*arguments)


@pytest.mark.parametrize(
    ("name", "path"), [("quantacloud", "deployments"), ("lambda", "instances")]
)
def test_a_machine_with_no_status_is_not_taken_for_one_that_boots(start, name, path):
    cloud = start(name)
    machine_id = cloud.stranger().id
    cloud.reshaped[f"GET /{path}/{machine_id}"] = lambda _: {"data": {"state": "active"}}
    with pytest.raises(NoCloudAnswer, match="it lacks 'status'"):
        open_cloud(name).status(machine_id)


def test_a_sold_out_cloud_is_no_error(start):
    cloud = start("lambda")
    for name in [name for name in cloud.kinds if name.startswith("gpu")]:
        cloud.kinds[name]["regions_with_capacity_available"] = []
    assert open_cloud("lambda").offers(MachineSpec(cloud="lambda")) == []


def test_accounts_that_the_cloud_does_not_name_still_differ(start, monkeypatch):
    cloud = start("quantacloud")
    cloud.reshaped["GET /account"] = lambda body: {"user": body}
    first = open_cloud("quantacloud").account()
    monkeypatch.setenv(*next(iter(cloud.OTHER_ACCOUNT.items())))
    assert open_cloud("quantacloud").account() != first


@pytest.mark.parametrize("name", MACHINES)
def test_nothing_is_rented_on_an_account_whose_list_cannot_be_read(start, project, name):
    cloud = start(name)
    cloud.reshaped[MACHINES[name]] = renamed(name)
    with pytest.raises(LlamaliftError, match=rf"{UNKNOWN}(.|\n)*Nothing was rented"):
        up(project, cloud=name)
    assert cloud.deployments == []


@pytest.fixture(params=MACHINES)
def lost(request, start, project):
    """A cloud that rented a machine without saying so, and whose list has changed shape since."""
    name, cloud = request.param, start(request.param)

    def lose(body):
        cloud.reshaped[MACHINES[name]] = renamed(name)
        return xml("") if name == "aws" else {"data": {}}

    cloud.reshaped[cloud.LAUNCH] = lose
    with pytest.raises(LlamaliftError, match=rf"{UNKNOWN}(.|\n)*may be billing"):
        up(project, cloud=name)
    return cloud


def test_a_lost_launch_is_not_sent_again(lost, project):
    assert len(lost.deployments) == 1
    assert [machine.phase == "unanswered" for machine in records.load(project)] == [True]


def test_down_does_not_forget_a_lost_launch(lost, project):
    with pytest.raises(LlamaliftError, match="may be billing"):
        down(project)
    assert len(records.load(project)) == 1


def test_reap_does_not_count_as_having_seen_a_lost_launch(lost, project):
    reaper = Reaper([project], Intent(), ignore)
    reaper.run()
    assert UNKNOWN in reaper.problems[0]
    assert reaper.blind


def test_a_machine_that_neither_call_shows_has_not_ended(lost, project):
    (record,) = records.load(project)
    unknown = {"aws": "i-0123456789abcdef0"}.get(record.cloud, "0" * 32)
    assert not has_ended(project, record.model_copy(update={"id": unknown, "lag": 0}))


def test_reap_does_not_say_that_nothing_bills(cloud, user):
    cloud.stranger()
    cloud.reshaped["GET /deployments"] = renamed("quantacloud")
    assert "No machine is billing" not in user.run("reap").fails(1, UNKNOWN).text


class Proxy(StandIn):
    def handle(self, exchange):
        exchange.reply(200, b"<html><body>Sign in to the network</body></html>")


def test_a_proxys_page_is_not_a_team_with_no_machines(monkeypatch):
    for name in ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"):
        monkeypatch.setenv(name, "dummy")
    with Proxy("127.0.0.1") as proxy, pytest.raises(LlamaliftError, match="no list of objects"):
        store_at(f"s3://team?region=us-east-1&endpoint={proxy.url}").read(".llamalift/machines")
