"""With `install: auto`, which failures of a route lead to the next, on the same machine."""

import json

import pytest

from llamalift.plan.routes.versions import PINNED_IMAGE, PINNED_PROGRAM
from tests.standins.machine import nvidia_smi
from tests.standins.prebuilt import Bucket
from tests.support.lab.registry import Registry

pytestmark = pytest.mark.exhaustive

SERVING = "[[ $1 == --help || $1 == --list-devices ]] ||"
FAULTS = {
    "will not start": ({"first": "kill -ILL $$"}, "built for another CPU"),
    "finds no GPU": ({"node": "/dev/none"}, "shows the engine no GPU"),
    "has no code for the card": (
        {"first": f"{SERVING} {{ echo 'CUDA error: no kernel image is available'; exit 1; }}"},
        "holds no machine code for this GPU",
    ),
    "ends for no known reason": ({"first": f"{SERVING} {{ echo odd; exit 1; }}"}, "words: odd"),
    "crashes": ({"first": f"{SERVING} kill -SEGV $$"}, "Segmentation fault"),
}


@pytest.fixture(scope="module", autouse=True)
def registry(lab):
    with Registry(lab) as registry:
        registry.publish(f"server-cuda-{PINNED_IMAGE}", "CUDA0", "/dev/nvidiactl")
        yield registry


@pytest.fixture
def bucket(lab, tmp_path):
    lab.files.folders["prebuilt"] = tmp_path / "bucket"
    return Bucket(tmp_path / "bucket")


def observed(user):
    return json.loads((user.project / "stacks/dev.lock.json").read_text())["observed"]


@pytest.mark.hosts
def test_a_program_that_is_not_published_gives_way_and_the_model_is_kept(
    lab, bucket, user, hub, boot
):
    hub.publish("team/tiny", {"tiny.gguf": user.model})
    host = boot(nvidia_smi())
    user.write_stack("dev", user.ssh_stack(host, models="team/tiny", mirrors=lab.mirrors))
    user.run("lock", "-s", "dev").ok()
    hub.seen.clear()

    up = user.run("up", "-s", "dev", "--json").ok()
    assert "install prebuilt failed: b12182/" in up.stderr
    assert "is not published (404). Trying install docker on this machine" in up.stderr
    assert (up.json["proof"]["install"], up.json["proof"]["verdict"]) == ("docker", "full")
    assert (observed(user)["install"], observed(user)["default_version"]) == (
        "docker",
        PINNED_IMAGE,
    )
    assert observed(user)["programs"] == {}
    from_host = [
        seen for seen in hub.seen if "/resolve/" in seen.path and not seen.headers.get("Range")
    ]
    assert len(from_host) == 1


def test_each_fault_of_the_program_itself_gives_way(lab, bucket, user, boot):
    host = boot(nvidia_smi())
    user.write_stack("dev", user.ssh_stack(host, mirrors=lab.mirrors))
    for fault, (options, reason) in FAULTS.items():
        bucket.publish(PINNED_PROGRAM, **options)
        (user.project / "stacks/dev.lock.json").unlink(missing_ok=True)
        said = user.fab(host, "setup").ok().stdout
        (warning,) = [line for line in said.splitlines() if "install prebuilt failed" in line]
        assert reason in warning, fault
        assert observed(user)["install"] == "docker", fault


@pytest.mark.parametrize(
    ("model", "first", "words"),
    [
        ({"extra_args": "--defrag-thold 0.1"}, "", "has no flag --defrag-thold"),
        ({"extra_args": "--prio 9"}, "", "would exit on the extra_args"),
        ({}, f"{SERVING} {{ echo 'cudaMalloc failed: out of memory'; exit 1; }}", "out of memory"),
        ({}, "echo 'libcuda.so.1: cannot open shared object file'; exit 127", "no working GPU"),
    ],
    ids=["flag", "value", "memory", "driver"],
)
def test_a_fault_of_the_stack_or_the_host_ends_the_run(
    lab, bucket, user, boot, model, first, words
):
    bucket.publish(PINNED_PROGRAM, first=first)
    host = boot(nvidia_smi())
    models = {"source": "./tiny.gguf", **model}
    user.write_stack("dev", user.ssh_stack(host, models=models, mirrors=lab.mirrors))
    assert "Trying install" not in user.fab(host, "setup").fails(1, words).text


def test_a_route_that_the_stack_names_never_gives_way(lab, bucket, user, boot):
    host = boot(nvidia_smi())
    engine = {"install": "prebuilt"}
    user.write_stack("dev", user.ssh_stack(host, engine=engine, mirrors=lab.mirrors))
    assert "Trying install" not in user.fab(host, "setup").fails(1, "is not published").text


def test_a_locked_route_never_gives_way(lab, bucket, user, boot):
    program = bucket.publish(PINNED_PROGRAM)
    host = boot(nvidia_smi())
    user.write_stack("dev", user.ssh_stack(host, mirrors=lab.mirrors))
    user.fab(host, "setup").ok()

    program.unlink()
    host = boot(nvidia_smi())
    user.write_stack("dev", user.ssh_stack(host, mirrors=lab.mirrors))
    user.fab(host, "setup").fails(1, "is not published", "the lock file names install prebuilt")
    assert observed(user)["install"] == "prebuilt"
