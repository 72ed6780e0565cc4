"""Engines and models on a real Slurm cluster whose compute nodes are offline."""

import os
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support.gguf.models import write_tiny_model
from tests.support.lab.lab import QUICK_BUILD, RPC

pytestmark = pytest.mark.exhaustive

STORE = "/scratch/ubuntu/my 100% own/llamalift"


def test_two_jobs_that_start_at_once_share_one_download_and_later_ones_need_none(
    cluster, user, hub
):
    hub.publish("team/tiny-GGUF", {"tiny-F16.gguf": user.model})
    (user.project / "team").mkdir()
    write_tiny_model(user.project / "team/own.gguf", seed=1)
    listing = "models:\n- {alias: Small, source: 'team/tiny-GGUF:F16', context: 512, parallel: 2}\n"
    listing += "- {alias: own, source: own.gguf}\n"
    (user.project / "team/models.yaml").write_text(listing, "utf-16")
    slurm = {"model_list": "team/models.yaml", "scratch": os.path.dirname(STORE)}
    models = [{"source": "list:small", "context": 256}, "list:own"]
    for name in ("dev", "twin"):
        user.write_stack(name, cluster.stack(slurm, engine={"backend": "cpu"}, models=models))
        user.run("lock", "-s", name).ok()
    user.run("env").ok()

    def fetched():
        return len(hub.cdn.downloads()), len(cluster.lab.files.seen)

    before = len(hub.cdn.downloads())
    with ThreadPoolExecutor(2) as pool:
        ups = list(pool.map(lambda n: user.run("up", "-s", n, "--yes", "--json"), ("dev", "twin")))
    for result in ups:
        small, own = result.ok().json["proof"]["models"]
        assert (small["alias"], small["context"], small["slots"]) == ("Small", 256, 2)
        assert (own["alias"], result.json["proof"]["install"]) == ("own", "conda")
    assert len(hub.cdn.downloads()) == before + 1
    assert cluster.jobs("%b") == ["N/A", "N/A"]
    assert len(cluster.login.sh(f"ls '{STORE}/engines'").split()) == 1

    for name in ("dev", "twin"):
        user.run("down", "-s", name).ok()
    so_far = fetched()
    again = user.run("up", "-s", "dev", "--yes").ok()
    assert "Small is there; own is there" in again.stderr
    assert fetched() == so_far


def test_a_sites_list_names_a_file_on_the_cluster_and_the_job_compiles_once(cluster, user):
    cluster.login.write("/scratch/ubuntu/site/tiny.gguf", user.model.read_bytes())
    listing = "models:\n  - alias: site-model\n    source: /scratch/ubuntu/site/tiny.gguf\n"
    cluster.login.write("/etc/llamalift/models.yaml", listing)
    engine = {"install": "source", "rpc": [RPC], "cmake_args": QUICK_BUILD}

    def up(source):
        user.write_stack("dev", cluster.stack({"cpus": 2}, engine=engine, models=[source]))
        return user.run("up", "-s", "dev", "--yes", timeout=5000)

    up("list:site-modle").fails(2, "dev.yaml:", "Did you mean site-model?")
    up("cluster:$SCRATCH/absent.gguf").fails(2, "No such file")
    first = up("list:site-model").ok()
    assert "site-model is used where it lies" in first.stderr
    assert "compiled llama.cpp b12651" in first.stderr
    assert "MiB on RPC0" in first.stderr
    assert "Building CXX" in user.run("logs", "-s", "dev", "--step", "engine", "-n", "900").stdout
    user.run("down").ok()

    assert "b12651 for rpc is built" in up("cluster:$SCRATCH/site/tiny.gguf").ok().stderr
    user.run("down").ok()
    other = write_tiny_model(user.project / "other.gguf", seed=1)
    cluster.login.write("/scratch/ubuntu/site/tiny.gguf", other.read_bytes())
    up("cluster:$SCRATCH/site/tiny.gguf").fails(1, "not the file that was locked")
    assert cluster.jobs() == []
