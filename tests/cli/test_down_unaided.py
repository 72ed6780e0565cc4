"""Stopping when the operator's disk, records or proxy are at fault. Renting is below Pulumi."""

import pytest

from llamalift.errors import LlamaliftError
from llamalift.project import records
from llamalift.values.machine import Limits
from tests.standins.proxy import Proxy
from tests.support.faults import SmallDisk
from tests.support.renting import up

pytestmark = pytest.mark.hosts


def copies_of_records(user):
    return [*user.state.glob("machines/*.json"), *user.project.glob(".llamalift/machines/*/*")]


def damage_records(user):
    for path in copies_of_records(user):
        path.write_bytes(path.read_bytes()[:40])


@pytest.mark.parametrize("how", ["full", "read-only"])
def test_each_command_stops_its_machine_on_a_disk_that_takes_no_write(project, cloud, user, how):
    late, _, named = (up(project, stack) for stack in ("late", "dev", "named"))
    aged = {"limits": Limits(max_hours=1, enforce="reap"), "launched_at": late.launched_at - 7200}
    records.save(project, late.model_copy(update=aged))
    commands = [["reap"], ["down", "-s", "dev", "--yes"], ["down", "--machine", named.id, "--yes"]]
    with SmallDisk(user) as disk:
        disk.spoil(how)
        for done, words in enumerate(commands, 1):
            assert "records could not be updated" in user.run(*words).ok().text
            assert len(cloud.billing) == len(commands) - done


def test_lambda_is_asked_although_its_pace_cannot_be_written_down(project, clouds, user):
    cloud = clouds("lambda")
    cloud.intervals = {"any": 0, "launch": 0}
    up(project, cloud="lambda")
    with SmallDisk(user) as disk:
        disk.spoil("read-only")
        user.run("down", "--yes").ok()
    assert cloud.billing == []


def test_an_unanswered_launch_is_found_on_a_full_disk(project, cloud, user):
    machine = up(project)
    records.save(project, machine.model_copy(update={"id": None, "host_key": None}))
    (user.state / "ssh/known_hosts").unlink()
    with SmallDisk(user) as disk:
        disk.spoil("full")
        assert f"Stopped {machine.id}" in user.run("down", "--yes").ok().stdout
    assert cloud.billing == []


def test_a_log_that_takes_no_write_does_not_hold_up_the_stop(project, cloud, user):
    up(project)
    with open("/dev/full", "w") as log, user.start("down", "--yes", stderr=log) as process:
        assert "confirms that it has ended" in process.stdout.read()
    assert cloud.billing == []


def test_a_damaged_record_is_never_taken_for_no_machine(project, cloud, user):
    machine = up(project)
    damage_records(user)
    user.run("down", "--yes").fails(1, "cannot be read", f"could be asked: {machine.id}")
    assert "No machine is billing" not in user.run("reap").fails(1, "cannot be read").text
    status = user.run("status", "-s", "dev", "--json").ok().json
    assert (status["state"], "cannot be read" in status["reason"]) == ("broken", True)
    every = user.run("status", "--all", "--json").ok()
    assert {each["stack"]: each["state"] for each in every.json["stacks"]}["dev"] == "broken"
    assert "Billing now: at least" in every.stderr

    user.run("down", "--machine", machine.id, "--yes").ok()
    user.run("down", "-s", "dev", "--forget").ok()
    assert (cloud.billing, copies_of_records(user)) == ([], [])


def test_no_second_machine_is_rented_over_a_damaged_record(project, cloud, user):
    up(project)
    damage_records(user)
    with pytest.raises(LlamaliftError, match="cannot be read"):
        up(project)
    assert len(cloud.deployments) == 1


def test_the_machine_of_a_damaged_record_is_found_by_its_tag(project, clouds, user):
    cloud = clouds("aws")
    machine = up(project, cloud="aws")
    theirs = cloud.stranger(tags={"llamalift-stack": machine.label, "llamalift-owner": "another"})
    damage_records(user)
    assert f"Stopped {machine.id}" in user.run("down", "--yes").ok().stdout
    assert (cloud.billing, cloud.leftovers(), copies_of_records(user)) == ([theirs], [], [])
    (past,) = records.all_histories(project)
    assert (past.machine.price, past.reason) == (machine.price, "it was taken down")


def test_forget_first_looks_for_the_machine_of_a_damaged_record(project, clouds, user):
    cloud = clouds("aws")
    up(project, cloud="aws")
    damage_records(user)
    user.run("down", "-s", "dev", "--forget", "--yes").ok()
    assert (cloud.billing, copies_of_records(user)) == ([], [])


def test_a_machine_whose_copy_failed_is_not_stopped_by_its_tag(project, clouds, user):
    cloud = clouds("aws")
    machine = up(project, "unfiled", cloud="aws")
    kept = {"keep": ("~/out",), "bucket": "s3://no-such-bucket"}
    records.save(project, machine.model_copy(update=kept))
    (damaged := user.state / "machines/unfiled-00000000.json").touch()
    user.run("down", "--yes").fails(1, "Cannot copy", "cannot be read")
    assert (len(cloud.billing), damaged.exists()) == (1, True)


def test_one_damaged_copy_of_a_record_hides_nothing(project, cloud, user):
    machine = up(project)
    next(user.state.glob("machines/*.json")).write_text("")
    assert (records.load(project), records.damaged(project)) == ([machine], [])


def test_down_asks_the_cloud_under_ordinary_proxy_variables(project, cloud, user):
    through, around = up(project, "through"), up(project, "around")
    unset = dict.fromkeys(["http_proxy", "https_proxy", "all_proxy", "no_proxy"])
    unset |= {name.upper(): None for name in unset}
    with Proxy() as proxy:
        socks = {**unset, "ALL_PROXY": f"socks5://{proxy.address}"}
        exempt = {**socks, "no_proxy": "localhost,127.0.0.1,[::1],fd00::/8"}
        user.run("down", "-s", around.stack, "--yes", env=exempt).ok()
        assert (proxy.asked, len(cloud.billing)) == ([], 1)
        user.run("down", "--machine", through.id, "--yes", env=socks).ok()
        assert proxy.asked
    assert cloud.billing == []
