"""A change lets running requests finish, and `up` mends a unit or process in any state."""

import itertools
import signal
import subprocess
from contextlib import contextmanager

import pytest

from llamalift.onhost.server.logs import bounded
from tests.support.clients import on_host
from tests.support.gguf.models import write_tiny_model
from tests.support.held import add_slow_device, held_requests
from tests.support.lab.lab import ENGINE
from tests.support.user import User
from tests.support.waiting import read_until, until

pytestmark = pytest.mark.exhaustive

LOG = "/home/ubuntu/.llamalift/*/server/log"
UNIT = "$(basename /etc/systemd/system/llamalift-dev-*)"
_CONTEXTS = itertools.cycle(range(2048, 4096, 256))


class Served:
    """A host whose server the tests change, break and mend, one after another."""

    def __init__(self, lab, folder, files, models):
        self.user, self._models = User(folder), models
        write_tiny_model(self.user.project / "other.gguf", seed=1)
        self.host = lab.host([self.user.ssh_key()], files=files).boot().await_ssh()
        devices = [add_slow_device(self.host, number) for number in range(len(models))]
        self._engine = {"path": ENGINE, "rpc": devices}
        self.change()

    def change(self, timeouts=None, **settings):
        """Write a stack that takes a restart."""
        context = next(_CONTEXTS)
        self._written = [{**model, "context": context, **settings} for model in self._models]
        self.set_timeouts(**timeouts or {})

    def set_timeouts(self, **timeouts):
        stack = self.user.ssh_stack(self.host, engine=self._engine, timeouts=timeouts)
        self.user.write_stack("dev", {**stack, "models": self._written})

    def set_up(self):
        return self.user.fab(self.host, "setup")

    @contextmanager
    def setting_up(self, task="setup"):
        streams = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
        argv, user = [*self.user.fab_command(self.host), task], self.user
        with subprocess.Popen(argv, cwd=user.project, env=user.env, **streams) as process:
            try:
                yield process
            finally:
                process.kill()

    def status(self):
        return self.user.run("status", "-s", "dev").ok().stdout

    def server_pid(self):
        return on_host(self.host, "lifecycle.find_engine_pid(root)")

    def monitor_pid(self):
        return on_host(self.host, "lifecycle.find_monitor_pid(root)")

    def flood_log(self, pid):
        """Have that process print more than a log may hold."""
        line = "srv  log_server_r: " + "x" * 2000
        self.host.sh(f"{{ yes '{line}' | head -n 10000; echo the last; }} >/proc/{pid}/fd/1")
        until(lambda: "the last" in self.host.sh(f"tail -n 3 {LOG}"), "all of it is logged")
        return int(self.host.sh(f"stat -c %s {LOG}"))


@pytest.fixture(scope="module")
def unit(lab, tmp_path_factory):
    """One model under systemd."""
    served = Served(lab, tmp_path_factory.mktemp("unit"), {}, [{"source": "./tiny.gguf"}])
    served.user.run("up", "-s", "dev").ok()
    yield served
    served.host.delete()


@pytest.fixture(scope="module")
def router(lab, tmp_path_factory):
    """Two models, each on a device of its own, under the monitor of a user without root."""
    models = [
        {"source": "./tiny.gguf", "proportions": [1, 0]},
        {"source": "./other.gguf", "proportions": [0, 1]},
    ]
    no_root = {"/etc/sudoers.d/ubuntu": ""}
    served = Served(lab, tmp_path_factory.mktemp("router"), no_root, models)
    served.set_up().ok()
    yield served
    served.host.delete()


@pytest.mark.hosts
def test_up_waits_for_a_request_and_for_one_that_comes_meanwhile(unit):
    unit.change()
    with held_requests(unit.host, "tiny") as held, unit.user.start("up", "-s", "dev") as up:
        read_until(up, "waiting for 1 request to finish, for at most 300 s")
        held.add()
        read_until(up, "waiting for 2 requests")
        held.let_go()
        said = up.communicate()[0]
    assert (up.returncode, held.finished()) == (0, [True, True]), said
    assert "for 2 requests to finish" in said


def test_an_interrupted_wait_leaves_the_server_and_its_request_alone(unit):
    unit.change()
    before = unit.server_pid()
    with held_requests(unit.host, "tiny") as held, unit.user.start("up", "-s", "dev") as up:
        read_until(up, "waiting for 1 request")
        up.send_signal(signal.SIGINT)
        assert "The last good server still serves" in up.communicate()[0]
    assert (held.finished(), unit.server_pid()) == ([True], before)


def test_a_request_that_outlasts_the_drain_is_cut_with_a_warning(unit):
    unit.change(timeouts={"drain": 1})
    with held_requests(unit.host, "tiny") as held, unit.setting_up() as setup:
        finished = held.finished()
        held.let_go()
        said = setup.communicate()[0]
    assert (setup.returncode, finished) == (0, [False]), said
    assert "warning: cut 1 request that had not finished after 1 s" in said


def test_a_cut_is_told_also_when_the_new_server_fails_to_load(unit):
    unit.change(timeouts={"drain": 0}, extra_args="--grammar-file /no/such.gbnf")
    with held_requests(unit.host, "tiny") as held, unit.setting_up("server") as setup:
        held.finished()
        held.let_go()
        said = setup.communicate()[0]
    unit.change()
    assert "The last good server was put back" in said
    assert "warning: cut 1 request" in said


def test_a_good_server_too_busy_for_the_proof_keeps_its_requests(unit):
    unit.set_up().ok()
    before = unit.server_pid()
    unit.set_timeouts(load=1, drain=0)
    with held_requests(unit.host, "tiny") as held:
        said = unit.user.fab(unit.host, "proof")
    assert (held.finished(), unit.server_pid()) == ([True], before)
    assert "The last good server still serves" in said.stdout + said.stderr


def test_a_rollback_waits_for_the_requests_of_the_server_that_failed(unit):
    unit.change()
    unit.user.fab(unit.host, "server").ok()
    unit.change(gpu_layers=1)  # which that server does not match
    with held_requests(unit.host, "tiny") as held, unit.setting_up("proof") as proof:
        read_until(proof, "waiting for 1 request")
        held.let_go()
        said = proof.communicate()[0]
    unit.change()
    assert ("The last good server was put back" in said, held.finished()) == (True, [True]), said


def test_a_server_that_does_no_work_on_its_request_hangs_and_is_not_waited_for(unit):
    with_less_patience = (
        "[setattr(sys.modules['llamalift.onhost.server.hangs'], 'STALL_SECONDS', 1),"
        " setattr(sys.modules['llamalift.onhost.server.drain'], 'send', dict),"
        " detector := lifecycle.watch_server(root),"
        " lifecycle.find_fault(root, detector),"
        " lifecycle.finish_requests(root, detector, 86400).text][3:]"
    )
    with held_requests(unit.host, "tiny"):
        unit.host.sh("systemctl kill -s STOP device0")
        try:
            fault, note = on_host(unit.host, with_less_patience)
        finally:
            unit.host.sh("systemctl kill -s CONT device0")
    assert "has done no work on its requests" in fault
    assert "cut 1 request that had stopped making progress" in note


def test_a_request_whose_batch_shows_no_work_gets_the_whole_drain(unit):
    with_less_patience = (
        "[setattr(sys.modules['llamalift.onhost.server.hangs'], 'STALL_SECONDS', 0),"
        " setattr(sys.modules['llamalift.onhost.server.drain'], 'send', dict),"
        " lifecycle.finish_requests(root, lifecycle.watch_server(root, 300), 2).text][2]"
    )
    with held_requests(unit.host, "tiny"):
        unit.host.sh("systemctl kill -s STOP device0")
        try:
            note = on_host(unit.host, with_less_patience)
        finally:
            unit.host.sh("systemctl kill -s CONT device0")
    assert "had not finished after 2 s" in note


def test_a_suspended_server_is_broken_until_up_restarts_it(unit):
    unit.user.run("up", "-s", "dev").ok()  # Pulumi has not heard of what Fabric changed
    unit.host.sh(f"kill -STOP {unit.server_pid()}")
    status = unit.status()
    assert ("is broken" in status, "is suspended. `up` restarts it" in status) == (True, True)
    assert "restarted it, since" in unit.user.run("up", "-s", "dev").ok().stderr


@pytest.mark.parametrize(
    "fault",
    [
        # As an earlier release left it: failed, with its file written anew behind systemd's back.
        f"u={UNIT}; cp /etc/systemd/system/$u /tmp/u; echo '[Service]\nRestart=no' "
        ">>/etc/systemd/system/$u; systemctl daemon-reload; systemctl kill -s KILL $u; "
        "until systemctl is-failed -q $u; do sleep 0.05; done; rm /etc/systemd/system/$u; "
        "systemctl daemon-reload; cp /tmp/u /etc/systemd/system/$u",
        f"u={UNIT}; echo '[Unit]\nStartLimitIntervalSec=1h\nStartLimitBurst=1' "
        ">>/etc/systemd/system/$u; systemctl daemon-reload; "
        "while systemctl restart $u; do :; done",
        f"u={UNIT}; echo '[Service]\nExecStop=sleep 4' >>/etc/systemd/system/$u; "
        "systemctl daemon-reload; systemctl stop --no-block $u",
        f"systemctl freeze {UNIT}",
        f"rm /etc/systemd/system/{UNIT}; systemctl daemon-reload",
    ],
    ids=["failed", "start limit", "stopping", "frozen", "file deleted"],
)
def test_one_set_up_mends_the_unit(unit, fault):
    unit.host.sh(fault)
    assert "server: started under systemd" in unit.set_up().ok().stdout


def test_a_units_log_is_trimmed_and_still_proves_the_server(unit):
    assert unit.flood_log(unit.server_pid()) <= bounded.LIMIT
    assert "on the GPU" in unit.user.fab(unit.host, "proof").ok().stdout
    assert unit.user.run("doctor", "-s", "dev", "--json").ok().json["verdict"] == "full"
    assert "the last" in unit.user.run("logs", "-s", "dev", "-n", "500").ok().stdout


def test_a_routers_requests_are_counted_over_all_of_its_models(router):
    router.change()
    with held_requests(router.host, "tiny", "other") as held, router.setting_up() as setup:
        read_until(setup, "waiting for 2 requests")
        held.let_go()
        said = setup.communicate()[0]
    assert (setup.returncode, held.finished()) == (0, [True, True]), said


def test_a_server_whose_monitor_was_killed_finishes_its_request_and_is_replaced(router):
    with held_requests(router.host, "other") as held:
        router.host.sh(f"kill -9 {router.monitor_pid()}")
        with router.setting_up() as setup:
            read_until(setup, "waiting for 1 request")
            held.let_go()
            said = setup.communicate()[0]
    assert (setup.returncode, held.finished()) == (0, [True]), said
    assert router.server_pid()


def test_a_router_with_a_suspended_model_is_restarted(router):
    router.host.sh(f"kill -STOP $(pgrep -P {router.server_pid()} | head -n 1)")
    assert "since one of the server's processes is suspended" in router.set_up().ok().stdout


def test_a_routers_log_is_trimmed_and_still_proves_each_model(router):
    assert router.flood_log(router.server_pid()) <= bounded.LIMIT
    assert router.user.fab(router.host, "proof").ok().stdout.count("on the GPU") == 2
