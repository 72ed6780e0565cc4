"""Which of a repository's or folder's files is the model, and which are its heads."""

import os

import numpy as np
import pytest
from gguf import GGUFWriter

from llamalift.errors import BadInput
from llamalift.models.finder import Finder, list_auto_choices
from llamalift.models.quantisations import list_quantisations
from llamalift.models.sources.file_names import matching, tags_of
from llamalift.spec.source import parse_source
from llamalift.values.progress import ignore

LAYERS = 9


def write(path, kind):
    """Write a header as llama.cpp's tools do for this kind of file, and a hole for the weights."""
    path.parent.mkdir(parents=True, exist_ok=True)
    architecture = {"model": "qwen3", "edition": "glm4moe", "mtp": "glm4moe"}.get(kind, kind)
    writer = GGUFWriter(path, architecture)
    layers = {"model": range(LAYERS - 1), "edition": range(LAYERS), "mtp": [LAYERS - 1]}
    tensors = [f"blk.{n}.attn_q.weight" for n in layers.get(kind, [0])]
    if kind in ("imatrix", "adapter"):
        writer.add_type(kind)
    else:
        writer.add_block_count(layers.get(kind, [0])[-1] + 1)
        writer.add_context_length(4096)
        writer.add_embedding_length(128)
        writer.add_head_count(4)
        writer.add_vocab_size(256)
    if architecture == "glm4moe":
        writer.add_uint32("glm4moe.nextn_predict_layers", 1)
    for name in tensors:
        writer.add_tensor_info(name, (1024, 256), np.dtype(np.float32), 1 << 20)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_ti_data_to_file()
    writer.close()
    os.truncate(path, path.stat().st_size + 32 + (len(tensors) << 20))
    return path


@pytest.fixture
def finder(tmp_path):
    return Finder(tmp_path, False, 5, ignore)


@pytest.fixture
def publish(hub, tmp_path):
    def publish(kinds):
        hub.publish("a/b", {name: write(tmp_path / name, kind) for name, kind in kinds.items()})

    return publish


def chosen(finder, source, role="main"):
    return finder.find(role, source).locked.files[0].path


NAMES = [
    *(f"m-{tag}.gguf" for tag in ("UD-Q4_K_M", "Q4_K_M", "Q6_K_L", "Q6_K", "BF16", "UD-Q2_K_XL")),
    *(f"m-{tag}.gguf" for tag in ("F8_E4M3", "ZX3_NEW", "Q8_0", "MTP-Q8_0", "APEX-I-Compact")),
    "m.f16.gguf",
    "m_q5_0.gguf",
    "m-Q3_K_S-00001-of-00002.gguf",
    "m-Q3_K_S.gguf",
    "thinking/m-IQ4_XS.gguf",
    "m-IQ4_XS-4.2bpw.gguf",
]


@pytest.mark.parametrize(
    ("tag", "file"),
    [
        ("Q4_K_M", "m-Q4_K_M.gguf"),
        ("ud-q4_k_m", "m-UD-Q4_K_M.gguf"),
        ("q6_k", "m-Q6_K.gguf"),
        ("F16", "m.f16.gguf"),
        ("Q2_K_XL", "m-UD-Q2_K_XL.gguf"),
        ("F8_E4M3", "m-F8_E4M3.gguf"),
        ("zx3_new", "m-ZX3_NEW.gguf"),
        ("Q5_0", "m_q5_0.gguf"),
        ("Q8_0", "m-Q8_0.gguf"),
        ("mtp-q8_0", "m-MTP-Q8_0.gguf"),
        ("COMPACT", "m-APEX-I-Compact.gguf"),
        ("apex-i", "m-APEX-I-Compact.gguf"),
        ("4.2BPW", "m-IQ4_XS-4.2bpw.gguf"),
        ("thinking", "thinking/m-IQ4_XS.gguf"),
        ("Q3_K_S", "m-Q3_K_S.gguf"),
    ],
)
def test_a_tag_is_whole_words_in_any_case(tag, file):
    assert matching(NAMES, tag)[0] == file


@pytest.mark.parametrize("tag", ["Q4_K", "K_M", "PACT", "Q8", "2B"])
def test_a_part_of_a_word_names_nothing(tag):
    assert matching(NAMES, tag) == []


def test_the_tag_that_is_offered_for_a_file_picks_it():
    names = ["m-MTP-Q8_0.gguf", "m-Q8_0.gguf", "m-Mini.gguf", "m-Q6_K.gguf"]
    assert list(tags_of(names).values()) == ["Q8_0", "m-Q8_0", "Mini", "Q6_K"]


@pytest.mark.parametrize(
    ("tags", "default"),
    [("BF16 Q8_0 Q4_K_M", "Q4_K_M"), ("BF16 Q6_K Q8_0", "Q8_0"), ("BF16 Q6_K", "BF16")],
)
@pytest.mark.parametrize("source", ["a/b", "a/b:latest"])
def test_with_no_tag_llama_cpps_order_holds(finder, publish, source, tags, default):
    publish({f"m-{tag}.gguf": "model" for tag in tags.split()})
    assert chosen(finder, source) == f"m-{default}.gguf"


OTHERS = {
    "eagle3-m-Q8_0.gguf": "eagle3",
    "mtp-m-Q4_K_M.gguf": "mtp",
    "MTP/m-Q4_K_M.gguf": "mtp",
    "m-Q6_K-MTP.gguf": "gemma4-assistant",
    "m-DFlash2-Q8_0.gguf": "dflash",
    "m-fast-Q8_0.gguf": "eagle3",
    "imatrix_unsloth.gguf": "imatrix",
    "calibration/m-Q8_0.gguf": "imatrix",
    "m-lora-Q8_0.gguf": "adapter",
    "encoder/m-Q8_0.gguf": "clip",
}


@pytest.fixture
def crowded(publish):
    publish({**OTHERS, "z-MXFP4.gguf": "model"})


def test_the_default_is_never_a_companion(finder, crowded):
    assert chosen(finder, "a/b") == "z-MXFP4.gguf"


def test_auto_never_chooses_a_companion(crowded):
    parts = list_auto_choices("a/b:auto", parse_source("a/b:auto"), None)
    assert [part.locked.files[0].path for part in parts] == ["z-MXFP4.gguf"]


def test_the_table_holds_only_models(crowded):
    parts, problems = list_quantisations(parse_source("a/b"))
    assert (list(parts), problems) == (["MXFP4"], [])


@pytest.mark.parametrize("name", [":Q8_0", ":q4_k_m", ":MTP", "/MTP", "/m-Q6_K-MTP.gguf"])
def test_naming_only_a_head_is_refused_with_the_real_models(finder, crowded, name):
    with pytest.raises(BadInput, match=r"not a model.*MXFP4 \(z-MXFP4.gguf\)"):
        finder.find("main", f"a/b{name}")


@pytest.mark.parametrize(
    "name", ["m-MTP-Q8_0.gguf", "m-mtp-Q8_0.gguf", "mtp-m-Q8_0.gguf", "m-Q8_0-imatrix.gguf"]
)
def test_a_model_with_a_doubtful_name_is_a_model(finder, publish, name):
    publish({name: "edition"})
    assert chosen(finder, "a/b:Q8_0") == name


@pytest.mark.parametrize(
    ("first", "file"), [("m-MTP-Q8_0.gguf", "m-MTP-Q8_0.gguf"), ("a-mtp-Q8_0.gguf", "m-Q8_0.gguf")]
)
def test_of_two_editions_a_tag_takes_the_one_that_llama_cpp_does(finder, publish, first, file):
    publish({first: "edition", "m-Q8_0.gguf": "model"})
    assert chosen(finder, "a/b:Q8_0") == file


def test_a_head_of_ones_own_is_refused_as_the_model(finder, tmp_path):
    write(tmp_path / "m.gguf", "mtp")
    with pytest.raises(BadInput, match="draft head, not a model"):
        finder.find("main", "./m.gguf")


def test_a_head_that_was_locked_as_the_model_gives_way(finder, crowded):
    head = finder.find("draft", "a/b/eagle3-m-Q8_0.gguf").locked
    locked = head.model_copy(update={"source": "a/b:auto"})
    assert finder.find("main", "a/b:auto", locked=locked).locked.files[0].path == "z-MXFP4.gguf"


def test_a_folder_is_its_only_model(finder, tmp_path):
    write(tmp_path / "m/m-Q4_K_M-MTP.gguf", "mtp")
    write(tmp_path / "m/m-Q6_K.gguf", "model")
    assert chosen(finder, "./m") == "m-Q6_K.gguf"


def test_a_folder_of_several_models_is_not_guessed_at(finder, tmp_path):
    for name in ("one-Q8_0.gguf", "other-Q6_K.gguf"):
        write(tmp_path / "m" / name, "model")
    with pytest.raises(BadInput, match="several models: one-Q8_0"):
        finder.find("main", "./m")


@pytest.mark.parametrize(
    ("source", "file"),
    [
        ("a/b", "z-MXFP4.gguf"),
        ("a/b:Q6_K", "m-Q6_K-MTP.gguf"),
        ("a/b:eagle3", "eagle3-m-Q8_0.gguf"),
        ("a/b/MTP", "MTP/m-Q4_K_M.gguf"),
        ("a/b/mtp-m-Q4_K_M.gguf", "mtp-m-Q4_K_M.gguf"),
    ],
)
def test_a_draft_is_a_head_where_no_model_is_named(finder, crowded, source, file):
    assert chosen(finder, source, "draft") == file


HEADS = {
    "27B/mtp-m-BF16.gguf": "mtp",
    "mtp-m-Q4_K_M.gguf": "mtp",
    "MTP/m-Q4_0.gguf": "mtp",
    "mtp-m-Q8_0.gguf": "mtp",
    "dspark-m-Q8_0.gguf": "dflash",
    "m-DFlash-Q8_0.gguf": "dflash",
    "eagle3-m-Q4_K_M.gguf": "eagle3",
}


def test_heads_come_in_llama_cpps_order(finder, publish):
    strangers = {"9B/mtp-m-Q4_K_M.gguf": "mtp", "27B/m-MTP-Q4_K_S.gguf": "edition"}
    publish({**dict(reversed(HEADS.items())), **strangers, "27B/m-Q4_K_M.gguf": "model"})
    heads = finder.heads(finder.find("main", "a/b:Q4_K_M"))
    assert [head.source for head in heads] == [f"a/b/{path}" for path in HEADS]
    assert [head.kind for head in heads[3:]] == ["mtp", "dspark", "dflash", "eagle3"]


@pytest.mark.parametrize("source", ["./m", "m/m-Q8_0.gguf"])
def test_a_head_lies_beside_a_file_of_ones_own(finder, tmp_path, source):
    write(tmp_path / "m/m-Q8_0.gguf", "model")
    head = write(tmp_path / "m/MTP/m-Q8_0.gguf", "mtp")
    (found,) = finder.heads(finder.find("main", source))
    assert finder.find("draft", found.source).locations == (str(head),)
