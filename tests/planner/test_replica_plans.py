"""Which host and which port each replica gets, where nothing is rented."""

import pytest

from llamalift.errors import BadInput
from llamalift.planner.replicas import choose_beside, plan_replicas, read_choice, recorded_replicas
from llamalift.project import records
from llamalift.project.project import Project
from llamalift.spec.load import load_spec, parse_spec
from llamalift.spec.sections.machine import MachineSpec
from llamalift.values.intent import Intent, ReplicaChoice
from llamalift.values.machine import Address, replica_name
from tests.support.plans import plan
from tests.support.stacks import machine


def read(keys, more=""):
    return parse_spec(f"machine: {{{keys}}}\nmodels: a/b\n{more}", "dev.yaml")


@pytest.fixture
def project(user):
    return Project(user.project)


def plans_of(project, spec, intent=None):
    told = read_choice(intent or Intent(), spec, "dev", "llama")
    choice = told or choose_beside(spec, "dev", recorded_replicas(project, "dev", "llama"))
    base = plan().model_copy(update={"machine": spec.machine, "server": spec.server})
    plans = plan_replicas(project, spec, base, choice)
    return dict(zip(choice.numbers, plans.values(), strict=True))


def hosts_in(plans):
    return {number: str(each.machine.login) for number, each in plans.items()}


@pytest.mark.parametrize("typed", ["[a, ubuntu@b:2222]", "'a, ubuntu@b:2222,'"])
def test_each_listed_host_is_read_as_one_host_is(typed):
    spec = read(f"cloud: ssh, host: {typed}")
    assert [str(each) for each in spec.machine.logins] == ["a", "ubuntu@b:2222"]
    assert (spec.machine.host, spec.replicas.min, spec.replicas.max) == ("a", 2, 2)


def test_a_dump_keeps_the_listed_hosts():
    spec = read("cloud: ssh, host: [me@a:2222, b, 'c:22', '::1']")
    assert type(spec)(**spec.plain()).machine.logins == spec.machine.logins


def test_a_copy_for_another_host_forgets_the_list():
    listed = MachineSpec(cloud="ssh", host=["a", "b"])
    assert listed.model_copy(update={"host": "c"}).logins == (Address(host="c"),)


def test_listed_hosts_are_inherited(user):
    user.write_stack("base", {"machine": {"cloud": "ssh", "host": ["a", "b"]}, "models": "a/b"})
    user.write_stack("dev", {"extends": "base.yaml", "machine": {"user": "me"}})
    spec = load_spec(user.project / "stacks/dev.yaml")
    assert ([str(each) for each in spec.machine.logins], spec.replicas.max) == (["me@a", "me@b"], 2)


def test_a_program_may_list_hosts_too():
    listed = MachineSpec(cloud="ssh", host=["me@a", "b"])
    assert (listed.user, [str(each) for each in listed.logins]) == ("me", ["me@a", "b"])


@pytest.mark.parametrize(
    ("keys", "more", "words"),
    [
        ("cloud: ssh, host: [a, b]", "replicas: 3", "dev.yaml:3: replicas: 3 replicas need a host"),
        ("cloud: ssh, host: a", "replicas: 2", "machine.host names 1"),
        ("cloud: ssh, host: [a, me@A:22]", "", "lists a twice"),
        ("cloud: ssh, host: [a, -oProxyCommand=x]", "", "not a name that SSH takes"),
        ("cloud: ssh, host: [a, [b]]", "", "machine.host"),
        ("cloud: ssh, host: [a, me@b], user: you", "", "different users"),
        ("cloud: ssh, host: []", "", "needs host"),
        (f"cloud: ssh, host: {[f'h{n}' for n in range(101)]}", "", "more than 100 hosts"),
        ("cloud: slurm, host: [a, b], slurm: {scratch: /s}", "", "one login node"),
        ("cloud: local", "replicas: 2\nserver: {gateway: {members: ann}}", "one gateway"),
    ],
    ids=range(10),
)
def test_hosts_that_cannot_take_the_replicas_are_refused(keys, more, words):
    with pytest.raises(BadInput, match=words):
        read(keys, more)


@pytest.mark.parametrize(
    ("before", "listed", "more", "after"),
    [
        ({}, "[a, b]", "", {1: "a", 2: "b"}),
        ({1: "a"}, "[b, a]", "", {1: "a", 2: "b"}),
        ({1: "a", 2: "b", 3: "c"}, "[c, b, a]", "", {1: "a", 2: "b", 3: "c"}),
        ({1: "a", 2: "b", 3: "c"}, "[c, b]", "", {2: "b", 3: "c"}),
        ({1: "a", 2: "b"}, "b", "", {2: "b"}),
        ({2: "b"}, "[a, b]", "", {1: "a", 2: "b"}),
        ({2: "b"}, "c", "", {2: "c"}),
        ({1: "a", 2: "b"}, "[c, a]", "", {1: "a", 2: "c"}),
        ({1: "a", 2: "b"}, "[me@b, me@a]", "", {1: "me@a", 2: "me@b"}),
        ({1: "b"}, "[a, b, c]", "replicas: 1", {1: "b"}),
    ],
)
def test_a_replica_keeps_its_host(project, before, listed, more, after):
    for number, host in before.items():
        name = replica_name("llama", number)
        records.save(project, machine(project, name=name, cloud="ssh", address=Address(host=host)))
    assert hosts_in(plans_of(project, read(f"cloud: ssh, host: {listed}", more))) == after


def test_a_colleague_with_no_records_moves_no_replica(project):
    hosts = {1: Address(host="b"), 2: Address(host="a")}
    told = Intent(replicas=ReplicaChoice(stack="dev", numbers=(1, 2), hosts=hosts))
    intent = Intent.from_variables(told.as_variables())
    assert hosts_in(plans_of(project, read("cloud: ssh, host: [a, b]"), intent)) == {1: "b", 2: "a"}


def test_a_program_that_is_told_of_one_replica_reads_no_records(project, monkeypatch):
    from llamalift.infra import component, resources  # Pulumi is slow to load

    monkeypatch.setattr("pulumi.get_stack", lambda: "dev")
    monkeypatch.delattr(records, "load")  # with a team's bucket, it would load boto3
    told = Intent(replicas=ReplicaChoice(stack="dev", numbers=(2,)))
    plans = component._plan_replicas(project, read("cloud: local"), plan(), "llama", told)
    (replica,) = resources.list_replicas(project, "llama", plans, (), 2)
    assert replica.name == replica_name("llama", 2)


def test_a_second_host_leaves_the_first_ones_plan_as_it_is(project):
    alone = plans_of(project, read("cloud: ssh, host: me@a"))
    assert plans_of(project, read("cloud: ssh, host: [me@a, b]"))[1] == alone[1]


def test_local_replicas_take_the_next_ports(project):
    plans = plans_of(project, read("cloud: local", "replicas: 3"))
    assert [each.server.port for each in plans.values()] == [8080, 8081, 8082]


def test_a_port_past_the_last_is_refused(project):
    with pytest.raises(BadInput, match="replica 2 would listen on 65536"):
        plans_of(project, read("cloud: local", "replicas: 2\nserver: {port: 65535}"))
