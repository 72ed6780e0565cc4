"""What only a server that has loaded shows: a draft head's context, and context checkpoints."""

import re
import subprocess
from contextlib import contextmanager

import httpx
import pytest

from llamalift.plan.server.arguments import server_arguments
from llamalift.plan.sizing.host_caches import with_capped_caches
from llamalift.plan.sizing.memory import MIB, checkpoint_bytes, usage
from tests.support import assets, plans
from tests.support.gguf.hollow import write_from_keys
from tests.support.gguf.layouts import with_head
from tests.support.gguf.models import (
    write_tiny_gemma,
    write_tiny_head,
    write_tiny_hybrid,
    write_tiny_model,
)
from tests.support.gguf.oracle import free_port, log_until, plan_of
from tests.support.waiting import until

WORDS = {"tokenizer.ggml.model": "test", "tokenizer.ggml.tokens": [f"t{n}" for n in range(256)]}
# A server that loads runs a token through all its weights.
NARROW = {"vocab_size": 256, "embedding_length": 256, "attention.head_count": 4}
NARROW |= {"embedding_length_per_layer_input": 64}
NARROW |= {"attention.q_lora_rank": 64, "ssm.time_step_rank": 16, "ssm.inner_size": 2048}


@pytest.fixture(scope="module")
def server(lab):
    return lab.engine / "llama-server"


def sizes(log, line):
    return [float(size) for size in re.findall(rf"{line} = +([\d.]+) MiB", log)]


def drafting_log(server, model):
    words = ["-m", model.locations[0], "-c", model.context, "-np", model.parallel, "-kvu"]
    words += ["--spec-type", model.draft_type, "--spec-draft-n-max", model.draft_tokens]
    if model.draft:
        words += ["-md", model.draft.locations[0]]
    log = log_until("model loaded", server, *words, "--no-warmup")
    # The rehearsal comes first.
    return log.rpartition("common_fit_params")[2]


def assert_sized(model, log):
    ours = usage(model, ()).host
    assert ours.kv / MIB == pytest.approx(sum(sizes(log, "llama_kv_cache: size")), abs=0.02)
    assert ours.state / MIB == pytest.approx(sum(sizes(log, "recurrent: size")), abs=0.02)
    assert ours.compute / MIB >= sum(set(sizes(log, "compute buffer size")))


@pytest.mark.parametrize("architecture", ["qwen35moe", "qwen3next", "glm-dsa", "qwen4exp"])
def test_a_head_inside_the_file(server, tmp_path, architecture):
    keys = with_head(architecture) | WORDS | NARROW
    path = write_from_keys(tmp_path / "m.gguf", server.parent, architecture, keys)
    model = plan_of(path, draft={"source": "mtp", "tokens": 5}, context=4096, parallel=2)
    assert_sized(model, drafting_log(server, model))


def test_prediction_layers_in_a_file_of_their_own(server, tmp_path):
    head = write_tiny_hybrid(tmp_path / "head.gguf", trunk=False)
    model = plan_of(write_tiny_hybrid(tmp_path / "m.gguf", head=False), draft=str(head))
    assert_sized(model, drafting_log(server, model))


def test_a_head_with_layers_of_its_own(server, tmp_path):
    write_tiny_model(tmp_path / "m.gguf")
    head = write_tiny_head(tmp_path / "head.gguf", "dflash")
    model = plan_of(tmp_path / "m.gguf", draft=str(head))
    assert_sized(model, drafting_log(server, model))


def test_gemmas_head_adds_no_cache(tmp_path):
    path = write_tiny_gemma(tmp_path / "m.gguf")
    head = write_tiny_gemma(tmp_path / "head.gguf", assistant=True)
    assert usage(plan_of(path, draft=str(head)), ()).host.kv == usage(plan_of(path), ()).host.kv


@contextmanager
def serving(server, model, ram_mib, log):
    """Serve a model with the command line that a host of so much RAM would get."""
    text = subprocess.run([server, "--help"], capture_output=True, text=True, check=True).stdout
    plan = plans.plan().model_copy(update={"models": (model,)})
    plan = with_capped_caches(plan, plans.facts(), ram_mib, 0, text)
    port = free_port()
    words = server_arguments(plan, "", [], text, ("127.0.0.1", port))
    words[words.index("--model") + 1] = model.locations[0]
    with (
        log.open("w") as file,
        subprocess.Popen([server, *words], stdout=file, stderr=file) as process,
        httpx.Client(base_url=f"http://127.0.0.1:{port}", trust_env=False, timeout=60) as client,
    ):
        try:
            until(lambda: "listening on" in log.read_text() or process.poll(), "the server listens")
            until(lambda: client.get("/health").is_success, "the model has loaded")
            yield client
        finally:
            process.terminate()


@pytest.mark.parametrize("write", [write_tiny_gemma, write_tiny_hybrid])
def test_a_checkpoint_is_as_large_as_counted(server, tmp_path, write):
    model, log = plan_of(write(tmp_path / "m.gguf"), context=2048), tmp_path / "log"
    with serving(server, model, 64000, log) as client:
        client.post("/completion", json={"prompt": [9] * 1500, "n_predict": 1}).raise_for_status()
    real = max(sizes(log.read_text(), "created context checkpoint .* size"))
    assert checkpoint_bytes(model) / MIB == pytest.approx(real, rel=0.05)


def test_an_older_build_saves_more_in_a_checkpoint(tmp_path):
    model, log = plan_of(write_tiny_gemma(tmp_path / "m.gguf"), context=2048), tmp_path / "log"
    with serving(assets.conda_server(), model, 64000, log) as client:
        client.post("/completion", json={"prompt": [9] * 2000, "n_predict": 1}).raise_for_status()
    real = max(sizes(log.read_text(), "created context checkpoint .* size"))
    assert checkpoint_bytes(model, older_build=True) / MIB == pytest.approx(real, rel=0.05)


def test_a_small_host_has_its_limits_obeyed(server, tmp_path):
    model, log = plan_of(write_tiny_gemma(tmp_path / "m.gguf"), context=2048), tmp_path / "log"
    with serving(server, model, 1500, log) as client:
        client.post("/completion", json={"prompt": [9] * 600, "n_predict": 1}).raise_for_status()
    assert "prompt cache is disabled" in log.read_text()
    assert "context checkpoints disabled" in log.read_text()
