"""Finding, locking and offering draft heads."""

import pytest

from llamalift.errors import BadInput
from llamalift.models.drafts import offered_drafts
from llamalift.models.resolve import FitTarget, Resolver
from llamalift.spec.sections.model import ModelSpec
from llamalift.values.facts import Capacity
from llamalift.values.lock import LockedModel
from llamalift.values.progress import ignore
from tests.support.gguf.hollow import write_hollow
from tests.support.gguf.models import write_tiny_head, write_tiny_hybrid, write_tiny_model


@pytest.fixture
def resolver(tmp_path):
    return Resolver(tmp_path, False, 5, ignore)


@pytest.fixture
def resolve(resolver, hub, tmp_path):
    tiny = write_tiny_model(tmp_path / "tiny.gguf")
    whole = write_tiny_hybrid(tmp_path / "whole.gguf")
    trunk = write_tiny_hybrid(tmp_path / "trunk.gguf", head=False)
    mtp = write_tiny_hybrid(tmp_path / "mtp-trunk.gguf", trunk=False)
    heads = {
        f"{kind}-m-Q8_0.gguf": write_tiny_head(tmp_path / f"{kind}-tiny.gguf", kind)
        for kind in ("eagle3", "dflash")
    }
    hub.publish("a/inside", {"m-Q4_K_M.gguf": whole, "mtp-m-Q8_0.gguf": mtp})
    hub.publish("a/beside", {"m-Q4_K_M.gguf": trunk, "MTP/m-MTP-Q8_0.gguf": mtp})
    hub.publish("a/two", {"m-Q4_K_M.gguf": tiny, **heads})
    hub.publish("a/editions", {"m-Q4_K_M.gguf": trunk, "with-MTP-Q4_K_M.gguf": whole})
    hub.publish("a/none", {"m-Q4_K_M.gguf": tiny})
    return lambda locks=(), **keys: resolver.resolve(ModelSpec(**keys), locks)


@pytest.mark.parametrize(
    ("source", "draft", "head", "file", "tokens"),
    [
        ("a/inside", "auto", "mtp", None, 3),
        ("a/inside", {"source": "a/inside", "type": "mtp"}, "mtp", None, 3),
        ("a/inside", "a/inside/mtp-m-Q8_0.gguf", "mtp", "mtp-m-Q8_0.gguf", 3),
        ("a/inside", "a/inside", None, "m-Q4_K_M.gguf", 8),
        ("a/beside", "mtp", "mtp", "MTP/m-MTP-Q8_0.gguf", 3),
        ("a/beside", "ngram", None, None, None),
        ("a/two", "auto", "dflash", "dflash-m-Q8_0.gguf", 8),
        ("a/two", {"type": "eagle3", "tokens": 5}, "eagle3", "eagle3-m-Q8_0.gguf", 5),
        ("./trunk.gguf", "auto", "mtp", "mtp-trunk.gguf", 3),
        # The folder's mtp head ranks first, and is another model's.
        ("./tiny.gguf", "auto", "dflash", "dflash-tiny.gguf", 8),
    ],
)
def test_the_draft_is_the_one_that_the_stack_means(resolve, source, draft, head, file, tokens):
    model = resolve(source=source, draft=draft)
    found = model.draft and model.draft.locked.files[0].path
    assert (model.head, found, model.draft_tokens) == (head, file, tokens)


def test_a_head_beside_the_model_is_locked_and_comes_back_with_no_request(resolve, hub):
    model = resolve(source="a/two", draft="auto")
    stored = LockedModel.model_validate_json(model.locked.model_dump_json())
    hub.seen.clear()
    assert resolve([stored], source="a/two", draft="auto") == model
    assert hub.seen == []


def test_auto_chooses_among_the_editions_that_have_the_head(resolve, resolver, hub, tmp_path):
    larger = tmp_path / "trunk.gguf"
    larger.write_bytes(larger.read_bytes() + bytes(4 << 20))
    hub.publish("a/mixed", {"m-Q8_0.gguf": larger, "m-MTP-Q6_K.gguf": tmp_path / "whole.gguf"})
    target = FitTarget("card", lambda: Capacity(name="card", gpu_mib=(24000,)))
    chosen = [
        resolver.resolve(ModelSpec(source="a/mixed:auto", draft=draft), (), target)
        for draft in (None, "mtp")
    ]
    assert [each.locked.files[0].path for each in chosen] == ["m-Q8_0.gguf", "m-MTP-Q6_K.gguf"]


def test_another_type_than_the_locked_one_is_looked_for(resolve):
    locked = resolve(source="a/two", draft="auto").locked
    assert resolve([locked], source="a/two", draft="eagle3").head == "eagle3"


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"source": "a/none", "draft": "auto"}, "no head lies beside it.*draft: ngram"),
        ({"source": "a/two", "draft": "mtp"}, "Set draft: dflash, for dflash-m-Q8_0.gguf"),
        ({"source": "a/inside", "draft": "eagle3"}, "Set draft: mtp, for the head inside"),
        (
            {"source": "a/editions/m-Q4_K_M.gguf", "draft": "mtp"},
            "Set source: a/editions/with-MTP-Q4_K_M.gguf",
        ),
        ({"source": "a/two", "draft": {"source": "a/none", "type": "mtp"}}, "is a whole model"),
        ({"source": "a/none", "draft": "./mtp-trunk.gguf"}, "is for architecture qwen35"),
        (
            {"source": "a/inside", "draft": "mtp", "extra_args": "--spec-draft-n-min 4"},
            "discards every draft",
        ),
    ],
)
def test_a_head_that_cannot_be_had_is_refused_with_what_can(resolve, keys, message):
    with pytest.raises(BadInput, match=message):
        resolve(**keys)


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({}, "reads hidden states of 128 values"),
        ({"qwen3.embedding_length": 128}, "another vocabulary"),
    ],
)
def test_a_head_that_was_made_for_another_model_is_refused(resolve, tmp_path, keys, message):
    write_hollow(tmp_path / "large.gguf", "Qwen3-0.6B", keys=keys)
    with pytest.raises(BadInput, match=f"{message}.*head that was made for this model"):
        resolve(source="./large.gguf", draft="./eagle3-tiny.gguf")


@pytest.mark.parametrize(
    ("keys", "offered"),
    [
        ({"source": "a/inside"}, [("mtp", None)]),
        ({"source": "a/beside", "draft": "ngram"}, [("mtp", "a/beside/MTP/m-MTP-Q8_0.gguf")]),
        (
            {"source": "a/two"},
            [("dflash", "a/two/dflash-m-Q8_0.gguf"), ("eagle3", "a/two/eagle3-m-Q8_0.gguf")],
        ),
        ({"source": "a/editions/m-Q4_K_M.gguf"}, [("mtp", "a/editions/with-MTP-Q4_K_M.gguf")]),
        ({"source": "a/two", "draft": "auto"}, []),
        # The folder's mtp head is for another architecture.
        (
            {"source": "./tiny.gguf"},
            [("dflash", "./dflash-tiny.gguf"), ("eagle3", "./eagle3-tiny.gguf")],
        ),
        ({"source": "a/none"}, []),
    ],
)
def test_a_model_with_no_draft_is_offered_each_type_once(resolve, resolver, keys, offered):
    offers = offered_drafts(resolver, resolve(**keys))
    assert [(offer.type, offer.source) for offer in offers] == offered
