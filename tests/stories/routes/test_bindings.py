"""llama-cpp-python, the real one, through real pip."""

import json
import zipfile
from concurrent.futures import ThreadPoolExecutor

import openai
import pytest

from llamalift.plan.routes.versions import PINNED_BINDINGS
from tests.standins.machine import nvidia_smi
from tests.support.gguf.adapters import write_adapter
from tests.support.gguf.models import write_tiny_model
from tests.support.held import add_slow_device, held_requests
from tests.support.lab.lab import QUICK_BUILD, RPC
from tests.support.waiting import read_until

pytestmark = pytest.mark.exhaustive

WHEEL = {"server": "llama-cpp-python", "install": "wheel"}
INSTALLED = "dpkg-query -W -f '${db:Status-Status} ${Package}\\n' | grep ^installed"


@pytest.fixture(scope="module", autouse=True)
def wheels(lab):
    """Every index holds the CPU's wheel, which is how a CUDA wheel acts when it finds no GPU."""
    lab.publish_wheel("cpu", "cu125", "cu130")
    lab.publish_wheel("cpu", version=PINNED_BINDINGS)


@pytest.mark.hosts
def test_their_server_has_a_key_several_models_and_whole_streams(lab, user, boot):
    host = boot()
    write_tiny_model(user.project / "other.gguf", seed=1)
    write_adapter(user.project / "lora.gguf")
    models = [
        {"source": "./tiny.gguf", "context": 1024, "kv_type": "q8_0", "lora": "./lora.gguf"},
        {"source": "./other.gguf", "context": 512, "gpu_layers": 2},
    ]
    engine = {**WHEEL, "rpc": [RPC], "version": PINNED_BINDINGS}
    stack = user.ssh_stack(host, engine=engine, mirrors=lab.mirrors)
    user.write_stack("dev", {**stack, "models": models})
    assert "one request at a time" in user.run("plan", "-s", "dev").ok().stderr

    proof = user.run("up", "-s", "dev", "--json").ok().json["proof"]
    assert [(m["alias"], m["verdict"], m["context"]) for m in proof["models"]] == [
        ("tiny", "full", 1024),
        ("other", "partial", 512),
    ]
    assert all(model["tokens_per_second"] > 0 for model in proof["models"])
    assert set(proof["lora"][0]["weights_mib"]) == {"RPC0"}
    assert "127.0.0.1:8080" in host.sh("ss -ltn")

    details = user.run("connect", "-s", "dev", "--background", "--json").ok().json
    try:
        with pytest.raises(openai.AuthenticationError):
            openai.OpenAI(base_url=details["base_url"], api_key="wrong").models.list()
        client = openai.OpenAI(base_url=details["base_url"], api_key=details["api_key"])
        assert [model.id for model in client.models.list()] == ["tiny", "other"]

        def stream(model):
            question = [{"role": "user", "content": "private words"}]
            chunks = client.chat.completions.create(
                model=model, messages=question, max_tokens=200, temperature=0, stream=True
            )
            return [chunk.choices[0].finish_reason for chunk in chunks][-1]

        with ThreadPoolExecutor(4) as pool:
            assert list(pool.map(stream, ["tiny", "tiny", "other", "tiny"])) == ["length"] * 4
        assert details["api_key"] not in host.sh("ps -eo args; cat /home/*/.llamalift/*/server/log")
        assert "private words" not in user.run("logs", "-s", "dev", "-n", "9999").ok().stdout
        assert not user.run("up", "-s", "dev", "--json").ok().json["changed"]

        # By itself it would come back on the CPU.
        host.sh("systemctl stop gpu; systemctl restart llamalift-*")
        assert user.run("status", "-s", "dev", "--json").ok().json["state"] != "ready"
        assert "8080" not in host.sh("ss -ltn")
    finally:
        user.run("down", "-s", "dev").ok()


def test_a_change_waits_for_their_requests(lab, user, boot):
    host = boot()
    engine = {**WHEEL, "rpc": [add_slow_device(host)], "version": PINNED_BINDINGS}
    stack = user.ssh_stack(host, engine=engine, mirrors=lab.mirrors)
    user.write_stack("dev", stack)
    user.run("up", "-s", "dev").ok()
    user.write_stack("dev", {**stack, "models": {"source": "./tiny.gguf", "context": 2048}})
    with held_requests(host, "tiny", "tiny") as held, user.start("up", "-s", "dev") as up:
        read_until(up, "waiting for 2 requests")
        held.let_go()
        said = up.communicate()[0]
    assert (up.returncode, held.finished()) == (0, [True, True]), said


def test_an_rpc_server_of_another_build_is_named_as_the_cause(lab, user, boot):
    host = boot()
    engine = {**WHEEL, "rpc": [RPC], "version": "0.3.36"}
    user.write_stack("dev", user.ssh_stack(host, engine=engine, mirrors=lab.mirrors))
    user.fab(host, "setup").fails(1, "is of another build than the engine")


def test_compiled_with_no_server_they_are_proven_by_a_real_load(lab, user, boot):
    host = boot()
    engine = {"server": "llama-cpp-python", "serve": False, "rpc": [RPC], "cmake_args": QUICK_BUILD}
    user.write_stack("dev", user.ssh_stack(host, engine=engine, mirrors=lab.mirrors))

    up = user.run("up", "-s", "dev", "--json", timeout=1700).ok()
    assert "install source, since the stack sets cmake_args" in up.stderr
    proof = up.json["proof"]
    assert (up.json["base_url"], proof["verdict"], proof["tokens"]) == (None, "full", 32)
    assert "8080" not in host.sh("ss -ltn")
    assert ".cache/pip" not in host.sh("find /home/ubuntu -maxdepth 2")

    program = f"import llama_cpp; print(llama_cpp.Llama('{proof['path']}').n_vocab())"
    own = user.run("ssh", "-s", "dev", "--", f'{proof["python"]} -c "{program}"').ok()
    assert own.stdout.strip() == "259"
    assert proof["python"] in user.run("status", "-s", "dev").ok().stdout
    assert user.run("doctor", "-s", "dev", "--json").ok().json["verdict"] == "full"
    user.run("connect", "-s", "dev").fails(2, "serve: false")

    # The next machine gets the wheel that this one compiled.
    host = boot()
    user.write_stack("dev", user.ssh_stack(host, engine=engine, mirrors=lab.mirrors))
    assert "restored the build" in user.fab(host, "setup").ok().stdout
    assert "cmake" not in host.sh("dpkg --get-selections")


def test_a_cuda_wheel_gets_only_its_runtime_and_fails_with_no_gpu(lab, user, boot):
    host = boot(nvidia_smi("570.124.06", "12.8"))
    before = host.sh(f"{INSTALLED}; find /etc/apt /etc/ld.so.conf.d | sort")
    user.write_stack("dev", user.ssh_stack(host, engine=WHEEL, mirrors=lab.mirrors))

    failed = user.run("up", "-s", "dev").fails(1, "does not see CUDA0", "CPU-only build")
    assert "from the cu125 wheel, installed" in failed.stderr
    cuda = [line.split()[1] for line in host.sh(f"{INSTALLED} | grep -E 'cuda|cublas'").split("\n")]
    assert cuda == ["cuda-cudart-12-5", "cuda-keyring", "libcublas-12-5"]
    assert "libcudart.so.12" in host.sh("ldconfig -p")
    assert "llamalift" not in host.sh("ls /etc/systemd/system")
    doctor = user.run("doctor", "-s", "dev", "--json").fails(1).json
    assert (doctor["verdict"], "--only-binary" in doctor["remedy"]) == ("none", True)

    user.run("down").ok()
    assert host.sh(f"{INSTALLED}; find /etc/apt /etc/ld.so.conf.d | sort") == before


def test_a_missing_wheel_is_never_compiled_and_a_changed_one_never_installed(lab, user, boot):
    host = boot(nvidia_smi("550.54.15", "12.4"))
    user.write_stack("dev", user.ssh_stack(host, engine=WHEEL, mirrors=lab.mirrors))
    lab.files.seen.clear()
    user.fab(host, "setup").fails(1, "wheels/cu124 has no wheel", "install: source")
    assert not [seen for seen in lab.files.seen if seen.path.endswith(".tar.gz")]

    engine = {**WHEEL, "backend": "cpu", "serve": False}
    user.write_stack("dev", user.ssh_stack(host, engine=engine, mirrors=lab.mirrors))
    assert "on the CPU, as planned" in user.fab(host, "setup").ok().stdout
    locked = json.loads((user.project / "stacks/dev.lock.json").read_text())["observed"]["python"]
    assert {name.partition("-")[0] for name in locked} > {"cpu/llama_cpp_python", "numpy"}
    assert lab.files.url not in (user.project / "stacks/dev.lock.json").read_text()

    host.sh("rm -r /home/ubuntu/.llamalift")
    with zipfile.ZipFile(lab.publish_wheel("cpu"), "a") as wheel:
        wheel.writestr("llama_cpp/new.py", "")
    try:
        user.fab(host, "setup").fails(1, "has changed upstream", "llamalift lock")
    finally:
        lab.publish_wheel("cpu")
