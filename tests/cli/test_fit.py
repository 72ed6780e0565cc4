import sys

import pytest

from tests.standins.files import Files
from tests.support.gguf.hollow import publish_quantisations, write_hollow


@pytest.fixture
def fit(user, tmp_path):
    return lambda *words: user.run("fit", *words, cwd=tmp_path)


def test_a_file_is_sized_with_no_project_and_no_heavy_library(user, tmp_path):
    write_hollow(tmp_path / "my model.gguf", "Qwen3-8B")
    words = ["my model.gguf", "-C", tmp_path, "-s", "dev", "--context", "8k", "--gpu", "RTX A6000"]
    argv = [sys.executable, "-X", "importtime", "-m", "llamalift", "fit", *words, "--json"]
    result = user.execute(argv, cwd="/").ok()
    size = result.json
    assert (size["kv_mib"], size["state_mib"], size["fits"]) == (1152, 0, True)
    assert size["total_mib"] == size["weights_mib"] + size["kv_mib"] + size["compute_mib"]
    loaded = {line.rpartition("|")[2].strip() for line in result.stderr.splitlines()}
    assert not loaded & {"pulumi", "grpc", "fabric", "paramiko", "numpy", "llamalift.clouds"}


def test_a_shared_context_is_named_with_the_cost_of_one_for_each(fit, tmp_path):
    write_hollow(tmp_path / "m.gguf", "gpt-oss-20b")
    result = fit("m.gguf", "--context", "128k", "--parallel", "5", "--gpu", "a6000", "--json").ok()
    assert "131,072 shared by 5" in result.stderr
    assert result.json["context_shared_by"] == 5
    assert f"for {result.json['per_slot_mib']:,} MiB more, which fits" in result.stderr


def test_the_ram_counts_the_prompt_cache_and_the_checkpoints(fit, tmp_path):
    write_hollow(tmp_path / "m.gguf", "Gemma-3-27B")
    result = fit("m.gguf", "--parallel", "1", "--json").ok()
    assert result.json["ram_mib"] - result.json["least_ram_mib"] == 8192 + 32 * 416
    assert "13,312 MiB of context checkpoints (32 for each slot)" in result.stderr


def test_the_ceiling_counts_only_the_experts_that_work(fit, tmp_path):
    write_hollow(tmp_path / "m.gguf", "gpt-oss-120b")
    result = fit("m.gguf", "--gpu", "h100-sxm", "--json").ok()
    tokens = result.json["ceiling_tokens_per_second"]
    assert tokens == round(3350e9 / result.json["active_bytes"], 1)
    assert result.json["active_bytes"] < result.json["bytes"] / 20
    assert f"a ceiling of {tokens:,.0f} tokens a second" in result.stderr


def test_what_does_not_fit_says_what_would(fit, tmp_path):
    write_hollow(tmp_path / "m.gguf", "Llama-3.3-70B", architecture="novel")
    result = fit("m.gguf", "--context", "128k", "--gpu", "a6000", "--json").ok()
    assert (result.json["fits"], result.json["upper_bound"]) == (False, True)
    assert "architecture novel are unknown to llamalift" in result.stderr
    assert f"What fits: context {result.json['longest_context']}; or gpus 2" in result.stderr


def test_a_repository_is_a_table_of_quantisations_against_gpus(fit, hub, tmp_path):
    publish_quantisations(hub, "a/b", tmp_path)
    result = fit("a/b", "--json").ok()
    rows = {row["quantisation"]: row["longest_context"] for row in result.json["quantisations"]}
    assert list(rows) == ["Q2_K", "Q4_K_M", "Q6_K", "Q8_0", "BF16"]
    assert (rows["Q4_K_M"]["t4"], rows["Q4_K_M"]["rtx-a6000"]) == (0, 40960)
    assert result.json["file"] == "m-Q4_K_M.gguf"
    ceilings = [row["ceilings"]["b200"] for row in result.json["quantisations"]]
    assert ceilings == sorted(set(ceilings), reverse=True)
    longest = fit("a/b:q4_k_m", "--gpu", "l4", "--context", "max", "--json").ok().json
    assert 0 < longest["context"] == rows["Q4_K_M"]["l4"] < 40960
    assert f" {longest['context']:,} " in result.stderr.partition("Q4_K_M  ")[2]
    assert hub.cdn.downloads() == []


def test_a_url_needs_no_checksum_to_be_sized(fit, user):
    with Files("127.0.0.1", {"m": user.project}) as web:
        assert fit(f"{web.url}/m/tiny.gguf", "--json").ok().json["kv_mib"] == 2


@pytest.mark.parametrize(
    ("words", "messages"),
    [
        (["--kv-type", "fp16", "--parallel", "0"], ["--kv-type: fp16", "--parallel: 0"]),
        (["--gpu", "a600"], ["Did you mean a6000?"]),
        (["--context", "max"], ["Add --gpu"]),
        (["--context", "8k"], ["--context: ", "trained on 4,096"]),
    ],
)
def test_a_bad_flag_is_named(fit, user, words, messages):
    fit(str(user.model), *words).fails(2, *messages)
