"""Real runs in which the log says N/N, and what the proof and `doctor` make of each."""

import re

import pytest

from tests.standins.machine import gpu_build, nvidia_smi
from tests.support.gguf.experts import write_experts_model
from tests.support.gguf.models import write_hollow_qwen3
from tests.support.lab.lab import ENGINE, RPC
from tests.support.waiting import until

pytestmark = pytest.mark.exhaustive

# Stands for an engine that does not obey: it drops some of our flags, and adds its own.
WRAPPER = """\
#!/usr/bin/python3
import os, sys
words = sys.argv[1:]
for flag in {drop!r}:
    if flag in words:
        del words[words.index(flag) : words.index(flag) + 2]
os.execv({engine!r}, [{engine!r}, *words, *{add!r}])
"""


@pytest.fixture
def host(boot, user):
    write_experts_model(user.project / "experts.gguf")
    return boot(nvidia_smi())


def serve(user, host, engine=None, **model):
    stack = user.ssh_stack(host, engine=engine or {"path": ENGINE, "rpc": [RPC]})
    user.write_stack("dev", {**stack, "models": [{"source": "./experts.gguf", **model}]})
    return user.fab(host, "setup")


def doctor_on_its_log(user, host):
    log = host.sh("cat /home/ubuntu/.llamalift/*/server/log")
    (user.project / "server.log").write_text(log)
    return log, user.run("doctor", "--log", "server.log", "--json").json["verdict"]


@pytest.mark.hosts
def test_each_misleading_n_of_n_fails(user, host):
    listing = host.sh(f"{ENGINE} --rpc {RPC} --list-devices")
    free = int(re.search(r"RPC0: .* (\d+) MiB free", listing)[1])
    cases = [
        ([], ["--cpu-moe"], "of weights are on the GPU", "partial"),
        # Leaves room for all but some experts, as on a card that is too small.
        (["--fit", "--n-gpu-layers"], ["--fit-target", str(free - 45)], "of weights", "partial"),
        (["--device"], ["--device", "none"], "All weights are in system memory", "none"),
        (["--device", "--rpc"], [], "All weights are in system memory", "none"),
        ([], ["-nkvo"], "of the KV cache is in system memory", "partial"),
    ]
    for drop, add, cause, verdict in cases:
        host.write("/opt/llama-server", WRAPPER.format(engine=ENGINE, drop=drop, add=add), 0o755)
        engine = {"path": "/opt/llama-server", "rpc": [RPC]}
        serve(user, host, engine, context=512).fails(1, "Step proof failed", cause)
        assert "8080" not in host.sh("ss -ltn")
        log, from_log = doctor_on_its_log(user, host)
        assert "offloaded 3/3 layers to GPU" in log
        assert from_log == verdict, add


def test_a_placement_that_was_asked_for_passes(user, host):
    assert "on the GPU, but for the token embeddings" in serve(user, host).ok().stdout
    assert doctor_on_its_log(user, host)[1] == "full"
    for asked, on_gpu in [
        ({"cpu_experts": "all"}, "0.4"),
        ({"cpu_experts": 1}, "24.4"),
        ({"gpu_layers": 2}, "24.2"),
        ({"gpu_layers": 1}, "0.1"),
    ]:
        said = serve(user, host, **asked).ok().stdout
        assert "split between GPU and CPU, as planned" in said
        assert f" {on_gpu} MiB on RPC0" in said
        assert doctor_on_its_log(user, host)[1] == "partial"


def test_a_draft_is_held_to_its_place_too(user, host):
    assert "on the GPU" in serve(user, host, draft="./tiny.gguf").ok().stdout
    assert doctor_on_its_log(user, host)[1] == "full"
    wrapper = WRAPPER.format(engine=ENGINE, drop=["--device-draft"], add=["-devd", "none"])
    host.write("/opt/llama-server", wrapper, 0o755)
    engine = {"path": "/opt/llama-server", "rpc": [RPC]}
    serve(user, host, engine, draft="./tiny.gguf").fails(1, "The draft is not where it should be")


def test_a_host_that_is_too_small_is_refused_and_the_download_ended(user, hub, boot, tmp_path):
    host = boot(nvidia_smi())
    hub.publish("a/b", {"m.gguf": write_hollow_qwen3(tmp_path / "m.gguf", "32B")})
    model = {"source": "a/b", "context": 40960, "kv": "per_slot"}
    user.write_stack("dev", {**user.ssh_stack(host, engine={"path": ENGINE}), "models": model})
    user.fab(host, "setup").fails(1, "Step facts failed", "the host has 48.0", "What fits: context")
    until(lambda: "/agent-" not in host.sh("ps -eo args"), "the download has been called off")


def test_the_driver_has_to_count_the_memory_too(user, host):
    host.write("/opt/llama-server", gpu_build("/opt/llama.cpp", "CUDA0", "/dev/nvidiactl"), 0o755)
    engine = {"path": "/opt/llama-server"}
    assert "MiB of GPU memory in use" in serve(user, host, engine).ok().stdout
    host.write("/run/gpu-kib", "4096")
    serve(user, host, engine).fails(1, "Step proof failed", "counts only 4 MiB in use")
    assert "8080" not in host.sh("ss -ltn")
