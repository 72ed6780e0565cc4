"""Drafts and vision projectors."""

import pytest

from llamalift.errors import BadInput
from llamalift.models.resolve import Resolver, check_access
from llamalift.spec.sections.model import ModelSpec
from llamalift.values.lock import LockedModel
from llamalift.values.progress import ignore
from tests.standins.hub import TOKEN
from tests.support.gguf.hollow import write_hollow
from tests.support.gguf.models import write_tiny_model

WORDS = [f"w{n}" for n in range(1000)]


@pytest.fixture
def resolve(tmp_path):
    def resolve(locks=(), **keys):
        return Resolver(tmp_path, False, 5, ignore).resolve(ModelSpec(**keys), locks)

    return resolve


@pytest.fixture
def published(hub, tmp_path):
    tiny, projector = write_tiny_model(tmp_path / "m.gguf"), tmp_path / "mmproj-F16.gguf"
    write_hollow(projector, "projector", "F32")
    hub.publish("a/b", {"m.gguf": tiny, "mmproj-F32.gguf": tiny, projector.name: projector})
    hub.publish("a/small", {"s.gguf": write_tiny_model(tmp_path / "s.gguf", 1)}, gated=True)


def test_every_part_is_locked_and_comes_back_with_no_request(hub, published, resolve, monkeypatch):
    monkeypatch.setenv("HF_TOKEN", TOKEN)
    keys = {"source": "a/b", "draft": {"source": "a/small", "tokens": 5}, "vision": "true"}
    model = resolve(**keys)
    found = [(p.role, p.host_files()[0]["path"][20:], p.needs_token) for p in model.parts]
    assert found == [
        ("main", "m.gguf", False),
        ("draft", "s.gguf", True),
        ("vision", "mmproj-F16.gguf", False),
    ]
    assert model.draft_tokens == 5
    assert model.vision.locations[0] == model.locations[0].replace("m.gguf", "mmproj-F16.gguf")
    assert hub.url not in str(model.identity())
    hub.seen.clear()
    stored = LockedModel.model_validate_json(model.locked.model_dump_json())
    assert resolve([stored], **keys) == model
    assert resolve([stored], source="a/b").parts == [resolve([stored], source="a/b").main]
    assert hub.seen == []
    monkeypatch.delenv("HF_TOKEN")
    with pytest.raises(BadInput, match="a/small is gated"):
        check_access(model.draft)


def test_a_projector_beside_a_file_of_ones_own_is_found(published, resolve):
    assert resolve(source="m.gguf", vision="auto").vision.locations[0].endswith("/mmproj-F16.gguf")


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"source": "a/b/mmproj-F16.gguf"}, "is a vision projector, not a language model"),
        ({"source": "a/b", "vision": "./s.gguf"}, "not a vision projector"),
        ({"source": "a/b", "vision": "a/small"}, "holds no vision projector"),
    ],
)
def test_a_file_in_the_wrong_role_is_refused(published, resolve, keys, message):
    with pytest.raises(BadInput, match=message):
        resolve(**keys)


@pytest.mark.parametrize(
    ("changes", "difference"),
    [
        ({"tokens": [*WORDS, *map(str, range(128))]}, None),
        ({"tokens": ["other", *WORDS[1:]]}, None),
        ({"tokens": [*WORDS, *map(str, range(129))]}, "1,129 tokens against 1,000"),
        ({"tokens": [*WORDS[:-1], "last"]}, "their tokens differ"),
        ({"tokens": [*WORDS[:9], "x", *WORDS[9:]]}, "their tokens differ"),
        ({"model": "llama"}, "their tokens differ"),
        ({"bos_token_id": 2}, "their tokens differ"),
    ],
)
def test_a_draft_needs_the_vocabulary_that_llama_cpp_asks(resolve, tmp_path, changes, difference):
    common = {"model": "gpt2", "tokens": WORDS, "add_bos_token": True, "bos_token_id": 1}
    for name, keys in {"main": common, "draft": common | changes}.items():
        prefixed = {f"tokenizer.ggml.{key}": value for key, value in keys.items()}
        write_hollow(tmp_path / f"{name}.gguf", "Qwen3-0.6B", keys=prefixed)
    if difference:
        with pytest.raises(BadInput, match=f"another vocabulary .*{difference}"):
            resolve(source="main.gguf", draft="draft.gguf")
    else:
        assert resolve(source="main.gguf", draft="draft.gguf").draft_tokens == 8
