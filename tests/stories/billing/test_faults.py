"""A rented machine, when things go wrong."""

import os
import re
import shutil
import signal
import threading
from contextlib import ExitStack
from pathlib import Path

import pytest

from llamalift.files import is_locked
from tests.standins.cloud import Cut, Refusal
from tests.support.assets import run
from tests.support.clients import status_of
from tests.support.containers import CONTAINER_CLOUDS
from tests.support.faults import SmallDisk, front_kills
from tests.support.lab.lab import ENGINE, RPC
from tests.support.scaling import ScalingFront, count_most_billing
from tests.support.waiting import read_until, until

pytestmark = pytest.mark.exhaustive
on_containers_too = pytest.mark.parametrize("name", ["quantacloud", *CONTAINER_CLOUDS])


@pytest.fixture
def name():
    return "quantacloud"


@pytest.fixture
def cloud(clouds, name):
    cloud = clouds(name)
    cloud.intervals = {}
    return cloud


@pytest.fixture
def stack(lab, user, hub, cloud, name):
    hub.publish("a/b", {"m-Q4_K_M.gguf": user.model})
    stack = {
        "machine": {"cloud": name},
        "engine": {"install": "existing", "path": ENGINE, "backend": "rpc", "rpc": [RPC]},
        "models": [{"source": "a/b", "context": 512}],
    }
    if name in CONTAINER_CLOUDS:
        # A deleted container is unknown to its cloud, just as one that is yet to show.
        stack["timeouts"] = {"lag": 5}
        del stack["engine"]
    user.write_stack("dev", stack)
    return stack


def up(user, *words):
    return user.run("up", "-s", "dev", "--yes", "--json", *words)


def test_up_does_only_what_is_missing(user, hub, cloud, stack):
    pid = up(user).ok().json["proof"]["pid"]
    host = cloud.billing[0].host

    hub.seen.clear()
    cloud.seen.clear()
    again = user.run("up", "-s", "dev", "--json").ok().json
    assert (again["changed"], again["proof"]["pid"]) == (False, pid)
    assert hub.seen == []
    assert not [seen for seen in cloud.seen if "offers" in seen.path or seen.method == "POST"]

    stack["models"][0]["context"], stack["machine"]["max_price"] = 1024, 0.01
    user.write_stack("dev", stack)
    proof = up(user).ok().json["proof"]
    assert (proof["context"], proof["pid"] != pid) == (1024, True)
    assert hub.seen == []

    host.sh("systemctl stop 'llamalift-*'")
    assert "started under systemd" in up(user).ok().stderr
    assert hub.seen == []

    host.sh("rm /home/ubuntu/.llamalift/*/models/*/*.gguf")
    assert "is gone" in user.run("status", "-s", "dev", "--json").ok().json["reason"]
    assert "downloaded" in up(user).ok().stderr

    host.power_off()
    host.boot().await_ssh()
    until(lambda: 'state": "ready' in user.run("status", "-s", "dev", "--json").stdout, "it serves")
    assert len(cloud.deployments) == 1


@on_containers_too
def test_plain_pulumi_rebuilds_and_destroys(user, cloud, stack):
    assert "would rent 1 x RTX" in user.shell("pulumi preview -s dev").ok().stdout
    assert cloud.deployments == []
    script = "pulumi up -s dev --yes >&2; pulumi stack output -s dev --json --show-secrets"
    first = user.shell(script).ok().json
    cloud.end(cloud.billing[0])
    second = user.shell(script).ok().json
    assert second["machine"]["id"] == cloud.billing[0].id != first["machine"]["id"]
    assert (second["api_key"], second["proof"]["verdict"]) == (first["api_key"], "full")

    cloud.billing[0].host.power_off()
    (user.project / "stacks/dev.yaml").write_text("machine: [")
    user.shell("pulumi destroy -s dev --yes --skip-preview").ok()
    assert cloud.billing == []


@on_containers_too
@pytest.mark.parametrize("harm", ["host and stack file", "Pulumi's state", "passphrase", "state"])
def test_nothing_keeps_down_from_stopping_the_machine(user, cloud, stack, harm):
    up(user).ok()
    if harm == "host and stack file":
        cloud.billing[0].host.power_off()
        for name in ("stacks/dev.yaml", "infra/__main__.py", ".llamalift/config/Pulumi.dev.yaml"):
            (user.project / name).write_text("machine: [")
    elif harm == "passphrase":
        (user.state / "passphrase").unlink()
    else:
        shutil.rmtree(user.state / "pulumi" if harm == "Pulumi's state" else user.state_folder)
    user.run("down").fails(2, "--yes")
    assert "confirms that it has ended" in user.run("down", "--yes").ok().stdout
    assert cloud.billing == []


@pytest.mark.hosts
def test_weights_on_the_cpu_fail_and_the_bill_is_named(user, cloud, stack):
    up(user).ok()
    host = cloud.billing[0].host
    host.write("/opt/llama-server", f'#!/bin/sh\nexec {ENGINE} "$@" -ot ffn_up=CPU\n', 0o755)
    stack["engine"]["path"] = "/opt/llama-server"
    user.write_stack("dev", stack)
    up(user).fails(
        1,
        "Step proof failed",
        "of weights",
        "RPC0[127.0.0.1:50052] model buffer size",
        f"{cloud.deployments[0].id} is still billing, at $0.48 an hour",
        "llamalift up -s dev",
        "llamalift down -s dev",
    )
    assert "offloaded 3/3" in user.run("logs", "-s", "dev", "--step", "failed").ok().stdout
    assert "ffn_up" not in host.sh("ps -o args= -C llama-server")
    assert user.run("status", "-s", "dev", "--json").ok().json["state"] == "ready"

    stack["engine"]["path"] = ENGINE
    user.write_stack("dev", stack)
    up(user).ok()
    assert len(cloud.deployments) == 1


def test_a_machine_is_replaced_only_by_consent_and_if_there_is_stock(user, cloud, stack, request):
    details = up(user, "--connect").ok().json
    request.addfinalizer(lambda: user.run("connect", "-s", "dev", "--close"))
    stack["machine"]["gpu"] = "l40s"
    user.write_stack("dev", stack)
    up(user).fails(2, "erases its disk", "--replace")
    user.shell("pulumi up -s dev --yes").fails(255, "LLAMALIFT_REPLACE=1")
    user.shell("LLAMALIFT_REPLACE=1 pulumi up -s dev --yes --skip-preview").fails(255, "in stock")
    assert [each.status for each in cloud.deployments] == ["active"]

    stack["machine"]["gpu"] = "RTX 6000 Ada"
    user.write_stack("dev", stack)
    stock, cloud.offers = cloud.offers, []
    with user.start("up", "-s", "dev", "--yes", "--replace", "--wait") as waiting:
        read_until(waiting, "waiting for stock")
        assert [each.status for each in cloud.deployments] == ["active"]
        cloud.offers = stock
        said = waiting.stdout.read()
    assert waiting.returncode == 0, said
    assert [each.offer["gpu"]["slug"] for each in cloud.billing] == ["rtx-6000-ada"]
    until(lambda: status_of(details) == 200, "the tunnel has followed")


@on_containers_too
@pytest.mark.parametrize("how", ["Ctrl-C", "SIGKILL"])
def test_an_up_that_is_cut_while_the_machine_boots_is_resumed(user, cloud, stack, how):
    cloud.held |= {"connecting", "PULLING", "loading"}
    with user.start("up", "-s", "dev", "--yes") as process:
        until(lambda: cloud.deployments and cloud.deployments[0].reads > 3, "it is booting")
        assert user.run("status", "-s", "dev", "--json").ok().json["state"] == "starting"
        if how == "Ctrl-C":
            process.send_signal(signal.SIGINT)
            assert "still billing" in process.communicate()[0]
        else:
            pulumi = int(run("pgrep", "-P", process.pid, "-x", "pulumi"))
            sidecar = run("pgrep", "-P", process.pid, "-f", "llamalift.infra.sidecar").strip()
            # With both gone, the sidecar has to end by itself.
            process.send_signal(signal.SIGSTOP)
            os.kill(pulumi, signal.SIGKILL)
            process.kill()
            until(lambda: not Path("/proc", sidecar, "exe").exists(), "the sidecar has ended")
    cloud.held.clear()
    up(user).ok()
    assert len(cloud.deployments) == 1
    user.run("down", "--yes").ok()
    assert cloud.billing == []


@on_containers_too
def test_a_download_goes_on_when_ssh_breaks(user, hub, cloud, stack):
    release = threading.Event()
    hub.cdn.faults = [{"gate": lambda offset: offset and release.wait()}]
    with user.start("up", "-s", "dev", "--yes") as process:
        until(hub.cdn.downloads, "the download has begun")
        cloud.billing[0].host.sh("pkill -f '^sshd: (ubuntu|root)'")
        release.set()
        output = process.communicate()[0]
    assert process.returncode == 0, output
    assert hub.cdn.downloads() == ["bytes=0-"]


def outputs(user):
    return set(user.shell("pulumi stack output -s dev --json").ok().json)


@on_containers_too
def test_down_on_a_full_disk_stops_the_machine_and_the_next_up_works(user, cloud, stack):
    up(user).ok()
    user.run("env").ok()
    with SmallDisk(user) as disk:
        disk.spoil("full")
        # It cannot take its lock, and leaves half of one.
        user.shell("pulumi destroy -s dev --yes --skip-preview").fails(255, "no space left")
        said = user.run("down", "--yes").ok()
        assert "Pulumi's state could not be updated" in said.stderr
        assert cloud.billing == []

        disk.mend()
        assert [
            path for path in disk.path(user.state).glob("**/locks/**/*") if path.is_file()
        ] == []
        assert up(user).ok().json["machine"]["id"] == cloud.billing[0].id


def test_each_server_of_a_stack_is_shown_and_stopped(user, cloud, stack):
    with (user.project / "infra/__main__.py").open("a") as program:
        program.write('other = LlamaServer.from_stack_file("another")\n')
        program.write('pulumi.export("other", other.machine)\n')
    user.shell("pulumi up -s dev --yes --skip-preview").ok()
    status = user.run("status", "-s", "dev", "--json").ok().json
    first, second = status["servers"]
    assert (first["name"], first["machine"]) == ("llama", status["machine"])
    assert (first["state"], second["state"]) == ("ready", "ready")
    assert {each["machine"]["id"] for each in status["servers"]} == {d.id for d in cloud.billing}
    assert user.run("status", "--all", "--json").ok().json["usd_per_hour"] == 0.96

    # The cloud's refusal to stop the first leaves the second no reason to bill on.
    cloud.faults[f"GET /deployments/{first['machine']['id']}"] = [Refusal(401, "auth", "No.")] * 2
    user.run("down", "--yes").fails(2, f"Stopped {second['machine']['id']}")
    assert outputs(user) == {"api_key", "base_url", "machine", "models", "proof"}
    user.run("down", "--yes").ok()
    assert (cloud.billing, outputs(user)) == ([], {"api_key"})


@on_containers_too
def test_reap_guards_the_machine_of_a_damaged_record_and_clears_its_outputs(user, cloud, stack):
    up(user).ok()
    for path in user.home.parent.glob("**/machines/**/*.json"):
        path.write_text("")
    assert [m["verdict"] for m in user.run("reap", "--json").ok().json["machines"]] == ["running"]
    cloud.end(cloud.billing[0])
    user.run("reap").ok()
    assert outputs(user) == {"api_key"}


@pytest.mark.parametrize("name", CONTAINER_CLOUDS)
def test_a_container_that_has_stopped_is_shown_replaced_and_deleted(user, cloud, stack):
    first = up(user).ok().json["machine"]["id"]
    cloud.halt(cloud.billing[0])
    shown = user.run("status", "-s", "dev").ok().stdout
    assert re.search(r"is gone(.|\n)*Remnant .* not deleted(.|\n)*Delete .* down", shown)
    assert user.run("status", "--all", "--json").ok().json["usd_per_hour"] < 0.05
    assert "has stopped" in user.run("run", "-s", "dev", "--", "true").stderr

    again = up(user).ok()
    assert [each.id for each in cloud.billing] == [again.json["machine"]["id"]] != [first]
    cloud.halt(cloud.billing[0])
    for path in user.home.parent.glob("**/machines/**/*.json"):
        path.unlink()
    assert "is now deleted" in user.run("reap").ok().stdout
    assert (cloud.billing, outputs(user)) == ([], {"api_key"})


def test_a_server_on_an_ssh_host_is_stopped_although_its_folder_is_gone(user, boot):
    host = boot()
    engine = {"install": "existing", "path": ENGINE, "backend": "rpc", "rpc": [RPC]}
    user.write_stack("dev", user.ssh_stack(host, engine=engine))
    up(user).ok()
    host.sh("rm -r /home/ubuntu/.llamalift")
    assert "Stopped the server" in user.run("down").ok().stdout
    assert "llama-server" not in host.sh("ps -e")
    assert "llamalift" not in host.sh("ls /etc/systemd/system")


def test_a_read_only_state_folder_costs_no_kept_file(user, cloud, stack):
    user.write_stack("dev", {**stack, "keep": ["results"]})
    up(user).ok()
    cloud.billing[0].host.sh("cd /home/ubuntu; mkdir -p results; echo 42 >results/answer")
    with SmallDisk(user) as disk:
        disk.spoil("read-only state")
        user.run("down", "--yes").ok()
        assert disk.path(user.project / "kept/dev/results/answer").read_text() == "42\n"
    assert cloud.billing == []


@pytest.fixture
def front(caddy, user, stack):
    stack["models"][0] |= {"alias": "m", "parallel": 1}
    with ScalingFront(user, stack) as front:
        yield front


@pytest.mark.parametrize(
    ("work", "place", "after", "who"), front_kills(int(os.environ.get("FAULT_SEED", "1")))
)
def test_a_front_that_is_killed_keeps_to_max_and_down_leaves_nothing(
    user, hub, cloud, front, work, place, after, who
):
    most, counts = (2 if work == "step up" else 1), count_most_billing(cloud)
    front.write_stack({"max": most}, idle_minutes=0.5 if work == "stop" else 20)
    front.start("--yes")

    def kill(*_):
        front.kill(everything=who == "all")

    if work != "wake":
        front.ask()
    if place == "the download":
        hub.cdn.faults = [{"gate": kill}]
    elif isinstance(place, int):
        cloud.faults[len(cloud.calls) + place] = [Cut(kill, after)]
    else:
        cloud.faults[place.format(*(each.id for each in cloud.billing))] = [Cut(kill, after)]
    with ExitStack() as load:
        if work != "stop":
            load.enter_context(front.crowded())
        until(lambda: not front.is_running, "the front is killed", 240)
        front.start("--hold")
        until(front.try_to_ask, "a request is served", 240)
        until(lambda: len(cloud.billing) == most, "it has all that it may have", 240)
        user.run("down", "-s", "dev", "--yes").ok()
        until(lambda: not front.try_to_ask() and "is not up" in front.refusal(), "it rests")
    assert (max(counts), cloud.billing, cloud.leftovers()) == (most, [], [])


@pytest.mark.parametrize("place", ["POST /users/me/ssh-keys", "POST /deployments", "the download"])
def test_a_colleagues_down_in_the_middle_of_a_wake_leaves_nothing(
    user, hub, cloud, front, tmp_path, place
):
    (tmp_path / "team").mkdir()
    user.env["PULUMI_CONFIG_PASSPHRASE"] = "the team's"
    user.run("init", "--backend", f"file://{tmp_path}/team").ok()
    front.write_stack({"max": 1})
    front.start("--yes")
    checkout = shutil.copytree(
        user.project, tmp_path / "checkout", ignore=shutil.ignore_patterns(".llamalift")
    )
    # The colleague sees none of this computer's processes.
    elsewhere = ["unshare", "-u", "sh", "-c", 'hostname elsewhere; exec "$@"', "-", *user.program]
    downs = []

    def take_down(*_):
        if not downs:
            downs.append(None)
            argv = [*elsewhere, "down", "-s", "dev", "--yes"]
            downs[0] = user.execute(argv, {"XDG_STATE_HOME": str(tmp_path / "state")}, cwd=checkout)

    if place == "the download":
        hub.cdn.faults = [{"gate": take_down}]
    else:
        cloud.faults[place] = [Cut(take_down, after=True)]
    front.try_to_ask()
    until(lambda: downs[0], "the colleague's down has ended").ok()
    assert cloud.billing == []
    until(lambda: not any(map(is_locked, user.state.glob("ups/*"))), "the wake has ended")
    assert ("llamalift up" in front.refusal(), cloud.billing) == (True, [])
