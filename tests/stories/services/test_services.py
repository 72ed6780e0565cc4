"""`up` mends the gateway, the guard and the timers, on real systemd."""

import json
import os
import shlex

import pytest

from llamalift.project.reap_state import timer_script
from llamalift.workflows.reap import schedulers, timer
from tests.standins import machine
from tests.support.lab.lab import ENGINE, RPC
from tests.support.waiting import until

pytestmark = pytest.mark.exhaustive

UNITS = "$(cd /etc/systemd/system; echo llamalift-g*.service keep-*.service)"
SUSPEND = f"systemctl kill -s STOP {UNITS}"
REACH_START_LIMIT = (
    f"for u in {UNITS}; do echo '[Unit]\nStartLimitIntervalSec=1h\nStartLimitBurst=1' "
    ">>/etc/systemd/system/$u; systemctl daemon-reload; "
    "while systemctl restart $u; do :; done; done"
)


def test_one_up_mends_the_gateway_the_guard_and_the_copies(lab, user, cloud, s3):
    files = {**machine.nvidia_smi(), **lab.more_packages()}
    cloud.make_host = lambda keys: lab.host(keys, files=files)
    stack = {
        "machine": {"cloud": "quantacloud"},
        "engine": {"path": ENGINE, "rpc": [RPC]},
        "models": [{"source": "./tiny.gguf", "context": 512}],
        "server": {"gateway": {"members": ["ana"]}},
        "guard": {"max_hours": 1, "enforce": "host"},
        "keep": ["results"],
        "cache": "s3://team/p",
    }
    user.write_stack("dev", stack)
    pid = user.run("up", "-s", "dev", "--yes", "--json").ok().json["proof"]["pid"]
    host = cloud.billing[0].host

    def mend():
        up = user.run("up", "-s", "dev", "--json").ok()
        assert host.sh(f"systemctl is-active {UNITS}").split() == ["active"] * 3
        assert "T" not in host.sh("ps -eo state=")
        assert up.json["proof"]["pid"] == pid
        return up.stderr

    for fault in (SUSPEND, REACH_START_LIMIT):
        host.sh(fault)
        assert "and was started again" in mend()

    # Alone, neither of these two keeps the server from serving.
    host.sh("systemctl stop llamalift-guard")
    status = user.run("status", "-s", "dev", "--json").ok().json
    assert "`llamalift up` starts it again" in status["guard"]["problem"]
    assert "the guard is not running, and was started again" in mend()
    guard = json.loads(host.sh("cat /run/llamalift-guard/state.json"))
    assert guard["not_before"] == guard["armed_at"] + 300
    host.sh("systemctl stop 'keep-*'")
    mend()


@pytest.fixture
def users_systemd(boot, monkeypatch, tmp_path):
    """Makes `systemctl` that of a host's user, who has the timer. Each run of it hangs."""
    units = "/etc/systemd/user/llamalift-reap"
    limit = "[Unit]\nStartLimitIntervalSec=1h\nStartLimitBurst=2\n"
    host = boot(
        {
            f"{units}.service": schedulers.SERVICE_UNIT.format(script="/opt/reap.sh"),
            f"{units}.timer": limit + schedulers.TIMER_UNIT,
            "/opt/reap.sh": "exec sleep 999\n",
            "/var/lib/systemd/linger/ubuntu": "",
        }
    )
    host.sh("systemctl start user@1000")
    as_user = "runuser -u ubuntu -- env -i XDG_RUNTIME_DIR=/run/user/1000 /usr/bin/systemctl"
    program = tmp_path / "systemctl"
    program.write_text(f'#!/bin/sh\nexec {shlex.join(host.entry())} {as_user} "$@"\n')
    program.chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}{os.pathsep}{os.environ['PATH']}")
    timer_script().parent.mkdir(parents=True)
    timer_script().touch()
    return host, f"{as_user} --user"


def test_the_reap_timer_is_revived_from_its_start_limit_and_a_suspended_run(users_systemd):
    host, systemctl = users_systemd
    host.sh(f"while {systemctl} restart llamalift-reap.timer; do :; done")
    host.sh(f"{systemctl} start --no-block llamalift-reap.service")
    until(lambda: host.sh("pgrep -x sleep || true"), "a run has begun")
    host.sh(f"{systemctl} kill -s STOP llamalift-reap.service")

    assert "was started again" in timer.revive()
    assert host.sh(f"{systemctl} is-active llamalift-reap.timer") == "active"
    assert host.sh("ps -o state= -C sleep") != "T"
    assert timer.revive() is None


def test_removing_the_reap_timer_ends_a_run_that_hangs(users_systemd):
    host, systemctl = users_systemd
    host.sh(f"{systemctl} start --no-block llamalift-reap.service")
    until(lambda: host.sh("pgrep -x sleep || true"), "a run has begun")
    timer.uninstall()
    assert host.sh("pgrep -x sleep || true") == ""
