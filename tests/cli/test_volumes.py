"""What each command says and does about a stack's volume. Most machines are rented below Pulumi."""

import os
import pty
import subprocess
import time

import pytest

from llamalift.project import records
from llamalift.targets.volumes import records as volume_records
from tests.standins.cloud import Refusal
from tests.support.renting import down, up

pytestmark = pytest.mark.exhaustive
hosts = pytest.mark.hosts


def write_stack(user, **machine):
    machine = {"cloud": "runpod", "volume": True, **machine}
    timeouts = {"ssh": 0.1}
    user.write_stack("dev", {"machine": machine, "models": "./tiny.gguf", "timeouts": timeouts})


def answer(user, typed, *words):
    """Run a command at a terminal on which the user types that, and return its output."""
    ours, its = pty.openpty()
    os.write(ours, typed.encode())
    options = {"cwd": user.project, "env": user.env, "capture_output": True, "text": True}
    done = subprocess.run([*user.program, *words], stdin=its, **options)
    os.close(its)
    os.close(ours)
    return done.stdout + done.stderr


@pytest.fixture
def cloud(project, clouds, user):
    write_stack(user)
    return clouds("runpod")


@pytest.fixture
def machine(project, cloud):
    return up(project, cloud="runpod", volume=50)


@pytest.fixture
def volume(project, machine):
    """The volume of a stack that is down. It costs $3.50 a month."""
    down(project)
    return machine.volume


@pytest.fixture
def lambda_cloud(clouds, user):
    """Its machines never answer SSH, so `up` ends as soon as it has rented one."""
    write_stack(user, cloud="lambda")
    cloud = clouds("lambda")
    cloud.intervals = {"any": 0, "launch": 0}
    return cloud


@pytest.fixture
def sold_out(project, lambda_cloud):
    """A volume beside which nothing is in stock."""
    volume = up(project, cloud="lambda", volume=True).volume
    down(project)
    for kind in ("gpu_1x_a6000", "gpu_2x_h100_sxm5"):
        lambda_cloud.kinds[kind]["regions_with_capacity_available"] = []
    lambda_cloud.make_host = None
    return volume


@hosts
def test_plan_prices_the_volume_and_makes_none(user, lambda_cloud):
    shown = user.run("plan", "-s", "dev", "--json").ok()
    (volume,) = shown.json["volumes"]
    assert (volume["id"], volume["size_gb"], lambda_cloud.volumes) == (None, 20, [])
    assert f"20 GB for ${volume['usd_per_month']:.2f} a month" in shown.stderr


def test_ups_question_has_the_price(user, lambda_cloud):
    user.run("up", "-s", "dev").fails(2, "and make a volume of 20 GB for $", "a month")
    assert lambda_cloud.volumes == []


def test_the_question_before_a_wait_has_the_price(user, lambda_cloud):
    write_stack(user, cloud="lambda", max_price=0.01)
    user.run("up", "-s", "dev", "--wait").fails(2, "Wait for stock", "make a volume of 20 GB for $")


def test_up_makes_the_volume_that_was_agreed_to(user, lambda_cloud):
    failed = user.run("up", "-s", "dev", "--yes").fails(1, "still billing")
    (volume,) = lambda_cloud.volumes
    assert lambda_cloud.billing[0].request["file_system_names"] == [volume.name]
    assert failed.text.count("goes on billing") == 1


def test_plain_pulumi_shows_the_price_and_says_that_destroy_keeps_it(user, lambda_cloud):
    preview = user.shell("pulumi preview -s dev").ok()
    assert ("make a volume of 20 GB for $" in preview.text, lambda_cloud.volumes) == (True, [])
    destroyed = user.shell("pulumi up -s dev -yf || pulumi destroy -s dev -yf").ok()
    assert "goes on billing" in destroyed.text.partition("Destroying")[2]
    assert (len(lambda_cloud.volumes), lambda_cloud.billing) == (1, [])


def test_yes_does_not_go_without_the_volume(user, lambda_cloud, sold_out):
    words = ("beside the volume", "--without-volume", "Nothing was rented", "goes on billing")
    user.run("up", "-s", "dev", "--yes").fails(1, *words)
    assert lambda_cloud.billing == []


def test_the_flag_goes_without_the_volume(user, lambda_cloud, sold_out):
    user.run("up", "-s", "dev", "--yes", "--without-volume").fails(1, "still billing")
    assert not lambda_cloud.billing[0].request.get("file_system_names")


def test_a_terminal_is_asked_whether_to_go_without(user, project, lambda_cloud, sold_out):
    assert "Go without the volume" in answer(user, "y\ny\n", "up", "-s", "dev")
    (machine,) = records.load(project)
    assert (machine.without_volume, len(lambda_cloud.volumes)) == (True, 1)


@hosts
def test_status_lists_it_with_no_machine_and_no_stack_file(user, volume):
    (user.project / "stacks/dev.yaml").unlink()
    shown = user.run("status", "-s", "dev", "--json").ok()
    assert [(each["id"], each["usd_per_month"]) for each in shown.json["volumes"]] == [
        (volume.id, 3.5)
    ]
    assert "$3.50 a month), which no machine uses" in shown.stderr


def test_status_of_all_adds_it_up(user, volume):
    assert "$3.50 a month for volumes" in user.run("status", "--all").ok().stdout


def test_status_shows_the_record_while_the_cloud_is_down(user, volume):
    shown = user.run("status", "-s", "dev", env={"RUNPOD_API_KEY": "wrong"}).ok()
    assert (volume.name in shown.stdout, "cannot ask" in shown.stderr) == (True, True)


@hosts
def test_reap_lists_it_once_and_keeps_it(user, cloud, volume):
    shown = user.run("reap", "--json").ok()
    assert [(each["id"], each["stack"]) for each in shown.json["volumes"]] == [(volume.id, "dev")]
    assert (shown.stderr.count(volume.name), len(cloud.volumes)) == (1, 1)


@hosts
def test_down_keeps_it_and_says_what_it_costs(user, cloud, machine):
    said = user.run("down", "--yes").ok().stdout
    assert "$3.50 a month) goes on billing" in said
    assert (cloud.billing, len(cloud.volumes)) == ([], 1)


def test_down_names_the_volume_of_another_stack(user, project, volume):
    up(project, "other", cloud="runpod")
    assert volume.name in user.run("down", "--yes", "--json").ok().json["still_billing"][0]


def test_down_with_nothing_running_names_it(user, volume):
    assert volume.name in user.run("down").ok().text


@hosts
def test_purge_stops_the_machine_and_deletes_it(user, cloud, machine):
    shown = user.run("down", "--purge", "--yes", "--json").ok().json
    assert [each["id"] for each in shown["deleted_volumes"]] == [machine.volume.id]
    assert (cloud.billing, cloud.volumes, shown["volumes"]) == ([], [], [])


def test_purge_needs_neither_a_machine_nor_the_key(user, cloud, volume):
    write_stack(user, volume=False)
    user.run("down", "--purge", "--yes").ok()
    assert cloud.volumes == []


def test_purge_waits_for_a_volume_that_is_not_listed_yet(user, project, cloud, volume):
    (record,) = volume_records.load(project)
    unanswered = {"volume": volume.model_copy(update={"id": ""}), "listed_by": time.time() + 600}
    volume_records.save(project, record.model_copy(update=unanswered))
    lagging = [{"networkVolumes": []}] * 2
    cloud.reshaped["GET /network-volumes"] = lambda answer: lagging.pop() if lagging else answer
    user.run("down", "-s", "dev", "--purge", "--yes").ok()
    assert (cloud.volumes, volume_records.load(project)) == ([], [])


def test_purge_asks_first(user, cloud, volume):
    user.run("down", "-s", "dev", "--purge").fails(2, "Delete the volume", "--yes")
    assert len(cloud.volumes) == 1


def test_purge_is_refused_for_a_protected_stack(user, cloud, volume):
    write_stack(user, protect=True)
    user.run("down", "-s", "dev", "--purge", "--yes").fails(2, "protected")
    assert len(cloud.volumes) == 1


def test_purge_waits_until_the_machine_has_let_go(user, cloud, machine):
    delete = f"DELETE /network-volumes/{machine.volume.id}"
    cloud.faults[delete] = [Refusal(409, "conflict", "attached")] * 2
    user.run("down", "--purge", "--yes").ok()
    assert (cloud.volumes, cloud.faults[delete]) == ([], [])


def test_a_purge_that_fails_has_stopped_the_machine(user, cloud, machine):
    cloud.faults["GET /network-volumes"] = [Refusal(403, "forbidden", "no")] * 9
    user.run("down", "--purge", "--yes").fails(1, "Nothing was purged", "goes on billing")
    assert (cloud.billing, len(cloud.volumes)) == ([], 1)


def test_forget_drops_the_volume_of_another_account(user, cloud, volume):
    user.run("down", "-s", "dev", "--forget", env=cloud.OTHER_ACCOUNT).ok()
    assert volume.name not in user.run("status", "-s", "dev", env=cloud.OTHER_ACCOUNT).ok().text
