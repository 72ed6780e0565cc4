"""What spares a rebuild its work: the build cache, and the team's bucket."""

import hashlib
import json
import tarfile

import pytest

from tests.standins.machine import nvidia_smi
from tests.standins.s3 import SECRET, names
from tests.support.assets import sha256
from tests.support.lab.lab import ENGINE, QUICK_BUILD, RPC

pytestmark = pytest.mark.exhaustive

# The build that the other tests have in ccache. The stand-in nvcc compiles nothing.
AS_CUDA = {"cmake_args": [*QUICK_BUILD, "-DGGML_CUDA=OFF", "-DGGML_RPC=ON"]}
AS_RPC = {"cmake_args": QUICK_BUILD, "rpc": [RPC]}
ON_RPC = {"path": ENGINE, "rpc": [RPC]}
STEPS = ("tools", "keyring", "cuda", "source", "restore", "engine", "save")


def write(lab, user, host, engine, **sections):
    user.write_stack("dev", user.ssh_stack(host, engine=engine, mirrors=lab.mirrors, **sections))


def test_a_restored_build_needs_only_the_runtime_and_a_bad_one_is_compiled(lab, user, boot):
    def build_on(host):
        write(lab, user, host, AS_CUDA)
        return user.fab(host, *STEPS).ok().stdout

    said = build_on(boot(nvidia_smi()))
    assert "compiled llama.cpp" in said
    assert "saved the build in your cache folder" in said
    (manifest,) = user.cache_folder.glob("builds/*.json")
    entry, archive = json.loads(manifest.read_text()), manifest.with_suffix(".tar.gz")
    assert entry["built_for"]["cuda"] == "12.8"
    assert "-DCMAKE_CUDA_ARCHITECTURES=86-real" in entry["built_for"]["options"]

    host = boot(nvidia_smi())
    host.sh("rm /usr/lib/*/libgomp*")
    assert "restored the build" in build_on(host)
    installed = host.sh("dpkg --get-selections | grep -E 'cuda|cublas|cmake|g[+]+|^git'")
    assert installed.split()[::2] == ["cuda-cudart-12-8", "cuda-keyring", "libcublas-12-8"]
    assert "12651" in host.sh("/home/ubuntu/.llamalift/*/engines/*/bin/llama-server --version 2>&1")

    # Whole by its checksum, and of no use.
    with tarfile.open(archive) as old, tarfile.open(user.home / "bad", "w:gz") as new:
        for member in (each for each in old if "libggml-base" not in each.name):
            new.addfile(member, old.extractfile(member) if member.isfile() else None)
    (user.home / "bad").replace(archive)
    manifest.write_text(
        json.dumps({**entry, "size": archive.stat().st_size, "sha256": sha256(archive)})
    )
    said = build_on(boot(nvidia_smi()))
    assert "compiled llama.cpp b12651 for cuda, since the cached build was bad" in said
    assert "saved the build" in said

    other_driver = boot(nvidia_smi("560.35.05", "12.6"))
    write(lab, user, other_driver, AS_CUDA)
    assert "restore: not needed" in user.fab(other_driver, "restore").ok().stdout


def test_a_bucket_holds_the_build_and_a_damaged_copy_is_replaced(lab, user, boot, s3):
    def serve():
        host = boot()
        write(lab, user, host, AS_RPC, cache="s3://team/ours")
        return host, user.fab(host, "setup").ok().stdout

    assert "saved the build in s3://team/ours" in serve()[1]
    host, said = serve()
    assert "restored the build from s3://team/ours" in said
    assert "cmake" not in host.sh("dpkg --get-selections")
    assert "* proof" in said
    found = host.sh(f"grep -rlE '{SECRET}|X-Amz-Signatur[e]=' /home /var/log /tmp || true")
    assert (found, "X-Amz" in user.transcript) == ("", False)

    (archive,) = [name for name in names(s3) if name.endswith(".tar.gz")]
    size = s3.head_object(Bucket="team", Key=archive)["ContentLength"]
    s3.put_object(Bucket="team", Key=archive, Body=bytes(size))
    said = serve()[1]
    assert "is not the expected file" in said
    assert "saved the build" in said
    assert len(names(s3)) == 2


@pytest.fixture
def rented(user, cloud, s3):
    def up(source):
        cache = {"bucket": "team", "models": True}
        stack = {"machine": {"cloud": "quantacloud"}, "engine": ON_RPC, "cache": cache}
        user.write_stack("dev", {**stack, "models": source})
        done = user.run("up", "-s", "dev", "--yes", "--json").ok()
        user.run("down", "--yes").ok()
        return done

    return up


def test_a_mirrored_model_outlives_its_source(lab, user, hub, s3, rented):
    hub.publish("a/b", {"m.gguf": user.model})
    first = rented("a/b")
    assert "mirror: copied 733 kB to s3://team" in first.stderr
    path = [span["step"] for span in first.json["timeline"] if span["critical"]]
    assert path[:2] == ["pulumi", "machine"]
    assert "Timeline" in first.stderr

    hub.repositories.clear()
    assert "downloaded from the bucket" in rented("a/b").stderr


def test_a_private_model_is_uploaded_once_and_before_the_launch(lab, user, cloud, s3, rented):
    cloud.balance = 0
    with pytest.raises(AssertionError, match="balance"):
        rented("./tiny.gguf")
    (name,) = names(s3)
    stored = s3.get_object(Bucket="team", Key=name)
    assert hashlib.sha256(stored["Body"].read()).hexdigest() == sha256(user.model)

    cloud.balance = 25
    assert "tiny downloaded from the bucket" in rented("./tiny.gguf").stderr
    assert s3.head_object(Bucket="team", Key=name)["LastModified"] == stored["LastModified"]
    assert rented(f"s3://team/{name}").json["proof"]["verdict"] == "full"
