"""Every kind of model behind one router on two devices, and what the proof holds each to."""

import shutil

import httpx
import pytest

from tests.stories.serving.test_proof import WRAPPER
from tests.support.clients import HELLO, client, on_host, stream_together, streaming
from tests.support.gguf.models import write_tiny_encoder, write_tiny_model, write_tiny_projector
from tests.support.lab.lab import ENGINE, RPC

pytestmark = pytest.mark.exhaustive

SECOND = "127.0.0.1:50053"
FILES = "cd /home/ubuntu/.llamalift/*/models; stat -c '%n %i %Y %Z' */*.gguf"


@pytest.fixture
def host(boot, user):
    shutil.copy(user.model, user.project / "draft.gguf")
    write_tiny_model(user.project / "agent.gguf", tools=True)
    write_tiny_encoder(user.project / "encoder.gguf")
    write_tiny_projector(user.project / "mmproj.gguf")
    host = boot()
    host.sh("systemd-run /opt/llama.cpp/ggml-rpc-server -H 127.0.0.1 -p 50053 -t 1")
    yield host
    user.run("connect", "-s", "dev", "--close")


@pytest.mark.hosts
def test_several_models_are_each_proven_and_serve_the_openai_client(user, host):
    main = {
        "source": "./tiny.gguf",
        "alias": "main:8b",
        "context": 512,
        "parallel": 4,
        "kv": "per_slot",
        "kv_type": "q8_0",
        "flash_attention": "on",
        "proportions": "1,2",
        "max_tokens": 7,
        "extra_args": "--seed -1 --no-warmup -t 1",
    }
    models = [
        main,
        {
            "source": "./tiny.gguf",
            "alias": "fast",
            "draft": {"source": "./draft.gguf", "tokens": 4},
        },
        {"source": "./tiny.gguf", "alias": "eyes", "vision": "auto", "flash_attention": "off"},
        {"source": "./encoder.gguf", "proportions": [0, 1]},
    ]
    stack = user.ssh_stack(host, engine={"path": ENGINE, "rpc": [RPC, SECOND]}, models=models)
    user.write_stack("dev", stack)
    up = user.run("up", "-s", "dev", "--connect", "--json").ok()

    details, proofs = up.json, {each["alias"]: each for each in up.json["proof"]["models"]}
    assert [each["verdict"] for each in proofs.values()] == ["full"] * 4
    settings = ("slots", "context", "kv_type", "flash_attention", "max_tokens")
    assert [proofs["main:8b"][name] for name in settings] == [4, 512, "q8_0", True, 7]
    assert proofs["main:8b"]["weights_mib"]["RPC0"] < proofs["main:8b"]["weights_mib"]["RPC1"]
    assert proofs["fast"]["accepted"] > proofs["fast"]["drafted"] / 2
    assert f"of {proofs['fast']['drafted']} drafted tokens accepted" in up.stderr
    assert (proofs["eyes"]["senses"], proofs["eyes"]["flash_attention"]) == (["vision"], False)
    assert proofs["encoder"]["dimensions"] == 64
    log = host.sh("cat /home/ubuntu/.llamalift/*/server/log")
    assert log.count("spawning server instance with name=") == 4

    api = client(details)
    # Longer than llama.cpp's usual batch, which an input has to fit.
    vectors = api.embeddings.create(model="encoder", input=["one", "a b " * 400]).data
    assert [len(each.embedding) for each in vectors] == [64, 64]
    assert vectors[0].embedding != vectors[1].embedding
    reply = api.chat.completions.create(model="main:8b", messages=HELLO)
    assert (reply.usage.completion_tokens, reply.choices[0].finish_reason) == (7, "length")
    assert stream_together(api, "main:8b", clients=16, tokens=40) == [(40, "length")] * 16

    # Looking at the server is not work, and loads nothing.
    mark, headers = on_host(host, "metrics.read_token_mark(root)"), api.auth_headers
    scraped = [httpx.get(url, headers=headers) for url in details["metrics"]]
    assert [each.status_code for each in scraped] == [200, 400, 400, 400]
    assert "llamacpp:tokens_predicted_total 647" in scraped[0].text
    watched = user.run("status", "-s", "dev", "--watch", "--json").ok().json
    assert [each["loaded"] for each in watched["models"]] == [True, False, False, False]
    assert on_host(host, "metrics.read_token_mark(root)") == mark is not None
    with streaming(details, "main:8b"):
        busy = user.run("status", "-s", "dev", "--watch", "--json").ok().json["models"][0]
    assert busy["tokens_per_second"] > 0
    assert on_host(host, "metrics.read_token_mark(root)") not in (mark, None)

    answer = user.run("chat", "-s", "dev", "-m", "fast", "--max-tokens", "20", "Hello.").ok()
    assert len(answer.stdout.strip()) == 20
    assert "fast: 20 tokens at" in answer.stderr
    assert "of the draft accepted" in answer.stderr
    assert "<title>llamalift chat" in httpx.get(details["web_ui"]).text
    for where in (["-s", "dev"], ["--host", f"ubuntu@{host.address}"]):
        assert user.run("doctor", *where, "--json").json["verdict"] == "full"

    before = host.sh(FILES).splitlines()
    models.append({"source": "./agent.gguf", "tools": True})
    user.write_stack("dev", stack)
    added = user.run("up", "-s", "dev").ok()
    assert "called get_weather(" in added.stderr
    assert set(before) < set(host.sh(FILES).splitlines())
    assert "agent" in [each.id for each in api.models.list()]


def test_a_server_that_departs_from_its_settings_fails_the_proof(user, host):
    cases = [
        ({"draft": "./draft.gguf"}, ["--spec-type"], [], "The draft proposed no token"),
        ({"tools": True}, [], [], "no tool call: its chat template has no place for tools"),
        ({"parallel": 3}, [], ["-np", "2"], "has 2 slots, and parallel is 3"),
        ({"kv_type": "q8_0"}, ["--cache-type-k", "--cache-type-v"], [], "The KV cache is f16"),
        ({"flash_attention": "on"}, ["--flash-attn"], ["-fa", "off"], "Flash attention is off"),
        ({"max_tokens": 9}, ["--n-predict"], [], "ends an answer at -1 tokens, not 9"),
        ({"split": "1,2"}, ["--tensor-split"], ["-ts", "2,1"], "the proportions come to"),
        ({"vision": "auto"}, ["--mmproj"], [], "takes no images"),
        ({"embedding": True}, [], [], "Set pooling"),
    ]
    engine = {"path": "/opt/llama-server", "rpc": [RPC, SECOND]}
    for keys, drop, add, cause in cases:
        host.write("/opt/llama-server", WRAPPER.format(engine=ENGINE, drop=drop, add=add), 0o755)
        models = [{"source": "./tiny.gguf", "context": 512, **keys}]
        user.write_stack("dev", user.ssh_stack(host, engine=engine, models=models))
        user.fab(host, "setup").fails(1, "Step proof failed", cause)
        assert "8080" not in host.sh("ss -ltn")
    models[0]["pooling"] = "last"
    user.write_stack("dev", user.ssh_stack(host, engine=engine, models=models))
    assert "embeddings of 128 values" in user.fab(host, "setup").ok().stdout
