"""The engine in a rented container: from its image, unprivileged, and held to its quota."""

import json
import re

import pytest

from llamalift.plan.routes.versions import PINNED_IMAGE, PINNED_PROGRAM, PINNED_SOURCE
from tests.standins.prebuilt import Bucket
from tests.support.benching import LEAN, SHORT

pytestmark = pytest.mark.exhaustive

TAG = f"server-cuda-{PINNED_IMAGE}"
TINY = {"source": "./tiny.gguf", "context": 512}
# Only the server's own user may read its variables, since a container's root cannot trace.
VARIABLES = "setpriv --reuid=65534 --regid=65534 --clear-groups cat /proc/{}/environ"


@pytest.fixture
def write(lab, user, image_registry, tmp_path):
    lab.files.folders["prebuilt"] = tmp_path / "bucket"
    for build in (PINNED_PROGRAM, PINNED_SOURCE.version):
        Bucket(tmp_path / "bucket").publish(build)

    def write(cloud, **sections):
        stack = {"machine": {"cloud": cloud}, "models": [TINY], **sections}
        user.write_stack("dev", {**stack, "mirrors": lab.mirrors | image_registry.mirrors})

    return write


def up(user, *flags):
    return user.run("up", "-s", "dev", "--yes", "--json", *flags).ok()


def log_of(user):
    return user.run("logs", "-s", "dev", "-n", "5000").ok().stdout


def servers_on(host):
    """The ids and users of the processes that are a llama-server."""
    script = "grep -l '^Name:.llama-server' /proc/[0-9]*/status | xargs grep -H ^Uid"
    return dict(re.findall(r"/proc/(\d+)/status:Uid:\s+(\d+)", host.sh(script)))


@pytest.mark.parametrize("name", [pytest.param("runpod", marks=pytest.mark.hosts), "vast"])
def test_it_serves_from_the_image_unprivileged_and_at_its_quota(
    user, clouds, write, image_registry, name
):
    cloud = clouds(name)
    write(name)
    result = up(user)
    (rental,) = cloud.billing
    host = rental.host

    assert result.json["proof"]["verdict"] == "full"
    assert f"using /app/llama-server of the image {TAG}" in result.stderr
    assert host.sh("ls /var/lib/llamalift/*/engines 2>/dev/null || true") == ""
    digest = image_registry.digest(TAG)
    assert rental.request["image"].endswith(f"/ggml-org/llama.cpp:{TAG}@{digest}")
    lock = json.loads((user.project / "stacks/dev.lock.json").read_text())
    assert lock["observed"]["images"] == {TAG: digest}

    ((pid, uid),) = servers_on(host).items()
    assert uid == "65534"
    variables = host.sh(VARIABLES.format(pid))
    assert not re.search("LLAMA_ARG_HOST|RUNPOD_|CONTAINER_|SSH_|=/root", variables)
    assert "LD_LIBRARY_PATH=/app:" in variables
    listening = re.findall(r"(?m)^ *\d+: (\w{8}):(\w{4}) \S+ 0A", host.sh("cat /proc/net/tcp"))
    assert {int(port, 16) for address, port in listening if address != "0100007F"} == {22}
    assert "n_threads = 1 (n_threads_batch = 1)" in host.sh("cat /var/lib/llamalift/*/server/log")


def test_a_router_and_the_users_work_in_a_container(user, clouds, write):
    cloud = clouds("vast")
    models = [{**TINY, "alias": "a"}, {**TINY, "alias": "b", "extra_args": "--threads 2"}]
    # A router's servers do not pass through the script that imitates a GPU.
    write("vast", engine={"backend": "cpu"}, models=models, packages=["pathspec"], keep=["results"])
    up(user)
    (rental,) = cloud.billing
    assert set(servers_on(rental.host).values()) == {"65534"}
    assert set(re.findall(r"\bn_threads = (\d+)", log_of(user))) == {"1", "2"}

    script = "import os, pathspec\nos.mkdir('results')\nopen('results/a', 'w').write('done')"
    (user.project / "job.py").write_text(script)
    user.run("push", "-s", "dev", "job.py").ok()
    user.run("run", "-s", "dev", "--", "python", "job.py").ok()
    user.run("pull", "-s", "dev", "results/a").ok()
    assert (user.project / "a").read_text() == "done"
    checks = user.run("doctor", "-s", "dev", "--json").json["checks"]
    (limits,) = (check["finding"] for check in checks if check["name"] == "limits")
    assert re.match(r"1 of \d+ CPUs.*2 threads slow it down", limits)
    user.run("down", "-s", "dev", "--yes").ok()
    assert (user.project / "kept/dev/results/a").read_text() == "done"


def test_another_route_and_the_changes_of_engine(user, clouds, write):
    cloud = clouds("runpod")
    write("runpod", engine={"install": "prebuilt"})
    assert up(user).json["proof"]["install"] == "prebuilt"
    (rental,) = cloud.billing
    assert "/nvidia/cuda:12.8.1-base-ubuntu22.04@sha256:" in rental.request["image"]
    assert set(servers_on(rental.host).values()) == {"65534"}

    write("runpod", engine={"install": "docker"})
    planned = user.run("plan", "-s", "dev", "--json").ok().json
    assert {change["effect"] for change in planned["changes"]} == {"replace"}
    assert planned["image"].endswith(TAG)
    user.run("up", "-s", "dev", "--yes").fails(2, "not that of llama.cpp", "--replace")
    assert up(user, "--replace").json["proof"]["install"] == "docker"
    (rental,) = cloud.billing

    write("runpod", engine={"version": PINNED_SOURCE.version})
    planned = user.run("plan", "-s", "dev", "--json").ok().json
    assert (planned["install"], planned["build"]) == ("prebuilt", PINNED_SOURCE.version)
    assert "replace" not in [change["effect"] for change in planned["changes"]]
    assert up(user).json["proof"]["install"] == "prebuilt"
    assert cloud.billing == [rental]


def test_an_engine_that_only_root_can_read_is_refused(user, clouds, write):
    cloud = clouds("runpod")
    write("runpod")
    up(user)
    (rental,) = cloud.billing
    rental.host.sh("cp /app/llama-server /root/ && chmod 700 /root")
    write("runpod", engine={"path": "/root/llama-server"})
    user.run("up", "-s", "dev", "--yes").fails(1, "nobody cannot read /root/llama-server")
    assert set(servers_on(rental.host).values()) == {"65534"}


def test_bench_measures_the_images_engine(user, clouds, write, image_registry):
    cloud = clouds("runpod")
    write("runpod", models=[{"source": "./tiny.gguf", **LEAN}], bench={**SHORT, "budget": 5})
    measured = user.run("bench", "-s", "dev", "--yes", "--json").ok()
    assert f"{TAG}@{image_registry.digest(TAG)}" in measured.stdout
    assert cloud.billing == []
