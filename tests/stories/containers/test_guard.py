"""The guard and the host key in real containers of both clouds, across restarts."""

import json
import time

import pytest

from llamalift.errors import LlamaliftError
from llamalift.project import records
from llamalift.project.project import Project
from llamalift.targets.rented.guard import guard_digest
from tests.support.renting import down, status_of, target, up
from tests.support.waiting import until

pytestmark = pytest.mark.exhaustive

BOTH = pytest.mark.parametrize("name", ["runpod", "vast"])
SETTINGS = "/var/lib/llamalift-guard/settings.json"
STATE = "/run/llamalift-guard/state.json"
TIMEOUTS = {"boot": 120, "ssh": 120, "connect": 5}


@pytest.fixture
def project(lab, user):
    return Project(user.project)


@pytest.fixture
def rent(project, clouds):
    """Brings the stack's machine up on a cloud, and returns the stand-in and the machine."""
    started = {}

    def rent(name="runpod", warn=lambda text: None, **guard):
        if name not in started:
            started[name] = clouds(name)
            started[name].intervals = {}
        return started[name], up(project, warn=warn, timeouts=TIMEOUTS, guard=guard, cloud=name)

    return rent


def seconds_left(container):
    state = until(lambda: container.sh(f"cat {STATE} || true"), "the guard has spoken")
    return json.loads(state)["deadline"] - time.time()


def announced_ends(container):
    return [line for line in container.log().splitlines() if "ends itself at" in line]


@BOTH
def test_an_idle_container_ends_itself_without_the_accounts_key(rent, project, name):
    cloud, machine = rent(name, idle_minutes=0.2)
    (rental,) = cloud.billing
    key = cloud.variables[cloud.KEY_VARIABLE]
    places = "/etc /root /run /var/lib/llamalift* /dev/shm /proc/[0-9]*/environ"
    assert rental.host.sh(f"grep -rls {key} {places} || true") == ""
    assert key not in json.dumps(rental.request)
    until(lambda: not cloud.billing, "it has ended itself")
    down(project)
    assert "it was idle for 12 s" in records.history_of(project, machine).reason


@BOTH
def test_another_key_of_the_account_leaves_the_guard_as_it_is(rent, monkeypatch, name):
    cloud, machine = rent(name, max_hours=1)
    monkeypatch.setenv(cloud.KEY_VARIABLE, "another-key")
    assert guard_digest(machine) == machine.armed


def test_a_pod_whose_key_may_only_stop_it_stops(rent, project):
    cloud, machine = rent(max_hours=1)
    cloud.pods_may_delete = False
    cloud.billing[0].host.sh("cd /var/lib/llamalift/dev-*; echo enough >stop-request")
    until(lambda: cloud.billing[0].status == "EXITED", "it has stopped itself")
    assert not status_of(project, machine).alive
    down(project)
    assert cloud.billing == []


@BOTH
def test_a_container_that_is_never_reached_ends_itself(project, clouds, name):
    cloud = clouds(name)

    def die(progress):
        if progress.text.startswith("waiting for SSH"):
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        up(project, report=die, timeouts=TIMEOUTS, guard={"max_hours": 0.005}, cloud=name)
    until(lambda: not cloud.billing, "it has ended itself")


def test_with_reap_the_start_command_has_no_deadline(rent):
    cloud, _ = rent(max_hours=1, idle_minutes=5, enforce="reap")
    container = cloud.billing[0].host
    assert announced_ends(container) == []
    assert json.loads(container.sh(f"cat {SETTINGS}"))["acts"] is False


def test_a_restart_that_keeps_the_disk_keeps_the_guard_and_its_extension(rent, project):
    cloud, machine = rent("vast", max_hours=1)
    assert "limits of its launch" in target(project, machine).extend(machine, 7200)
    container = cloud.billing[0].host.restart(wipe=False)
    assert 2.9 * 3600 < seconds_left(container) < 3 * 3600
    assert len(announced_ends(container)) == 1


def test_a_guard_that_does_not_come_back_leaves_the_deadline_of_the_launch(rent):
    cloud, _ = rent("vast", max_hours=1)
    container = cloud.billing[0].host
    container.sh(f"rm {SETTINGS}")
    container.restart(wipe=False)
    until(lambda: len(announced_ends(container)) == 2, "the start command has taken over")
    assert "the guard does not start" in container.log()


def test_a_dropped_guard_stays_dropped_until_the_disk_is_lost(rent):
    said = []
    cloud, _ = rent(max_hours=1)
    rent(warn=said.append)
    assert ["brings back the limits of its launch" in text for text in said] == [True]
    container = cloud.billing[0].host.restart(wipe=False).await_ssh()
    assert len(announced_ends(container)) == 1
    container.restart().await_ssh()
    assert len(announced_ends(container)) == 2
    rent()
    assert container.sh("wc -c </var/lib/llamalift-container/start-guard") == "0"


def test_the_guards_state_lies_in_memory(rent):
    cloud, _ = rent(max_hours=1)
    assert cloud.billing[0].host.sh(f"readlink -f {STATE}").startswith("/dev/shm/")


@pytest.mark.parametrize("name", [pytest.param("runpod", marks=pytest.mark.hosts), "vast"])
def test_after_a_wipe_the_guard_has_its_old_deadline(rent, project, name):
    cloud, before = rent(name, max_hours=1)
    container = cloud.billing[0].host
    deadline = time.time() + seconds_left(container)
    container.restart()
    _, after = rent(name, max_hours=1)
    assert (after.id, after.address.port) == (before.id, container.port)
    assert after.host_key != before.host_key
    assert time.time() + seconds_left(container) == pytest.approx(deadline, abs=60)
    assert records.load(project, "dev") == [after]


@pytest.mark.parametrize(
    ("log", "words"), [("", "has changed"), ("llamalift host key: SHA256:" + "A" * 43, "log at")]
)
def test_a_new_host_key_for_which_the_log_does_not_vouch_is_refused(rent, project, log, words):
    cloud, before = rent(max_hours=1)
    container = cloud.billing[0].host.restart()
    container.log = lambda: log
    with pytest.raises(LlamaliftError, match=f"(?s){words}.*--accept-host-key"):
        rent(max_hours=1)
    assert records.load(project, "dev")[0].host_key == before.host_key


@pytest.mark.parametrize("log", ["", "llamalift host key: SHA256:" + "A" * 43])
def test_a_first_key_is_taken_on_sight_only_if_the_log_shows_none(project, clouds, log):
    cloud = clouds("runpod")

    def change_log(progress):
        if progress.text.startswith("waiting for SSH"):
            cloud.billing[0].host.log = lambda: log

    def boot():
        return up(project, report=change_log, timeouts=TIMEOUTS, cloud="runpod")

    if log:
        with pytest.raises(LlamaliftError, match="Another machine may answer"):
            boot()
    else:
        assert boot().host_key.startswith("ssh-ed25519 ")


def test_a_wipe_after_the_deadline_of_the_launch_ends_an_extended_container(rent, project):
    cloud, machine = rent(max_hours=0.0125)
    target(project, machine).extend(machine, 3600)
    until(lambda: time.time() > machine.launched_at + 50, "the deadline of the launch has passed")
    (pod,) = cloud.billing
    pod.host.restart()
    until(lambda: not cloud.billing, "it has ended itself")
    down(project)
    assert "and with that its extension" in records.history_of(project, machine).reason
