"""`reap`, its timer, and `down --machine`. The machines are rented below Pulumi."""

import os
import shutil
import subprocess
from pathlib import Path

import pytest

from llamalift.project import records
from llamalift.values.machine import Limits
from tests.support.renting import up

pytestmark = pytest.mark.hosts

_SYSTEMCTL = """\
#!/bin/sh
case "$*" in
    "--user daemon-reload") ;;
    "--user start --no-block llamalift-reap.service")
        start=$(sed -n s/^ExecStart=//p "$XDG_CONFIG_HOME/systemd/user/$4")
        env -i HOME="$HOME" sh -c "$start" >/dev/null 2>&1 & ;;
    "--user enable --now "* | "--user disable --now "*)
        test -f "$XDG_CONFIG_HOME/systemd/user/$4" ;;
    *) exit 1 ;;
esac
"""


def overdue(project, machine):
    limits = Limits(max_hours=1, enforce="reap")
    aged = {"limits": limits, "launched_at": machine.launched_at - 7200}
    return records.save(project, machine.model_copy(update=aged))


def test_reap_stops_ours_that_are_overdue_and_lists_the_rest(project, clouds, user):
    aws, quanta = clouds("aws"), clouds("quantacloud")
    late = overdue(project, up(project, "late", cloud="aws", region="eu-west-1"))
    free = up(project, "free")
    theirs = aws.stranger(tags={"llamalift-stack": late.label, "llamalift-owner": "another"})
    aws.stranger("t3.micro")
    shutil.rmtree(user.project)

    found = {m["id"]: m for m in user.run("reap", "--json", cwd="/").ok().json["machines"]}
    verdicts = {late.id: "stopped", free.id: "running", theirs.id: "not ours"}
    assert {name: each["verdict"] for name, each in found.items()} == verdicts
    assert found[late.id]["spend_usd"] == pytest.approx(
        found[late.id]["age_seconds"] / 3600 * 0.526, abs=0.01
    )
    assert (len(aws.billing), len(quanta.billing), aws.leftovers()) == (2, 1, [])
    assert not user.project.exists()


def test_reap_exits_1_when_it_cannot_ask_and_still_does_the_rest(project, clouds, user):
    user.run("reap").fails(1, "No cloud has credentials")
    aws, _ = clouds("aws"), clouds("quantacloud")
    overdue(project, up(project, "late", cloud="aws"))
    up(project, "free")
    user.run("reap", env={"QUANTACLOUD_API_KEY": None}).fails(1, "QUANTACLOUD_API_KEY is not set")
    assert aws.billing == []
    assert not (user.state_folder / "reap/last.json").exists()


def test_the_timer_reaps_with_no_environment_and_its_removal_takes_the_keys(project, cloud, user):
    (user.home / "systemctl").write_text(_SYSTEMCTL)
    (user.home / "systemctl").chmod(0o755)
    user.env["PATH"] = f"{user.home}{os.pathsep}{user.env['PATH']}"
    assert "every 5 minutes" in user.run("reap", "--install").ok().stdout
    script = user.state_folder / "reap/run.sh"
    units = Path(user.env["XDG_CONFIG_HOME"], "systemd/user")
    assert script.with_name("exit-code").read_text() == "0\n"
    assert script.stat().st_mode & 0o777 == 0o600
    assert f'ExecStart=/bin/sh "{script}"' in (units / "llamalift-reap.service").read_text()

    overdue(project, up(project))
    subprocess.run(["/bin/sh", script], env={"HOME": user.home}, check=True)
    assert cloud.billing == []
    user.run("reap", "--uninstall").ok()
    assert (script.exists(), list(units.iterdir())) == (False, [])


@pytest.mark.parametrize("name", ["lambda", "aws"])
def test_a_machine_is_stopped_by_its_id_with_only_the_clouds_key(project, clouds, user, name):
    cloud = clouds(name)
    cloud.intervals = {"any": 0, "launch": 0}
    machine = up(project, cloud=name, **({"region": "eu-west-1"} if name == "aws" else {}))
    shutil.rmtree(user.state_folder)
    user.run("down", "--machine", machine.id[:-1], cwd="/").fails(2, f"Billing now: {machine.id}")
    user.run("down", "--machine", machine.id, "--yes", cwd="/").ok()
    assert (cloud.billing, cloud.leftovers()) == ([], [])


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["down", "--machine", "", "--yes"], "--machine is empty"),
        (["down", "-s", "", "--yes"], "not a stack's name"),
        (["extend", "2"], "not a length of time"),
        (["extend", "400d"], "up to 31d"),
        (["extend", "2", "hours"], "Those that have a guard: none"),
        (["init", "--backend", "gs://team"], "s3://BUCKET/PREFIX"),
        (["init", "--backend", "s3://id:secret@team"], "no credentials"),
    ],
)
def test_bad_input_is_refused(user, words, message):
    user.run(*words).fails(2, message)
