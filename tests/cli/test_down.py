"""Machines that Pulumi, the checkout or the key has lost sight of. None of them answers SSH."""

import shutil

import pytest

from llamalift.project.scaffold import write_project
from tests.standins.quantacloud import OTHER_KEY

pytestmark = pytest.mark.hosts


@pytest.fixture(autouse=True)
def stack(user, cloud):
    stack = {"machine": {"cloud": "quantacloud"}, "models": "./tiny.gguf", "timeouts": {"ssh": 0.1}}
    user.write_stack("dev", stack)
    return stack


def rent(user, message="still billing"):
    return user.run("up", "-s", "dev", "--yes").fails(1, message)


def test_a_machine_that_never_became_ready_is_in_pulumis_state(user, cloud):
    rent(user)
    assert cloud.billing[0].id in user.shell("pulumi stack export -s dev").ok().stdout
    user.run("down", "--yes").ok()
    assert cloud.billing == []


def test_plain_destroy_stops_a_machine_that_only_the_record_knows(user, cloud):
    rent(user)
    urn = "urn:pulumi:dev::llamalift::llamalift:index:LlamaServer$llamalift:index:Machine::llama"
    user.shell(f"pulumi state delete '{urn}' -s dev --yes; pulumi destroy -s dev --yes").ok()
    assert cloud.billing == []


def test_plain_destroy_does_not_pass_over_a_record_that_it_cannot_read(user, cloud):
    rent(user)
    for path in user.home.parent.glob("**/machines/**/*.json"):
        path.write_text("")
    urn = "urn:pulumi:dev::llamalift::llamalift:index:LlamaServer$llamalift:index:Machine::llama"
    script = f"pulumi state delete '{urn}' -s dev --yes; pulumi destroy -s dev --yes --skip-preview"
    user.shell(script).fails(255, "cannot be read")


def test_one_projects_exports_do_not_work_in_another(user, cloud, tmp_path):
    rent(user)
    write_project(tmp_path / "other")
    user.shell(f"cd {tmp_path}/other; pulumi destroy -s dev --yes").fails(255, "another project")
    assert len(cloud.billing) == 1


def test_the_machine_of_a_deleted_checkout_is_named_and_can_be_stopped(user, cloud, tmp_path):
    rent(user)
    shutil.rmtree(user.project)
    user.project = tmp_path / "again"
    write_project(user.project)
    machine = cloud.billing[0].id
    assert f"down --machine {machine}" in user.run("down").ok().stderr
    user.run("down", "--machine", machine, "--yes", cwd="/").ok()
    assert cloud.billing == []
    assert "billing" not in user.run("status").ok().text


def test_an_unanswered_launch_is_looked_for_although_it_took_the_last_stock(user, cloud, stack):
    user.write_stack("dev", {**stack, "timeouts": {"ssh": 0.1, "boot": 0.5, "lag": 0.1}})
    cloud.faults["POST /deployments"] = ["drop"]
    assert rent(user, "got no answer").text.count("may be billing") == 1
    cloud.offers.clear()
    user.run("up", "-s", "dev").fails(1, f"has since gained {cloud.billing[0].id}")
    user.run("down", "--yes").fails(1, cloud.billing[0].id, "--forget")
    assert "Forgot" in user.run("down", "--forget").ok().stderr
    assert len(cloud.billing) == 1


def test_another_accounts_machine_is_dropped_only_on_request(user, cloud):
    rent(user)
    user.env["QUANTACLOUD_API_KEY"] = OTHER_KEY
    user.run("down", "--yes").fails(2, "another quantacloud account", "--forget")
    user.run("down", "--forget").ok()
    assert user.run("status", "-s", "dev", "--json").ok().json["state"] == "absent"
