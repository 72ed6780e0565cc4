"""Services as detached processes, and the units that describe them to systemd."""

import os
import signal
import sys
from pathlib import Path

import pytest

from llamalift.onhost.runtime.wire import HostError
from llamalift.onhost.server import monitor
from llamalift.onhost.server import service as server
from llamalift.onhost.server.gateway import control
from llamalift.onhost.system import processes
from llamalift.onhost.system.paths import GUARD, Paths, ServiceId
from llamalift.onhost.system.supervisor.choice import find_supervisor, remove_service
from llamalift.onhost.system.supervisor.detached import Detached
from llamalift.onhost.system.supervisor.service import NOT_RUNNING, SUSPENDED, Service
from llamalift.onhost.system.supervisor.systemd import render_unit
from tests.support.waiting import until

ROOT = Path("/home/ubuntu/.llamalift/dev-1")
SLEEPS = Service("sleeps", ["sleep", "900"])


@pytest.fixture
def which(tmp_path):
    return ServiceId("llamalift-test-no-such-unit", tmp_path / "run/pid", "service")


@pytest.fixture
def detached(which):
    yield Detached(which)
    Detached(which).remove()


def shell(script, **more):
    return Service("a script", ["sh", "-c", script], restart_seconds=0, **more)


def test_a_service_that_runs_is_not_started_again(detached):
    assert detached.ensure(SLEEPS)
    pid = detached.find_pid()
    assert not detached.ensure(SLEEPS)
    assert (detached.find_pid(), detached.find_fault()) == (pid, None)


def test_a_restart_ends_the_process_before_it(detached):
    detached.restart(SLEEPS)
    first = detached.find_pid()
    detached.restart(SLEEPS)
    assert detached.find_pid() != first
    until(lambda: not processes.list_with_descendants([first]), "the first has ended")


def test_a_service_that_ends_is_started_again(detached):
    detached.restart(shell("echo started; sleep 0.1"))
    until(lambda: detached.read_output().count("started") > 1, "it has started again")


def test_one_that_is_restarted_only_on_failure_may_finish(detached, tmp_path):
    fails_once = f"cd '{tmp_path}'; echo started; [ -e failed ] || ! touch failed"
    detached.restart(shell(fails_once, restart="on-failure"))
    until(lambda: detached.find_pid() is None, "it has finished")
    assert detached.read_output() == "started\n" * 2


def test_what_a_service_leaves_behind_ends_before_its_next_start(detached):
    detached.restart(shell("sleep 900 & echo $!; sleep 0.1"))
    until(lambda: len(detached.read_output().split()) > 1, "it has started again")
    left = int(detached.read_output().split()[0])
    until(lambda: not processes.is_alive(left), "the first one's child has ended")


def test_a_suspended_service_is_woken_and_keeps_its_process(detached):
    detached.restart(SLEEPS)
    os.kill(pid := detached.find_pid(), signal.SIGSTOP)
    until(lambda: detached.find_fault() == SUSPENDED, "the fault is seen")
    assert not detached.ensure(SLEEPS)
    until(lambda: detached.find_fault() is None, "it runs")
    assert detached.find_pid() == pid


def test_a_service_whose_first_process_was_killed_is_replaced_whole(detached):
    detached.restart(SLEEPS)
    first = detached.find_pid()
    until(lambda: processes.list_children(first), "the program runs")
    os.kill(first, signal.SIGKILL)
    until(lambda: detached.find_fault() == NOT_RUNNING, "the fault is seen")
    assert detached.ensure(SLEEPS)
    until(lambda: not processes.list_with_descendants([first]), "the old program has ended")


def test_a_pid_file_from_before_a_reboot_names_no_process(which):
    which.pid_file.parent.mkdir()
    which.pid_file.write_text(str(os.getpid()))
    assert (Detached(which).find_pid(), Detached(which).find_fault()) == (None, NOT_RUNNING)


def test_each_start_begins_a_new_log(detached, tmp_path):
    log = tmp_path / "log"
    for word in ("first", "second"):
        environment = {"WORD": word, "PATH": os.defpath}
        detached.restart(shell("echo $WORD; sleep 900", log=log, environment=environment))
        until(log.read_text, "it has written")
    assert (log.read_text(), Path(f"{log}.previous").read_text()) == ("second\n", "first\n")


def test_a_reload_that_fails_brings_its_output(detached):
    with pytest.raises(HostError) as caught:
        detached.reload(SLEEPS._replace(reload_argv=["sh", "-c", "echo refused; exit 1"]))
    assert caught.value.log == "refused\n"


def test_a_service_is_found_and_removed_without_naming_its_supervisor(which, detached):
    detached.restart(SLEEPS)
    assert find_supervisor(which).find_fault() is None
    remove_service(which)
    assert find_supervisor(which).find_fault() == NOT_RUNNING


def test_the_units_keep_the_names_that_running_hosts_have():
    paths = Paths(ROOT)
    services = (paths.server_service, paths.gateway_service, paths.keep_service, GUARD.service)
    assert [str(each.unit.relative_to("/etc/systemd/system")) for each in services] == [
        "llamalift-dev-1.service",
        "llamalift-gateway-dev-1.service",
        "keep-llamalift-dev-1.service",
        "llamalift-guard.service",
    ]


def test_the_servers_unit():
    settings = {"unit_user": "ubuntu", "removal": False, "engine": {"backend": "rpc"}}
    _, _, _, script, agent, _ = monitor.build_command(ROOT)
    assert render_unit(server.describe_service(ROOT, settings, {})).splitlines() == [
        "[Unit]",
        "Description=llama.cpp server for llamalift (dev-1)",
        "After=network.target docker.service nvidia-persistenced.service",
        "StartLimitIntervalSec=0",
        "[Service]",
        "User=ubuntu",
        "ProtectHome=read-only",
        "NoNewPrivileges=yes",
        "ProtectSystem=strict",
        "ExecStartPre=-+/usr/bin/nvidia-modprobe -u -c 0",
        f"EnvironmentFile={ROOT}/server/environment",
        f'ExecStartPre=-+"/bin/mv" "-f" "{ROOT}/server/log" "{ROOT}/server/log.previous"',
        f'ExecStart="{sys.executable}" "-I" "-c" "{script}" "{agent}" "{ROOT}"',
        f"StandardOutput=append:{ROOT}/server/log",
        "Restart=always",
        "RestartSec=5",
        "TimeoutStopSec=15",
        "[Install]",
        "WantedBy=multi-user.target",
    ]


def test_the_gateways_unit():
    service = control.describe_service(ROOT)
    command = f'"{service.argv[0]}" "-c" "/etc/llamalift-gateway-dev-1/nginx.conf"'
    assert render_unit(service).splitlines() == [
        "[Unit]",
        "Description=Team gateway for llamalift (dev-1)",
        "After=network.target",
        "StartLimitIntervalSec=0",
        "[Service]",
        f"ExecStart={command}",
        f'ExecReload={command} "-s" "reload"',
        "RuntimeDirectory=llamalift-gateway-dev-1",
        "NoNewPrivileges=yes",
        "Restart=always",
        "RestartSec=5",
        "TimeoutStopSec=15",
        "[Install]",
        "WantedBy=multi-user.target",
    ]


def test_systemd_expands_nothing_in_a_command():
    unit = render_unit(Service("odd words", ["/a b/$run", '100% "$HOME"']))
    assert 'ExecStart="/a b/$run" "100%% \\"$$HOME\\""\n' in unit
