"""The Docker route: real Docker, a real registry, and images made from the real build."""

import json

import pytest

from tests.standins.machine import amd_gpu, container_toolkit, nvidia_smi
from tests.support.gguf.adapters import write_adapter
from tests.support.lab.hosts import is_open
from tests.support.lab.lab import RPC
from tests.support.lab.registry import REGISTRY, Registry
from tests.support.waiting import until

pytestmark = pytest.mark.exhaustive

INSTALL_DOCKER = "apt-get update; apt-get install -y --no-install-recommends docker.io"
STATE = "dpkg --get-selections; cat /etc/docker/daemon.json; find /etc/apt | sort"


@pytest.fixture(scope="module")
def registry(lab):
    with Registry(lab) as registry:
        registry.publish("server-b12407")
        registry.publish("server-rocm-b12407", "ROCm0", "/dev/kfd")
        registry.publish("server-vulkan-b12407", "Vulkan0", "/dev/dri/renderD128")
        yield registry


def stack(lab, user, host, **engine):
    user.write_stack("dev", user.ssh_stack(host, engine=engine, mirrors=lab.mirrors))


def status(user):
    return user.run("status", "-s", "dev", "--json").ok().json


@pytest.mark.hosts
def test_from_a_bare_host_to_a_container_that_keeps_its_gpu(lab, registry, user, boot):
    digest = registry.publish("server-cuda-b12407", "CUDA0", "/dev/nvidiactl")
    host = boot(nvidia_smi())
    before = host.sh(STATE)
    host.write("/opt/my, own.jinja", "{{ messages[0].content }}")
    model = {"source": "./tiny.gguf", "extra_args": ["--chat-template-file", "/opt/my, own.jinja"]}
    model["lora"] = str(write_adapter(user.project / "lora.gguf"))
    engine = {"install": "docker"}
    user.write_stack("dev", user.ssh_stack(host, engine=engine, mirrors=lab.mirrors, models=model))

    up = user.run("up", "-s", "dev", "--json").ok()
    for words in ("installed docker.io", "with NVIDIA's Container Toolkit", "cuda-b12407 pulled"):
        assert words in up.stderr
    proof = up.json["proof"]
    assert (proof["verdict"], proof["install"], set(proof["kv_mib"])) == (
        "full",
        "docker",
        {"CUDA0"},
    )
    assert proof["gpu_memory_mib"] > 0
    assert set(proof["lora"][0]["weights_mib"]) == {"CUDA0"}
    assert host.sh("docker port $(docker ps -q)") == "8080/tcp -> 127.0.0.1:8080"
    assert not is_open(host.address, 8080)
    assert host.sh("ps -o user= -C llama-server") == "ubuntu"
    assert "8192" in host.sh("grep 'open files' /proc/$(pgrep -x llama-server)/limits")
    key = host.sh("grep -oP '(?<=KEY=\").*(?=\")' /home/ubuntu/.llamalift/*/server/environment")
    assert key not in host.sh("ps -eo args; cat /etc/systemd/system/llamalift-*")
    assert "libnvidia-container1" in host.sh("dpkg --get-selections")
    assert "driver" not in host.sh("dpkg --get-selections | grep nvidia")

    # systemd closes each device that it was not told of.
    host.sh("systemctl daemon-reload")
    scope = "docker-$(docker ps -q --no-trunc).scope"
    assert "/dev/char/240:255" in host.sh(f"systemctl show -p DeviceAllow {scope}")
    assert "CUDA0" in host.sh("docker exec $(docker ps -q) /app/llama-server --list-devices")
    assert user.run("doctor", "-s", "dev").ok().stdout.count("ok  ") == 7
    assert user.run("doctor", "--host", f"ubuntu@{host.address}", "--json").ok().json["kv_mib"]

    host.power_off()
    host.boot().await_ssh()
    after = until(lambda: status(user)["proof"], "the container is back")
    assert (after["verdict"], set(after["kv_mib"])) == ("full", {"CUDA0"})

    # A rebuild gets the locked image, wherever the tag has moved.
    assert registry.publish("server-cuda-b12407", label="moved") != digest
    host.sh("systemctl stop llamalift-*; docker image prune -af")
    user.run("up", "-s", "dev").ok()
    assert host.sh("docker inspect -f '{{.Config.Image}}' $(docker ps -q)").endswith(digest)

    # That newer image sees no GPU.
    user.run("lock", "-s", "dev").ok()
    host.sh("systemctl stop llamalift-*; docker image prune -af")
    user.run("up", "-s", "dev").fails(1, "does not see CUDA0", "CPU-only build")
    assert host.sh("docker ps -aq") == ""

    user.run("down").ok()
    assert host.sh(STATE) == before


def test_a_docker_that_is_in_use_is_left_running(lab, registry, user, boot):
    registry.publish("server-cuda-b12407", "CUDA0", "/dev/nvidiactl")
    host, image = boot(nvidia_smi()), f"{REGISTRY}/ggml-org/llama.cpp:server-cuda-b12407"
    host.sh(f"{INSTALL_DOCKER}; docker pull {image}")
    user.run("doctor", "--host", f"ubuntu@{host.address}").fails(1, "No llama-server")
    host.write("/opt/m.gguf", user.model.read_bytes())
    # The test hosts lack that capability themselves.
    host.sh(
        f"docker run -d --name theirs --cap-drop AUDIT_WRITE -v /opt:/opt {image} -m /opt/m.gguf"
    )
    until(lambda: "listening" in host.sh("docker logs theirs 2>&1"), "their server is up")

    found = user.run("doctor", "--host", f"ubuntu@{host.address}", "--json").fails(1).json
    assert (found["verdict"], found["cause"]) == ("none", "The container theirs was given no GPU.")
    assert "--gpus all" in found["remedy"]

    stack(lab, user, host, install="docker")
    user.fab(host, "setup").fails(1, "would stop the containers", "restart docker")
    user.fab(host, "setup").fails(1, "could not select device driver", "restart Docker")
    assert host.sh("docker ps --format '{{.Names}}'") == "theirs"

    host.sh("docker kill theirs; docker wait theirs")
    user.run("doctor", "--host", f"ubuntu@{host.address}").fails(1, "theirs", "killed (SIGKILL)")

    host.sh("docker rm -f theirs")
    assert "cuda-b12407 is there" in user.fab(host, "setup").ok().stdout
    user.fab(host, "remove").ok()
    assert "server-cuda-b12407" in host.sh("docker images")


def test_an_image_that_does_not_exist_is_refused_before_renting(lab, registry, user, cloud):
    def plan(version):
        engine = {"install": "docker", "version": version}
        rented = {"machine": {"cloud": "quantacloud"}, "models": "./tiny.gguf"}
        user.write_stack("dev", {**rented, "engine": engine, "mirrors": lab.mirrors})

    registry.publish("server-cuda-b12110")
    plan(12110)
    assert user.run("plan", "-s", "dev", "--json").ok().json["install"] == "docker"
    plan(12111)
    user.run("up", "-s", "dev", "--yes").fails(
        2, "no image server-cuda-b12111", "Nothing was rented"
    )
    assert cloud.deployments == []


def test_amd_and_vulkan_and_rpc_as_a_user_without_root(lab, registry, user, boot):
    host = boot({**amd_gpu(), **container_toolkit()})
    host.sh(f"{INSTALL_DOCKER}; usermod -aG video ubuntu; rm /etc/sudoers.d/ubuntu")
    stack(lab, user, host, install="docker")
    user.fab(host, "setup").fails(1, "Docker does not answer the user ubuntu", "group docker")

    host.sh("usermod -aG docker ubuntu")
    for engine, device in [
        ({}, "ROCm0"),
        ({"backend": "vulkan"}, "Vulkan0"),
        ({"rpc": RPC}, "RPC0"),
    ]:
        stack(lab, user, host, install="docker", **engine)
        said = user.fab(host, "setup").ok().stdout
        assert f"MiB on {device};" in said
        assert "as a detached process" in said
        assert len(host.sh("docker images -q").split()) == 1
        assert not is_open(host.address, 8080)
    lock = json.loads((user.project / "stacks/dev.lock.json").read_text())
    assert list(lock["observed"]["images"]) == ["server-b12407"]
    stack(lab, user, host, install="docker")
    strict = {"LLAMALIFT_LOCKED": "1"}
    user.fab(host, "setup", env=strict).fails(1, "rocm in place of the locked rpc", "--locked")

    models = [{"source": "./tiny.gguf", "alias": alias} for alias in ("one", "two")]
    engine = {"install": "docker", "rpc": RPC}
    user.write_stack("dev", user.ssh_stack(host, engine=engine, mirrors=lab.mirrors, models=models))
    said = user.fab(host, "setup").ok().stdout
    assert all(f"{alias} on the GPU" in said for alias in ("one", "two"))

    stack(lab, user, host, install="docker", version=11224)
    user.fab(host, "setup").fails(1, "server-rocm-b11224", "Not every build has an image")
    user.fab(host, "remove").ok()
    assert host.sh("docker ps -aq; docker images -q") == ""


def test_an_older_driver_runs_the_image_which_gets_a_cache_that_lasts(lab, registry, user, boot):
    registry.publish("server-cuda-b12407", "CUDA0", "/dev/nvidiactl")
    host = boot(nvidia_smi("535.183.01", "12.2"))
    stack(lab, user, host, install="docker")
    assert "on the GPU" in user.fab(host, "setup").ok().stdout
    write = "bash -c 'echo compiled >$CUDA_CACHE_PATH/kernels'"
    host.sh(f"docker exec $(docker ps -q) {write}")
    assert host.sh("cat /home/ubuntu/.llamalift/*/ptx-cache/kernels") == "compiled"
