"""LoRA adapters on a real server."""

import pytest

from tests.standins.files import Files
from tests.support import assets, converting
from tests.support.gguf.adapters import write_adapter, write_base_config, write_peft
from tests.support.local import post, rpc_device, serve_locally, write_cpu_stack

CPU = {"backend": "cpu"}


def answer(user, model, **more):
    asked = {"model": model, "prompt": "hello", "max_tokens": 24, "temperature": 0, **more}
    return post(user, "/completions", **asked).json()["choices"][0]["text"]


@pytest.fixture
def serve(user):
    yield lambda engine, *models: serve_locally(user, engine, *models)
    user.run("down", "-s", "local")


def test_each_model_behind_the_router_answers_at_its_adapters_scale(user, serve):
    write_adapter(user.project / "v1: a,b #2.gguf")
    lora = {"source": "./v1: a,b #2.gguf"}
    tiny = {"source": "./tiny.gguf", "context": 512}
    proof = (
        serve(
            {"path": str(assets.conda_server()), **CPU},
            {**tiny, "alias": "base"},
            {**tiny, "alias": "off", "lora": {**lora, "scale": 0}},
            {**tiny, "alias": "on", "lora": lora},
        )
        .ok()
        .json["proof"]
    )
    scales = [[each["scale"] for each in model.get("lora", [])] for model in proof["models"]]
    assert scales == [[], [0], [1]]
    assert answer(user, "base") == answer(user, "off") != answer(user, "on")
    assert answer(user, "off", lora=[{"id": 0, "scale": 1}]) == answer(user, "on")


@pytest.mark.exhaustive
def test_downloaded_adapters_lie_where_their_layers_are(user, hub, lab, serve, tmp_path):
    hub.publish("a/first", {"a.gguf": write_adapter(tmp_path / "a.gguf")})
    write_adapter(user.project / "b.gguf", {"blk.1.attn_q": (128, 128)})
    lora = ["a/first", {"source": "./b.gguf", "scale": -0.3}]
    with rpc_device(lab.engine) as device:
        engine = {"path": str(lab.engine / "llama-server"), "rpc": [device]}
        proof = serve(engine, {"source": "./tiny.gguf", "gpu_layers": 2, "lora": lora}).ok().json
        status = user.run("status", "-s", "local").ok().stdout
    found = [(each["scale"], sorted(each["weights_mib"])) for each in proof["proof"]["lora"]]
    assert found == [(1, ["CPU_Mapped", "RPC0"]), (-0.3, ["RPC0"])]
    assert "adapter ./b.gguf at scale -0.3" in status


@pytest.mark.exhaustive
def test_a_peft_folder_answers_as_the_same_factors_do_in_gguf(user, hub, serve, address):
    hub.publish("a/base", {"config.json": write_base_config(user.project / "base")})
    write_peft(user.project / "peft", base_model_name_or_path="a/base")
    write_adapter(user.project / "a.gguf", {f"blk.{n}.ffn_down": (128, 256) for n in range(2)})
    adapters = {"base": [], "peft": "./peft", "gguf": "./a.gguf"}
    models = [
        {"source": "./tiny.gguf", "context": 512, "alias": alias, "lora": lora}
        for alias, lora in adapters.items()
    ]
    with Files(address, {"conda": converting.channel()}) as web:
        stack = write_cpu_stack(user)
        mirrors = {"conda": f"{web.url}/conda", "llama_cpp": converting.repository_url()}
        user.write_stack("local", {**stack, "models": models, "mirrors": mirrors})
        assert "Adapter of peft" in user.run("up", "-s", "local").ok().stdout
    assert answer(user, "base") != answer(user, "peft") == answer(user, "gguf")


@pytest.mark.exhaustive
def test_an_engine_that_drops_the_adapter_fails_the_proof(user, serve, tmp_path):
    server = tmp_path / "llama-server"
    server.write_text(
        "#!/bin/bash\nfor word; do [[ $word == --lora-scaled || $word == *.gguf:* ]] ||"
        f' kept+=("$word"); done\nexec "{assets.conda_server()}" "${{kept[@]}}"\n'
    )
    server.chmod(0o755)
    write_adapter(user.project / "a.gguf")
    result = serve({"path": str(server), **CPU}, {"source": "./tiny.gguf", "lora": "./a.gguf"})
    result.fails(1, "has not loaded the adapter ./a.gguf")
