"""`bench` on a host of the user's own."""

import json
import os
import signal

import pytest

from tests.standins.machine import gpu_build, nvidia_smi
from tests.support import assets
from tests.support.benching import ENDLESS, LEAN, SHORT, nothing_is_left, started
from tests.support.gguf.models import write_tiny_model
from tests.support.lab.hosts import is_open
from tests.support.lab.lab import ENGINE
from tests.support.waiting import free_port

pytestmark = pytest.mark.exhaustive

BENCH = ("bench", "-s", "dev", "--json")


def test_on_ssh_it_measures_beside_the_users_server_and_leaves_that_alone(
    user, boot, hub, tmp_path
):
    host = boot(nvidia_smi())
    host.write("/opt/llama-server", gpu_build("/opt/llama.cpp", "CUDA0", "/dev/nvidiactl"), 0o755)
    host.write("/run/gpu-kib", str(900 << 10))
    user.write_stack("own", user.ssh_stack(host, engine={"path": ENGINE, "backend": "cpu"}))
    pid = user.run("up", "-s", "own", "--json").ok().json["proof"]["pid"]
    look = "ls /home/ubuntu/.llamalift /etc/systemd/system; ss -ltnH | awk '{print $4}' | sort"
    before = host.sh(look)

    hub.publish("a/b", {"m.gguf": write_tiny_model(tmp_path / "m.gguf", seed=1)})
    broken = {"source": "a/b", "alias": "broken", "extra_args": ["--no-such-flag"]}
    bench = {**SHORT, "models": [broken, "a/b"], "concurrency": 2, "price": "$0.36 / h"}
    stack = user.ssh_stack(host, engine={"path": "/opt/llama-server"}, bench=bench)
    user.write_stack("dev", stack)
    done = user.run(*BENCH).fails(1, "The stack own is up on this host")
    (failed,), (result,) = done.json["failed"], done.json["results"]
    assert (failed["alias"], "--no-such-flag" in failed["reason"]) == ("broken", True)
    assert (result["gpu"], result["peak_gpu_memory_mib"]) == ("NVIDIA RTX A6000", 900)
    assert result["usd_per_million_tokens"] == pytest.approx(
        100 / result["tokens_per_second"], 1e-3
    )
    assert (done.json["spent_usd"], len(hub.cdn.downloads())) == (0, 1)

    assert host.sh(look) == before
    status = user.run("status", "-s", "own", "--json").ok().json
    assert (status["state"], status["proof"]["pid"]) == ("ready", pid)
    assert nothing_is_left(user)


def test_engine_versions_are_an_axis_and_one_that_is_not_there_fails_alone(user, boot, lab):
    host = boot()
    engine, bench = {"install": "conda", "backend": "cpu"}, {**SHORT, "versions": [9000, 9222]}
    stack = user.ssh_stack(host, engine=engine, mirrors=lab.mirrors, bench=bench)
    user.write_stack("dev", stack)
    done = user.run(*BENCH).fails(1)
    assert [each["version"] for each in done.json["failed"]] == ["b9000"]
    (result,) = done.json["results"]
    assert (result["version"], result["engine"]["conda"]["llama.cpp"][:4]) == ("b9222", "9222")
    assert ".llamalift" not in host.sh("ls -A /home/ubuntu")


@pytest.fixture
def local(user):
    return {
        "machine": {"cloud": "local"},
        "engine": {"path": str(assets.conda_server()), "backend": "cpu"},
        "models": [{"source": "./tiny.gguf", **LEAN}],
        "server": {"port": free_port()},
    }


def test_settings_are_compared_on_the_users_own_prompts(user, local, hub, tmp_path):
    hub.publish("a/draft", {"d.gguf": user.model})
    prompts = [{"prompt": "Grüß dich"}, {"messages": [{"role": "user", "content": "x" * 300}]}]
    text = "\r\n\r\n".join(json.dumps(each, ensure_ascii=False) for each in prompts)
    (user.project / "asked.jsonl").write_text(text, "utf-16")
    bench = {**SHORT, "prompts": "asked.jsonl", "prompt_tokens": 100, "concurrency": 1}
    bench |= {"kv_types": ["f16", "q8_0"], "drafts": ["none", "a/draft"]}
    user.write_stack("dev", {**local, "bench": bench})
    done = user.run(*BENCH, "--out", str(tmp_path / "out")).ok()
    results = {(each["kv_type"], each["draft"]): each for each in done.json["results"]}
    assert set(results) == {(kv, draft) for kv in ("f16", "q8_0") for draft in (None, "a/draft")}
    for (_, draft), result in results.items():
        assert bool(result["draft_acceptance"]) == bool(draft)
        assert (result["errors"], result["prompts_cut"]) == (0, 1)
        assert 50 < result["prompt_tokens"] < 100
        assert result["usd_per_million_tokens"] is None
    assert "Most throughput" in done.stderr
    assert "Grüß" not in "".join(path.read_text() for path in (tmp_path / "out").iterdir())
    assert len(hub.cdn.downloads()) == 1
    assert not user.data_folder.exists()

    # A new price or target needs no new run.
    later = {**bench, "price": 1, "target": {"inter_token_ms": 0.000001}}
    user.write_stack("dev", {**local, "bench": later})
    again = user.run(*BENCH, "--report").ok()
    assert ("No cell answered" in again.stderr, again.json["best"]) == (True, None)
    assert [each["measured_at"] for each in again.json["results"]] == [
        each["measured_at"] for each in done.json["results"]
    ]
    assert all(each["usd_per_million_tokens"] for each in again.json["results"])


def is_under_load(user):
    return any("round" in path.read_text() for path in user.data_folder.glob("*/jobs/load.json"))


def test_it_outlives_its_terminal_under_nohup_and_ctrl_c_fails_no_cell(user, local):
    user.write_stack("dev", {**local, "bench": {**ENDLESS, "concurrency": [1, 2]}})
    user.program.insert(0, "nohup")
    with started(user, *BENCH, start_new_session=True) as bench:
        bench.until(lambda: "facts: " in bench.said(), "it sets up")
        bench.process.send_signal(signal.SIGHUP)
        bench.until(lambda: is_under_load(user), "the load runs")
        # A terminal signals the whole group, and so the agent too.
        os.killpg(bench.process.pid, signal.SIGINT)
        done = bench.finish().fails(1, "The run was interrupted")
    assert (len(done.json["unfinished"]), done.json["failed"]) == (2, [])
    assert not user.data_folder.exists()
    assert nothing_is_left(user)


def test_the_next_bench_ends_the_server_of_one_that_was_killed(user, local):
    user.write_stack("dev", {**local, "bench": ENDLESS})
    with started(user, *BENCH) as bench:
        bench.until(lambda: is_under_load(user), "the load runs")
        bench.process.kill()
    (settings,) = user.data_folder.glob("*/server/settings.json")
    port = json.loads(settings.read_text())["port"]
    was_serving = is_open("127.0.0.1", port)
    (user.project / "stacks/dev.yaml").write_text("machine: [")
    user.run(*BENCH).fails(2, "An earlier `bench` was killed", "this is not YAML")
    assert (was_serving, is_open("127.0.0.1", port)) == (True, False)
    assert not user.data_folder.exists()
    assert nothing_is_left(user)
