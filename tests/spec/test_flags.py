import pytest

from llamalift.errors import BadInput
from llamalift.spec.load import parse_spec


def model(*lines):
    text = "\n  ".join(["machine: {cloud: local}\nmodels:\n  source: a/b", *lines])
    return parse_spec(text, "x").models[0]


@pytest.mark.parametrize(
    ("words", "key"),
    [
        ("--cpu-moe", "cpu_experts: all"),
        ("[-cmoe]", "cpu_experts: All"),
        ("--n-cpu-moe 12", "cpu_experts: 12"),
        ("[-ncmoe 12]", "cpu_experts: 12"),
        ("[-ngl, 20]", "gpu_layers: 20"),
        ("--n_gpu_layers=20", "gpu_layers: 20"),
        ("-ngl all", "gpu_layers: all"),
    ],
)
def test_a_flag_that_asks_for_a_placement_becomes_its_key(words, key):
    assert model(f"extra_args: {words}") == model(key) == model(key, f"extra_args: {words}")


def test_other_flags_stay_in_order():
    found = model("extra_args: [--temp=0.7, -ngl, 9, --top-k 20, --spec-type, ngram-mod]")
    assert found.extra_args == ("--temp", "0.7", "--top-k", "20", "--spec-type", "ngram-mod")


@pytest.mark.parametrize(
    ("words", "remedy"),
    [
        ("-ngl 0", "set engine.backend: cpu"),
        ("-ngl auto", "not a number of layers"),
        ("-ngl", "nothing is not a number"),
        ("-ngl 9 --gpu-layers 8", "Keep one"),
        ("-ot exps=CPU", "set cpu_experts or gpu_layers"),
        ("-ncffn 4", "set cpu_experts or gpu_layers"),
        ("[--host 0.0.0.0]", "127.0.0.1"),
        ("--path /", "without the key"),
        ("--tools all", "run commands"),
        ("--connect", "a tunnel to the outside"),
        ("--media-allow-private-urls", "reach addresses"),
        ("--shard more.gguf", "neither locked nor sized"),
        ("--ple more.gguf", "neither locked nor sized"),
        ("--moe-cache-mib 4096", "not sized"),
        ("--models-memory-margin 512", "set server.max_loaded"),
        ("--gpt-oss-20b-default", "sets a model and a port"),
        ("-md d.gguf", "set draft"),
        ("--spec-type draft-mtp,draft-eagle3", "a model has one draft"),
        ("-ngld 0", "lies whole on the GPUs"),
        ("--no-mmproj-offload", "set vision"),
        ("-no-kvu", "set kv"),
        ("-sm row", "split by layer"),
        ("--log-jsonl", "the proof reads the log"),
        ("--override-kv llama.block_count=int:4", "changes the model's size"),
        ("-ub many", "takes a number"),
        ("-ts half", "a share for each GPU"),
    ],
)
def test_a_flag_that_undoes_the_plan_is_refused_with_the_remedy(words, remedy):
    with pytest.raises(BadInput, match=f"x:4: models.extra_args: .*{remedy}"):
        model(f"extra_args: {words}")


def test_each_refused_flag_is_listed_beside_the_other_mistakes():
    with pytest.raises(BadInput) as caught:
        model("gpu_layers: 5", "kv_type: q8_0", "extra_args: -ngl 6 --port 1 -fa off", "kv: x")
    assert str(caught.value).splitlines() == [
        "x:6: models.extra_args: --port is llamalift's to set: set server.port.",
        "x:6: models.extra_args: they ask for gpu_layers 6, and gpu_layers is 5. Keep one.",
        "x:6: models.extra_args: a quantised kv_type needs flash attention. Leave it on.",
        "x:7: models.kv: x is not supported. Choose from: shared, per_slot.",
    ]
