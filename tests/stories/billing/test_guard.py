"""The guard on real hosts, with limits of seconds."""

import json
import shutil
import subprocess
import time

import httpx
import pytest

from llamalift.errors import LlamaliftError
from llamalift.project import records
from llamalift.project.project import Project
from llamalift.targets.rented.guard import arm_guard
from tests.standins.cloud import Refusal
from tests.support.assets import run
from tests.support.lab.lab import ENGINE, RPC
from tests.support.renting import down, status_of, target, up
from tests.support.waiting import until

pytestmark = pytest.mark.exhaustive

STATE = "/run/llamalift-guard/state.json"


@pytest.fixture
def project(lab, user):
    return Project(user.project)


@pytest.fixture
def small_disks():
    """Gives a cloud's hosts a disk that a test may fill."""
    mounted = []

    def shrink(cloud):
        make_host = cloud.make_host

        def make_small(*arguments):
            host = make_host(*arguments)
            copy = shutil.copytree(host.disk, f"{host.disk}.copy")
            run("mount", "-t", "tmpfs", "-o", "size=64m", "tmpfs", host.disk)
            mounted.append(host.disk)
            run("cp", "-a", f"{copy}/.", host.disk)
            shutil.rmtree(copy)
            return host

        cloud.make_host = make_small

    yield shrink
    for disk in mounted:
        run("umount", "--lazy", disk)
        shutil.rmtree(disk)


def reason(project):
    down(project)
    return records.histories(project, "dev")[0].reason


@pytest.mark.parametrize("name", ["quantacloud", "lambda"])
@pytest.mark.hosts
def test_a_host_ends_itself_after_a_reboot_on_a_full_disk_however_often_it_is_refused(
    project, small_disks, clouds, name
):
    cloud, stops = clouds(name), []
    small_disks(cloud)

    def refuse_stops(progress):
        if progress.text == "arming the guard":
            ends = {"lambda": "instance-operations/terminate"}
            stops.append(f"POST /{ends.get(name, f'deployments/{cloud.billing[0].id}/stop')}")
            cloud.faults[stops[0]] = ["500", "429", "html", "lost"] * 100

    guard = {"max_hours": 0.0001, "enforce": "host"}
    machine = up(project, report=refuse_stops, guard=guard, cloud=name)
    host, (key,) = cloud.billing[0].host, (v for k, v in cloud.variables.items() if "KEY" in k)
    holders = host.sh(f"grep -rls {key} /etc /home /run /var | xargs stat -c '%a %U %n'")
    assert holders == "600 root /var/lib/llamalift-guard/settings.json"
    until(lambda: cloud.calls.count(stops[0]) > 1, "it has asked again")

    host.sh("cat /dev/zero >/filler || true")
    arm_guard(target(project, machine), machine)
    host.power_off()
    cloud.faults[stops[0]] = ["500"]
    host.boot()
    until(lambda: cloud.deployments[0].status != "active", "it has ended itself")
    assert "guard stopped it: it reached max_hours" in reason(project)
    assert cloud.billing == []


def test_on_aws_an_idle_host_powers_off_and_holds_no_credentials(project, clouds):
    aws = clouds("aws")
    # A guard that comes later must change what a power-off does.
    up(project, cloud="aws")
    machine = up(project, guard={"idle_minutes": 0.25}, cloud="aws")
    settings = aws.billing[0].host.sh("cat /var/lib/llamalift-guard/settings.json")
    assert json.loads(settings)["requests"] is None
    until(lambda: not status_of(project, machine).alive, "it has ended itself")
    assert time.time() >= json.loads(settings)["armed_at"] + 15
    assert reason(project) == "the guard stopped it: it was idle for 15 s"
    assert aws.leftovers() == []


def test_on_aws_a_machine_that_was_never_reached_ends_too(project, clouds):
    aws = clouds("aws")

    def die(progress):
        if progress.text.startswith("waiting for SSH"):
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        up(project, report=die, guard={"max_hours": 0.001}, cloud="aws")
    until(lambda: not status_of(project, records.load(project)[0]).alive, "it has ended itself")
    assert aws.billing == []


def test_a_key_that_does_not_work_from_the_host_fails_the_arming(project, cloud):
    def refuse(progress):
        if progress.text == "arming the guard":
            refusal = Refusal(401, "unauthorized", "not from this address")
            cloud.faults[f"GET /deployments/{cloud.billing[0].id}"] = [refusal]

    with pytest.raises(LlamaliftError, match=r"could not stop itself.*401(.|\n)*was stopped"):
        up(project, report=refuse, guard={"max_hours": 1, "enforce": "host"})
    assert cloud.billing == []


def test_a_terminal_that_is_open_is_warned(project, cloud):
    up(project, guard={"max_hours": 1, "enforce": "reap"})
    script = "import os; m, t = os.openpty(); print(flush=True); print(os.fdopen(m).read(60))"
    inside = ["nsenter", "-t", cloud.billing[0].host._init, "-a", "/usr/bin/python3", "-c", script]
    with subprocess.Popen(inside, stdout=subprocess.PIPE, text=True) as terminal:
        terminal.stdout.readline()
        up(project, guard={"max_hours": 0.24, "enforce": "reap"})
        try:
            assert "its disk erased" in terminal.communicate(timeout=120)[0]
        finally:
            down(project)


class Watch:
    """The guard's own view of the host."""

    def __init__(self, host):
        self.host = host

    def read(self, key):
        return json.loads(self.host.sh(f"cat {STATE}"))[key]

    def settled(self):
        """When it was last in use, after the guard has had time to see all that came before."""
        for _ in range(3):
            before = self.read("at")
            until(lambda before=before: self.read("at") != before, "the guard has looked")
        return self.read("last_use")

    def counts(self, action):
        before = self.settled()
        action()
        return self.settled() > before


@pytest.mark.hosts
def test_reap_stops_what_is_idle_and_only_real_use_counts(lab, user, hub, cloud):
    hub.publish("a/b", {"m-Q4_K_M.gguf": user.model})
    stack = {
        "machine": {"cloud": "quantacloud"},
        "engine": {"install": "existing", "path": ENGINE, "backend": "rpc", "rpc": [RPC]},
        "models": [{"source": "a/b", "context": 512}],
        "guard": {"max_hours": 0.24, "idle_minutes": 60, "enforce": "reap"},
        "keep": "results",
    }
    user.write_stack("dev", stack)
    stranger = cloud.stranger()
    assert "no `reap` has succeeded" in user.run("up", "-s", "dev", "--yes").ok().stderr
    ours = cloud.billing[1]
    watch = Watch(ours.host)
    assert cloud.variables["QUANTACLOUD_API_KEY"] not in ours.host.sh("cat /var/lib/*-guard/*.json")

    # Less than a quarter of an hour is left.
    assert "erased in" in ours.host.sh("setpriv --reuid=ubuntu bash -lic true 2>&1")
    with user.start("connect", "-s", "dev") as tunnel:
        assert any("llamalift extend" in line for line in tunnel.stdout)
        tunnel.terminate()
    assert 2 * 3600 < user.run("extend", "2h", "--json").ok().json["seconds_left"] < 2.24 * 3600
    assert watch.read("warning") is None

    reaped = user.run("reap", "--json", cwd="/").ok().json["machines"]
    assert [(m["id"], m["verdict"]) for m in reaped] == [
        (ours.id, "running"),
        (stranger.id, "not ours"),
    ]
    status = user.run("status", "-s", "dev", "--json").ok().json
    assert status["spend_usd"] > 0 < status["guard"]["last_reap"]
    assert status["seconds_left"] > 2 * 3600 > 3600 > status["guard"]["idle_seconds_left"]

    user.write_stack("dev", {**stack, "guard": {**stack["guard"], "idle_minutes": 0.05}})
    assert "started under systemd" not in user.run("up", "-s", "dev").ok().stderr
    details = user.run("connect", "-s", "dev", "--background", "--json").ok().json
    client = httpx.Client(
        base_url=details["base_url"], headers={"Authorization": f"Bearer {details['api_key']}"}
    )

    def look():
        assert client.get("/health").status_code == client.get("/models").status_code == 200
        user.run("status", "-s", "dev").ok()

    def work_the_gpu():
        ours.host.write("/run/gpu-load", "90")
        watch.settled()
        ours.host.write("/run/gpu-load", "0")

    def type_a_line():
        script = "import os,time; m, t = os.openpty(); os.utime(t, (0, 0)); os.write(m, b'ls\\n')"
        script += "; os.read(t, 9); print(flush=True); input()"
        inside = ["nsenter", "-t", ours.host._init, "-a", "/usr/bin/python3", "-c", script]
        with subprocess.Popen(inside, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as terminal:
            terminal.stdout.readline()
            watch.settled()
            terminal.communicate(b"\n")

    try:
        assert not watch.counts(look)
        assert watch.counts(
            lambda: client.post("/completions", json={"prompt": "a", "max_tokens": 4})
        )
        assert watch.counts(work_the_gpu)
        job = ["sh", "-c", "mkdir -p results; echo 7 >results/score"]
        assert watch.counts(lambda: user.run("run", "-s", "dev", "--", *job).ok())
        assert watch.counts(type_a_line)
        until(lambda: time.time() > watch.read("due"), "it is overdue")
        assert "overdue: it was idle" in user.run("reap", "--dry-run").ok().stdout
        assert "stopped: it was idle" in user.run("reap").ok().stdout
    finally:
        user.run("connect", "-s", "dev", "--close")
    assert cloud.billing == [stranger]
    assert (user.project / "kept/dev/results/score").read_text() == "7\n"
    assert "`reap` stopped it: it was idle" in user.run("status", "-s", "dev").ok().stdout
