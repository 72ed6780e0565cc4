"""The prebuilt route, and the shipped `dev` stack, which takes it."""

import json

import httpx
import pytest
from ruamel.yaml import YAML

from llamalift.plan.routes.prebuilt import BUCKET
from llamalift.plan.routes.versions import PINNED_PROGRAM
from tests.standins.machine import nvidia_smi
from tests.standins.prebuilt import Bucket
from tests.support import assets
from tests.support.assets import ROOT
from tests.support.gguf.models import write_tiny_projector
from tests.support.waiting import until

pytestmark = pytest.mark.exhaustive

SHIPPED = ROOT / "stacks/dev.yaml"
NO_ROOT = {"/etc/sudoers.d/ubuntu": ""}


@pytest.fixture
def bucket(lab, tmp_path):
    lab.files.folders["prebuilt"] = tmp_path / "bucket"
    return Bucket(tmp_path / "bucket")


def stack(lab, user, host, **engine):
    engine = {"install": "prebuilt", **engine}
    user.write_stack("dev", user.ssh_stack(host, engine=engine, mirrors=lab.mirrors))


def lock_of(user):
    return json.loads((user.project / "stacks/dev.lock.json").read_text())


def answer(user):
    details = user.run("connect", "-s", "dev", "--background", "--json").ok().json
    question = {"role": "user", "content": "What is the capital of France?"}
    try:
        reply = httpx.post(
            f"{details['base_url']}/chat/completions",
            json={"messages": [question], "temperature": 0, "max_tokens": 12},
            headers={"Authorization": f"Bearer {details['api_key']}"},
            timeout=120,
        )
    finally:
        user.run("connect", "-s", "dev", "--close")
    return reply.json()["choices"][0]["message"]["content"]


@pytest.mark.hosts
def test_the_shipped_stack_answers_with_no_compiler_and_again_after_a_stop(
    lab, bucket, user, hub, cloud
):
    program = bucket.publish(PINNED_PROGRAM)
    user.write_stack("convert", {"machine": {"cloud": "local"}, "models": str(assets.smollm2())})
    user.run("lock", "-s", "convert").ok()
    (gguf,) = user.home.glob("**/converted/*/*.gguf")
    # A real model, though a smaller one, under the name that the stack asks for.
    hub.publish("Qwen/Qwen3-8B-GGUF", {"Qwen3-8B-Q4_K_M.gguf": gguf})
    user.write_stack("dev", {**YAML().load(SHIPPED), "mirrors": lab.mirrors})

    plan = user.run("plan", "-s", "dev", "--json").ok().json
    assert (plan["install"], plan["build"]) == ("prebuilt", PINNED_PROGRAM)
    for _ in ("first machine", "second machine"):
        up = user.run("up", "-s", "dev", "--yes", "--json").ok()
        (machine,) = cloud.billing
        proof = up.json["proof"]
        assert (proof["verdict"], proof["install"]) == ("full", "prebuilt")
        assert "CUDA0" in proof["weights_mib"]
        assert "Paris" in answer(user)
        assert "turned automatic upgrades off" in up.stderr
        assert machine.host.sh("command -v cc c++ nvcc cmake docker zstd || true") == ""
        assert user.run("status", "-s", "dev", "--json").ok().json["build"] == PINNED_PROGRAM
        path = str(program.relative_to(bucket.folder))
        assert lock_of(user)["observed"]["programs"] == {path: assets.sha256(program)}
        user.run("down", "-s", "dev", "--yes").ok()
        assert cloud.billing == []


def test_it_needs_no_root_and_follows_the_hubs_mirror(lab, user, boot, tmp_path):
    lab.files.folders["hub"] = tmp_path / "hub"
    Bucket(tmp_path / "hub" / BUCKET).publish(PINNED_PROGRAM)
    user.env["HF_ENDPOINT"] = f"{lab.files.url}/hub"
    host = boot({**nvidia_smi(), **NO_ROOT})
    user.write_stack("dev", user.ssh_stack(host))
    up = user.run("up", "-s", "dev").ok()
    assert "install prebuilt, since" in up.stderr
    assert "as a detached process" in up.stderr
    assert user.run("doctor", "-s", "dev", "--json").ok().json["verdict"] == "full"
    user.run("down", "-s", "dev").ok()


def test_a_copy_that_the_host_has_already_is_served_too(bucket, user, boot):
    host = boot(nvidia_smi())
    host.write("/usr/local/bin/llama", assets.run("zstd", "-dc", bucket.publish("b12651")), 0o755)
    user.write_stack("dev", user.ssh_stack(host, engine={"path": "llama"}))
    proof = user.run("up", "-s", "dev", "--json").ok().json["proof"]
    assert (proof["verdict"], proof["install"], proof["build"]) == ("full", "existing", "b12651")


def test_a_file_that_changed_since_it_was_locked_is_never_run(lab, bucket, user, boot):
    bucket.publish(PINNED_PROGRAM)
    host = boot(nvidia_smi())
    stack(lab, user, host, install="auto")
    user.fab(host, "setup").ok()
    locked = lock_of(user)

    bucket.publish(PINNED_PROGRAM, first="touch /tmp/ran")
    host = boot(nvidia_smi())
    stack(lab, user, host, install="auto")
    failed = user.fab(host, "setup").fails(1, "has changed since it was locked", "llamalift lock")
    assert "Trying install" not in failed.text
    assert (host.sh("ls /tmp/ran 2>/dev/null || true"), lock_of(user)) == ("", locked)


def test_latest_stays_what_it_was_until_lock(lab, bucket, user, boot):
    def build():
        user.run("up", "-s", "dev").ok()
        return user.run("status", "-s", "dev", "--json").ok().json["build"]

    bucket.publish("b12700")
    stack(lab, user, boot(nvidia_smi()), version="latest")
    assert build() == "b12700"
    newer = bucket.publish("b12800", first=": newer")
    assert build() == "b12700"
    user.run("lock", "-s", "dev").ok()
    assert build() == "b12800"
    assert "b12800 (latest)" in user.run("status", "-s", "dev").ok().stdout
    assert list(lock_of(user)["observed"]["programs"].values()) == [assets.sha256(newer)]


@pytest.mark.parametrize("login", ["ubuntu", "root"])
def test_the_drivers_cache_outlasts_a_restart(lab, bucket, user, boot, login):
    note = '[[ $CUDA_CACHE_PATH ]] && echo compiled >>"$CUDA_CACHE_PATH/kernels"'
    bucket.publish(PINNED_PROGRAM, first=note)
    host = boot(nvidia_smi())
    machine = {"cloud": "ssh", "host": host.address, "user": login}
    user.write_stack("dev", user.ssh_stack(host, machine=machine, mirrors=lab.mirrors))
    user.run("up", "-s", "dev").ok()
    host.sh("systemctl restart 'llamalift-*'")
    find = "find /home /var/cache /var/lib/llamalift -name kernels -exec cat {} + 2>/dev/null || :"
    until(lambda: host.sh(find).split() == ["compiled"] * 2, "both starts wrote to one cache")
    user.run("down", "-s", "dev").ok()
    assert host.sh(find) == ""


@pytest.mark.parametrize(
    ("unknown", "warned"), [("--media-allow-private", True), ("--none", False)]
)
def test_a_build_that_fetches_private_addresses_for_images_is_pointed_out(
    lab, bucket, user, boot, unknown, warned
):
    usage = f"/opt/llama.cpp/llama-server --help | grep -v -e {unknown}"
    bucket.publish(PINNED_PROGRAM, first=f"[[ $1 == --help ]] && {{ {usage}; exit; }}")
    write_tiny_projector(user.project / "mmproj.gguf")
    host = boot(nvidia_smi())
    model = {"source": "./tiny.gguf", "vision": "auto"}
    user.write_stack("dev", user.ssh_stack(host, models=model, mirrors=lab.mirrors))
    said = user.fab(host, "models", "engine", "server").ok().stdout
    assert ("fetches any address that a client gives" in said) == warned
