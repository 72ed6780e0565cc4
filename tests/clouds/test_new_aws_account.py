"""A new AWS account gets a machine, or the exact next step."""

import os
import pty
import re
import subprocess
from pathlib import Path
from types import SimpleNamespace

import pytest
from botocore.credentials import AssumeRoleProvider

from llamalift.clouds import open_cloud
from llamalift.clouds.aws import api
from llamalift.errors import BadInput, LlamaliftError
from llamalift.project import records
from llamalift.project.project import Project
from llamalift.storage.bucket import Item
from llamalift.storage.stores import store_at
from tests.standins.cloud import Refusal
from tests.support.renting import hurry, up

EAST, WEST = "us-east-1", "eu-west-1"
KEYS = ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_DEFAULT_REGION")
MFA_PROFILES = """\
[profile me]
aws_access_key_id = dummy
aws_secret_access_key = dummy
[profile admin]
role_arn = arn:aws:iam::100000000000:role/admin
source_profile = me
mfa_serial = arn:aws:iam::100000000000:mfa/me
[profile gpu]
role_arn = arn:aws:iam::100000000000:role/gpu
source_profile = admin
"""


@pytest.fixture
def project(doorways, user, monkeypatch):
    hurry(monkeypatch.setattr)
    return Project(user.project)


@pytest.fixture
def aws(clouds):
    return clouds("aws")


@pytest.fixture
def home(aws, user, monkeypatch):
    """That of a user who has exported no keys and no region."""
    for name in KEYS:
        monkeypatch.delenv(name)
        del user.env[name]
    monkeypatch.setenv("HOME", str(user.home))
    (user.home / ".aws").mkdir()
    api._session.cache_clear()
    return Path(user.home)


def test_a_small_quota_leads_on_to_the_next_type_that_it_allows(project, aws):
    aws.quotas = {(EAST, "g", False): 4}
    aws.has_stock = lambda kind, zone: kind not in ("g4dn.xlarge", "g6.xlarge")
    assert up(project, cloud="aws").offer.id == "g5.xlarge"


def test_a_wait_for_stock_outlasts_a_quota_that_rules_out_only_larger_types(
    project, aws, monkeypatch
):
    aws.quotas, rounds = {(EAST, "g", False): 4}, []
    aws.has_stock = lambda kind, zone: len(rounds) > 1
    monkeypatch.setenv("LLAMALIFT_WAIT", "1")

    def count(progress):
        if "waiting for stock" in progress.text:
            rounds.append(progress)

    assert up(project, report=count, cloud="aws", gpu="t4").offer.id == "g4dn.xlarge"


def test_a_region_with_no_quota_leads_on_to_one_that_has_some(project, aws):
    aws.quotas = {(WEST, "g", False): 4}
    assert up(project, cloud="aws", region=[EAST, WEST]).offer.region == WEST
    assert aws.calls.count(aws.LAUNCH) == 2


def test_a_family_with_no_quota_leads_on_to_one_that_has_some(project, aws):
    aws.quotas = {(EAST, "p", False): 16}
    assert up(project, cloud="aws", max_price=7).offer.id == "p5.4xlarge"
    assert aws.calls.count(aws.LAUNCH) == 2


@pytest.mark.parametrize("cause", ["verification", "disks"])
def test_what_stops_one_region_leaves_the_others_open(project, aws, cause):
    if cause == "verification":
        aws.unverified = {EAST}
    else:
        aws.faults[aws.LAUNCH] = [Refusal(400, "VolumeLimitExceeded", "No.")]
    assert up(project, cloud="aws", region=[EAST, WEST]).offer.region == WEST


def test_a_quota_of_zero_gives_the_command_that_raises_it(project, aws, monkeypatch):
    aws.quotas = {}
    monkeypatch.setenv("LLAMALIFT_WAIT", "1")
    with pytest.raises(LlamaliftError) as caught:
        up(project, cloud="aws")
    asked = "--region us-east-1 --service-code ec2 --quota-code L-DB2E81BA --desired-value 4`"
    assert asked in str(caught.value)
    assert (aws.calls.count(aws.LAUNCH), aws.leftovers(), records.load(project)) == (1, [], [])


def test_a_quota_that_another_stack_fills_is_said_to_be_in_use(project, aws):
    aws.quotas = {(EAST, "g", False): 4}
    up(project, "first", cloud="aws")
    with pytest.raises(
        LlamaliftError, match=r"(?s)other instances are using it.*--desired-value 8`"
    ):
        up(project, "second", cloud="aws")


def test_spot_has_a_quota_of_its_own(project, aws):
    aws.quotas = {(EAST, "g", False): 64}
    with pytest.raises(LlamaliftError, match=r"(?s)All G and VT Spot.*quotas/L-3819A6DF"):
        up(project, cloud="aws", spot=True)


def test_the_free_plan_gives_the_command_that_leaves_it(project, aws):
    aws.free_plan = True
    with pytest.raises(LlamaliftError, match=r"Free plan.*upgrade-account-plan.*\nNothing was"):
        up(project, cloud="aws", region=[EAST, WEST])
    assert aws.calls.count(aws.LAUNCH) == 1


def test_the_free_plan_leads_on_to_another_cloud(project, aws, clouds):
    aws.free_plan, clouds("lambda").intervals = True, {"any": 0, "launch": 0}
    assert up(project, cloud=["aws", "lambda"]).cloud == "lambda"


def test_a_type_with_only_a_live_price_is_found_by_its_tag(project, aws):
    aws.price_list.usd[EAST, "g7.2xlarge"] = 2
    machine = up(project, cloud="aws", gpu="rtx-pro-4500")
    records.forget(project, machine)
    assert up(project, cloud="aws", gpu="rtx-pro-4500").id == machine.id


def test_a_login_is_renewed_and_gets_a_machine(project, aws, home):
    aws.sign_in.log_in(home)
    assert up(project, cloud="aws").id == aws.billing[0].id
    assert aws.calls.count("CreateOAuth2Token") == 1


USES = {
    "ec2": lambda: open_cloud("aws").account(),
    "bucket": lambda: Item("s3://unopened/model").stat(),
    "backend": lambda: store_at.__wrapped__("s3://unopened/team").read("machines"),
}


@pytest.mark.parametrize("use", USES)
def test_an_expired_login_names_the_command_for_its_profile(aws, home, monkeypatch, use):
    aws.sign_in.log_in(home, "work")
    aws.sign_in.expired = True
    monkeypatch.setenv("AWS_PROFILE", "work")
    with pytest.raises(BadInput, match="Run `aws login --profile work`"):
        USES[use]()


@pytest.mark.parametrize("profile", ["admin", "gpu"])
@pytest.mark.parametrize("use", USES)
def test_a_profile_that_asks_for_a_code_names_the_way_round(aws, home, monkeypatch, use, profile):
    (home / ".aws/config").write_text(MFA_PROFILES)
    monkeypatch.setenv("AWS_PROFILE", profile)
    with pytest.raises(BadInput, match=f"MFA code.*export-credentials --profile {profile} "):
        USES[use]()


def test_at_a_terminal_other_commands_still_send_the_code(aws, home, monkeypatch):
    (home / ".aws/config").write_text(MFA_PROFILES)
    monkeypatch.setenv("AWS_PROFILE", "admin")
    monkeypatch.setattr("sys.stdin", SimpleNamespace(isatty=lambda: True))
    monkeypatch.setattr(
        AssumeRoleProvider.__init__, "__defaults__", (lambda _: "123456", None, None)
    )
    aws.reshaped["AssumeRole"] = lambda body: re.sub(rb"ASIA\w+", b"dummy", body)
    assert open_cloud("aws").billing() == []
    assert aws.calls[0] == "AssumeRole"


def test_keys_exported_from_such_a_profile_work(aws, home, monkeypatch):
    (home / ".aws/config").write_text(MFA_PROFILES)
    for name, value in {**aws.variables, "AWS_PROFILE": "admin"}.items():
        monkeypatch.setenv(name, value)
    assert open_cloud("aws").billing() == []


@pytest.mark.parametrize("use", USES)
def test_exported_keys_that_have_expired_are_no_crash(aws, monkeypatch, use):
    monkeypatch.setenv("AWS_SESSION_TOKEN", "session")
    monkeypatch.setenv("AWS_CREDENTIAL_EXPIRATION", "2020-01-01T00:00:00+00:00")
    with pytest.raises(BadInput, match=r"temporary.*export-credentials"):
        USES[use]()


@pytest.mark.hosts
def test_at_a_terminal_up_refuses_such_a_profile_before_it_asks_anything(aws, home, user):
    (home / ".aws/config").write_text(MFA_PROFILES)
    user.write_stack("dev", {"machine": {"cloud": "aws"}, "models": "./tiny.gguf"})
    keyboard, terminal = pty.openpty()
    try:
        done = subprocess.run(
            [*user.program, "up", "-s", "dev"],
            cwd=user.project,
            env={**user.env, "AWS_PROFILE": "admin"},
            stdin=terminal,
            capture_output=True,
            text=True,
            start_new_session=True,
            timeout=60,
        )
    finally:
        os.close(keyboard)
        os.close(terminal)
    assert (done.returncode, aws.calls) == (2, [])
    assert "export-credentials" in done.stderr


@pytest.mark.hosts
def test_the_next_step_reaches_a_user_through_pulumi(aws, home, user):
    aws.sign_in.log_in(home)
    aws.quotas = {}
    user.write_stack("dev", {"machine": {"cloud": "aws"}, "models": "./tiny.gguf"})
    user.run("up", "-s", "dev", "--yes").fails(1, "--quota-code L-DB2E81BA", "Nothing was rented")
