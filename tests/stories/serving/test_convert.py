"""Real models of several families, converted by llama.cpp's own script and then served."""

import json
import os

import pytest
from gguf import GGUFReader

from tests.standins.files import Files
from tests.support import assets, converting
from tests.support.benching import SHORT
from tests.support.lab.lab import ENGINE, QUICK_BUILD, RPC
from tests.support.local import post
from tests.support.waiting import free_port

pytestmark = pytest.mark.exhaustive

ON_RPC = {"path": ENGINE, "rpc": [RPC]}
# The order is transformers' own. Without the model's pooler, the second and third change places.
RANKED = [
    "Paris is the capital of France.",
    "France is a country in Europe.",
    "Berlin is the capital of Germany.",
    "The cat sat on the mat.",
]


@pytest.fixture(scope="module", autouse=True)
def channel():
    """Everything that needs the real network. It has to come before the lab."""
    for repository in (converting.GPT2, converting.EMBEDDER, converting.RERANKER):
        converting.model(repository)
    return converting.channel()


@pytest.fixture
def mirrors(channel, address):
    with Files(address, {"conda": channel}) as web:
        yield {"conda": f"{web.url}/conda", "llama_cpp": converting.repository_url()}


def publish(hub, repository):
    hub.publish(repository, converting.files_of(converting.model(repository)))
    return repository


def observed(user, stack):
    return json.loads((user.project / f"stacks/{stack}.lock.json").read_text())["observed"]


def test_four_families_are_served_on_this_computer(user, hub, mirrors):
    models = [
        {"source": publish(hub, converting.GPT2), "alias": "gpt2", "context": 256},
        {"source": publish(hub, converting.EMBEDDER), "alias": "embedder"},
        {"source": publish(hub, converting.RERANKER), "alias": "reranker", "rerank": True},
        {"source": str(assets.smollm2()), "alias": "smol", "context": 256},
    ]
    stack = {
        "machine": {"cloud": "local"},
        "engine": {"path": str(assets.conda_server()), "backend": "cpu"},
        "mirrors": mirrors,
        "server": {"port": free_port()},
        "models": models,
    }

    def up():
        user.write_stack("local", stack)
        return user.run("up", "-s", "local", "--json").ok()

    try:
        unquantised = up().json["proof"]["models"][3]["path"]
        converting.write_imatrix(unquantised, user.project / "imatrix.gguf")
        models[3] |= {"quantize": "Q4_K_M", "imatrix": "./imatrix.gguf"}
        done = up()
        assert "with the importance matrix, by the engine's own llama-quantize" in done.stderr
        smol = done.json["proof"]["models"][3]
        assert "Paris" in smol["answer"]
        assert GGUFReader(smol["path"]).fields["quantize.imatrix.file"].contents() == "imatrix"

        # What transformers gives for the same models.
        said = post(
            user,
            "/completions",
            model="gpt2",
            prompt="The capital of France is",
            max_tokens=6,
            temperature=0,
        )
        assert said.json()["choices"][0]["text"] == " the capital of the French Republic"
        embedded = post(user, "/embeddings", model="embedder", input="A fine-tune is served.")
        start = embedded.json()["data"][0]["embedding"][:4]
        assert start == pytest.approx([-0.0048, -0.0096, -0.0053, -0.0471], abs=1e-3)
        query = "What is the capital of France?"
        ranked = post(user, "/rerank", model="reranker", query=query, documents=RANKED)
        assert [each["index"] for each in ranked.json()["results"]] == [0, 1, 2, 3]
    finally:
        user.run("down", "-s", "local")

    removed = user.run("cache", "--prune", "--json").ok().json["removed"]
    names = {entry["name"] for entry in removed}
    assert {
        "distilbert/distilgpt2 (distilgpt2.gguf)",
        "PyTorch and transformers, to convert models",
    } <= names


@pytest.mark.hosts
def test_a_host_converts_and_a_rebuild_converts_nothing(lab, user, hub, mirrors, boot):
    model = {"source": publish(hub, converting.EMBEDDER)}

    def up(*flags):
        host = boot()
        stack = user.ssh_stack(host, engine=ON_RPC, mirrors=mirrors, models=[model])
        user.write_stack("dev", stack)
        said = user.run("up", "-s", "dev", "--yes", *flags).ok().stderr
        return host, said

    host, said = up()
    assert "converted by the script of llama.cpp b12651" in said
    assert "saved what was made in your cache folder" in said
    assert "safetensors" not in host.sh("find /home/ubuntu/.llamalift/*/models")
    first = observed(user, "dev")
    user.run("down", "--yes").ok()

    hub.repositories.clear()
    host, said = up("--locked")
    assert "restored from your cache folder" in said
    assert host.sh("find /home/ubuntu/.llamalift -name '*torch*'") == ""
    (made,) = first["results"].values()
    assert made["sha256"] in host.sh("sha256sum /home/ubuntu/.llamalift/*/models/*/*.gguf")


def test_a_folder_is_made_here_before_anything_is_rented(lab, user, mirrors, cloud):
    model = {"source": str(assets.smollm2()), "quantize": "Q4_K_M", "context": 256}
    stack = {"machine": {"cloud": "quantacloud"}, "engine": ON_RPC, "mirrors": mirrors}
    user.write_stack("dev", {**stack, "models": [model]})
    cloud.balance = 0
    refused = user.run("up", "-s", "dev", "--yes")
    refused.fails(1, "balance")
    assert "quantised to Q4_K_M by conda-forge's llama-quantize b9222" in refused.stderr
    assert not list(user.data_folder.glob("convert-*"))

    cloud.balance = 25
    done = user.run("up", "-s", "dev", "--yes", "--json").ok()
    assert "restored from your cache folder" in done.stderr
    assert "Paris" in done.json["proof"]["answer"]
    assert set(observed(user, "dev")["tools"]) == {
        "converter linux-x86_64",
        "quantizer linux-x86_64",
    }
    user.run("down", "--yes").ok()


def test_a_machine_is_not_replaced_before_its_successors_model_is_made(lab, user, cloud):
    stack = {"machine": {"cloud": "quantacloud"}, "engine": ON_RPC, "mirrors": lab.mirrors}
    user.write_stack("dev", {**stack, "models": "./tiny.gguf"})
    user.run("up", "-s", "dev", "--yes").ok()

    # Its header is sound, so only llama-quantize finds fault with it.
    with user.model.open("r+b") as file:
        file.seek(-4096, os.SEEK_END)
        file.write(b"\xff" * 4096)
    stack["machine"]["gpu"] = "h100-pcie-80gb"
    user.write_stack("dev", {**stack, "models": [{"source": "./tiny.gguf", "quantize": "Q8_0"}]})
    user.run("up", "-s", "dev", "--yes", "--replace").fails(1, "llama-quantize failed on tiny")
    assert user.run("status", "-s", "dev", "--json").json["state"] == "ready"
    user.run("down", "--yes").ok()


def test_the_source_route_compiles_its_own_quantiser(lab, user, hub, boot):
    hub.publish("a/b", {"m.gguf": user.model})
    engine = {"install": "source", "rpc": [RPC], "cmake_args": QUICK_BUILD}
    models = [{"source": "a/b", "quantize": "Q8_0"}]
    user.write_stack(
        "dev", user.ssh_stack(boot(), engine=engine, mirrors=lab.mirrors, models=models)
    )
    said = user.run("up", "-s", "dev", "--yes").ok().stderr
    assert "quantised to Q8_0 by the engine's own llama-quantize" in said
    assert "conda" not in said


def test_bench_measures_each_quantisation_of_one_source(lab, user, hub, boot):
    hub.publish("a/b", {"m.gguf": user.model})
    models = [{"source": "a/b", "alias": name, "quantize": name} for name in ("Q8_0", "Q4_0")]
    stack = user.ssh_stack(boot(), engine=ON_RPC, mirrors=lab.mirrors)
    user.write_stack("dev", {**stack, "bench": {**SHORT, "models": models}})
    done = user.run("bench", "-s", "dev", "--json").ok()
    assert sorted(each["alias"] for each in done.json["results"]) == ["Q4_0", "Q8_0"]
    assert "by conda-forge's llama-quantize" in done.stderr


def test_a_slurm_job_gets_what_this_computer_has_made(cluster, user):
    models = [{"source": "./tiny.gguf", "quantize": "Q8_0"}]
    user.write_stack("dev", cluster.stack(engine=ON_RPC, models=models))
    said = user.run("up", "-s", "dev", "--yes").ok().stderr
    assert "on this computer, and uploaded" in said
    user.run("down", "-s", "dev").ok()
