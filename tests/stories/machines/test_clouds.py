"""The whole job on AWS and on Lambda, through the CLI and the real Pulumi."""

import json
import shutil
import subprocess

import pytest

from tests.standins import lambda_cloud
from tests.standins.s3 import SECRET, names
from tests.support.lab.lab import ENGINE, RPC
from tests.support.user import User
from tests.support.waiting import until

pytestmark = pytest.mark.exhaustive


@pytest.fixture
def stack(lab, user, hub):
    hub.publish("a/b", {"m-Q4_K_M.gguf": user.model})
    return {
        "engine": {"install": "existing", "path": ENGINE, "backend": "rpc", "rpc": [RPC]},
        "models": [{"source": "a/b", "context": 512}],
    }


def up(user, *words, **options):
    return user.run("up", "-s", "dev", "--yes", "--json", *words, **options)


def status(user):
    return user.run("status", "-s", "dev", "--json").ok().json


def stored(user):
    files = [path for top in (user.home, user.project) for path in top.rglob("*") if path.is_file()]
    return user.transcript + "".join(path.read_text(errors="replace") for path in files)


@pytest.mark.hosts
def test_aws_serves_is_paused_and_protected_and_leaves_nothing(user, clouds, stack):
    aws = clouds("aws")
    machine = {"cloud": "aws", "gpu": "l4", "allow_ssh_from": "198.18.0.0/24", "protect": True}
    stack |= {"machine": machine, "guard": {"max_hours": 2}}
    user.write_stack("dev", stack)
    first = up(user, env={"CI": "true"}).ok()
    assert "g6.xlarge" in first.stderr
    assert "price of 2026-09-24" in first.stderr
    assert "THIS IS A CI RUNNER" in first.stderr
    assert first.json["proof"]["verdict"] == "full"
    (rental,) = aws.billing
    assert rental.host.sh("systemctl is-enabled llamalift-backstop.timer || true") != "enabled"

    aws.pause(rental)
    assert "its disk is kept" in status(user)["reason"]
    user.run("up", "-s", "dev").fails(2, "Start", "--yes")
    second = up(user).ok()
    assert "downloaded" not in second.stderr
    assert second.json["machine"]["id"] == rental.id
    assert second.json["machine"]["address"] != first.json["machine"]["address"]
    assert 1.9 * 3600 < status(user)["seconds_left"] < 2 * 3600

    user.run("down", "--yes").fails(2, "is protected")
    user.run("down", "--machine", rental.id, "--yes").fails(2, "is protected")
    user.write_stack("dev", {**stack, "machine": {**machine, "gpu": "t4"}})
    up(user, "--replace").fails(2, "is protected")
    user.shell("LLAMALIFT_REPLACE=1 pulumi up -s dev --yes -f").fails(255, "is protected")
    user.shell("pulumi destroy -s dev --yes -f").fails(255, "protect")
    assert aws.billing == [rental]

    user.write_stack("dev", {**stack, "machine": {**machine, "protect": False}})
    stranger = aws.stranger()
    down = user.run("down", "--yes", "--unprotect").ok()
    assert "Pulumi could not" not in down.stderr
    assert f"aws: {stranger.id} (g5.xlarge, running, $1.01 an hour)" in down.stdout
    assert (aws.billing, aws.leftovers()) == ([stranger], [])
    assert status(user)["stopped"]["reason"] == "it was taken down"
    assert SECRET not in stored(user)


@pytest.mark.hosts
def test_lambda_serves_within_its_rate_limits_and_a_failure_stops_it(user, clouds, stack):
    cloud = clouds("lambda")
    cloud.file_systems.append({"name": "datasets"})
    stack |= {"machine": {"cloud": ["quantacloud", "lambda"]}, "guard": {"on_failure": "destroy"}}
    user.write_stack("dev", stack)
    result = up(user).ok()
    assert "quantacloud is left out: it has no credentials" in result.stderr
    assert (result.json["machine"]["cloud"], result.json["proof"]["verdict"]) == ("lambda", "full")
    assert cloud.deployments[0].request["image"] == {"family": "gpu-base-22-04"}

    every = user.run("status", "--all", "--json").ok().json
    states = {each["stack"]: each["state"] for each in every["stacks"]}
    assert (states["dev"], states["local"], every["usd_per_hour"]) == ("ready", "absent", 1.09)

    stack["engine"]["path"] = "/opt/missing"
    user.write_stack("dev", stack)
    failed = up(user).fails(1, "was stopped, since guard.on_failure is destroy")
    assert ("still billing" in failed.text, cloud.billing) == (False, [])
    assert "on_failure" in status(user)["stopped"]["reason"]
    assert "the file system datasets" in user.run("down", "-s", "dev").ok().stdout
    assert not [s for s in (lambda_cloud.KEY, lambda_cloud.JUPYTER_TOKEN) if s in stored(user)]


def test_a_second_checkout_takes_over_a_stack_through_s3(user, cloud, s3, stack, tmp_path):
    endpoint = user.env["AWS_ENDPOINT_URL"].removeprefix("http://")
    options = f"endpoint={endpoint}&disableSSL=true&s3ForcePathStyle=true&region=us-east-1"
    user.run("init", "--backend", f"s3://team/state?{options}").ok()
    guard = {"max_hours": 1, "enforce": "reap"}
    user.write_stack("dev", {**stack, "machine": {"cloud": "quantacloud"}, "guard": guard})
    up(user).fails(2, "passphrase")
    user.env["PULUMI_CONFIG_PASSPHRASE"] = "the team's"
    # Two at once.
    with user.start("up", "-s", "dev", "--yes") as beside:
        first = up(user, env={"CI": "true"}).ok()
        assert "is ready" in beside.communicate()[0]
    assert "CI RUNNER" not in first.stderr
    user.run("extend", "2h").ok()

    colleague = User(tmp_path / "colleague")
    ignored = shutil.ignore_patterns(".llamalift")
    shutil.copytree(user.project, colleague.project, ignore=ignored, dirs_exist_ok=True)
    colleague.env |= {k: v for k, v in user.env.items() if not k.startswith(("HOME", "XDG"))}
    seen = status(colleague)
    assert (seen["state"], seen["machine"]["id"]) == ("ready", first.json["machine"]["id"])
    assert seen["seconds_left"] > 2 * 3600
    assert [m["verdict"] for m in colleague.run("reap", "--json").ok().json["machines"]] == [
        "running"
    ]

    # The lock of a Pulumi that has died on this computer, and one of another computer's.
    lock = "state/.pulumi/locks/organization/llamalift/dev/a.json"
    with subprocess.Popen(["hostname"], stdout=subprocess.PIPE, text=True) as dead:
        holder = {"pid": dead.pid, "hostname": dead.communicate()[0].strip(), "username": "root"}
    s3.put_object(Bucket="team", Key=lock, Body=json.dumps({**holder, "hostname": "elsewhere"}))
    up(colleague).fails(1, "root on elsewhere", "pulumi cancel")
    s3.put_object(Bucket="team", Key=lock, Body=json.dumps(holder))
    assert up(colleague).ok().json["proof"]["pid"] == first.json["proof"]["pid"]
    assert lock not in names(s3)

    assert "Pulumi could not" not in colleague.run("down", "--yes").ok().stderr
    assert (len(cloud.deployments), cloud.billing) == (1, [])
    until(lambda: status(user)["state"] == "absent", "the first checkout knows")
    assert status(user)["guard"] is None
