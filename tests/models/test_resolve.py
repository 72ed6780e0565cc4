import json

import pytest

from llamalift.errors import BadInput
from llamalift.folders import cache_folder
from llamalift.models.resolve import Resolver, check_access
from llamalift.spec.sections.model import ModelSpec
from llamalift.values.progress import ignore
from tests.standins.files import Files
from tests.standins.hub import STRANGERS_TOKEN, TOKEN
from tests.support.assets import sha256
from tests.support.gguf.models import write_hollow_qwen3, write_tiny_model, write_tiny_safetensors


@pytest.fixture
def resolve(user):
    def resolve(source, locks=(), convert=True, **settings):
        resolver = Resolver(user.project, convert, 5, ignore)
        return resolver.resolve(ModelSpec(source=source, **settings), locks)

    return resolve


def test_a_file_that_is_here_needs_no_dot_and_slash(user, resolve):
    (user.project / "models/qwen").mkdir(parents=True)
    user.model.rename(user.project / "models/qwen/m.gguf")
    assert resolve("models/qwen/m.gguf") == resolve("./models/qwen/m.gguf")


def test_a_source_that_is_locked_to_the_hub_stays_there(user, hub, resolve):
    hub.publish("a/b", {"m.gguf": user.model})
    first = resolve("a/b/m.gguf")
    (user.project / "a/b").mkdir(parents=True)
    write_tiny_model(user.project / "a/b/m.gguf", seed=1)
    assert resolve("a/b/m.gguf", [first.locked]) == first


@pytest.fixture
def shards(user):
    return write_tiny_model(user.project / "big-Q8_0.gguf", shards=3)


def test_a_hub_model_is_pinned_to_its_commit_from_its_header_alone(hub, user, resolve):
    commit = hub.publish("a/b", {"m-MXFP4.gguf": user.model})
    model = resolve("a/b")
    assert model.locations == (f"{hub.url}/a/b/resolve/{commit}/m-MXFP4.gguf",)
    assert model.locked.files[0].sha256 == sha256(user.model)
    assert hub.cdn.downloads() == []


def test_a_locked_model_asks_the_hub_nothing(hub, user, resolve):
    hub.publish("a/b", {"m.gguf": user.model})
    first = resolve("a/b")
    hub.seen.clear()
    assert resolve("a/b", [first.locked]) == first
    assert hub.seen == []


@pytest.mark.parametrize("source", ["a/b:Q8_0", "a/b/Q8/big-Q8_0-00002-of-00003.gguf", "a/b/Q8"])
def test_a_split_model_brings_all_its_parts(hub, user, resolve, shards, source):
    hub.publish("a/b", {"m-F16.gguf": user.model, **{f"Q8/{each.name}": each for each in shards}})
    model = resolve(source)
    assert [file.sha256 for file in model.locked.files] == [sha256(each) for each in shards]
    assert model.locked.shape == resolve("./tiny.gguf").locked.shape


def test_a_renamed_repository_is_followed(hub, user, resolve):
    commit = hub.publish("a/new", {"m.gguf": user.model})
    hub.renamed["a/old"] = "a/new"
    assert resolve("a/old").locked.commit == commit


@pytest.mark.parametrize(
    ("source", "token", "message"),
    [
        ("a/misspelt", None, "no repository a/misspelt"),
        ("a/misspelt", TOKEN, "no repository a/misspelt"),
        ("a/open:Q5_K_M", None, "no Q5_K_M file. It has: Q8_0"),
        ("a/open/m-Q8_O.gguf", None, "Did you mean m-Q8_0.gguf"),
        ("a/open@nope", None, "no revision nope"),
        ("a/gated", None, "gated. Accept its terms"),
        ("a/gated", STRANGERS_TOKEN, "has no access"),
        ("a/private", None, "If it is private, set HF_TOKEN"),
        ("a/private", "hf_revoked", "rejects your token"),
        ("./tinny.gguf", None, "Did you mean tiny.gguf"),
        ("./Pulumi.yaml", None, "not a GGUF file"),
    ],
)
def test_a_source_that_cannot_work_is_refused(
    hub, user, resolve, monkeypatch, source, token, message
):
    for name in ("open", "gated", "private"):
        files = {"m-Q8_0.gguf": user.model}
        hub.publish(f"a/{name}", files, gated=name == "gated", private=name == "private")
    if token:
        monkeypatch.setenv("HF_TOKEN", token)
    with pytest.raises(BadInput, match=message):
        resolve(source)


@pytest.mark.parametrize("kind", ["gated", "private"])
def test_access_is_checked_again_before_a_rebuild(hub, user, resolve, monkeypatch, kind):
    hub.publish("a/b", {"m.gguf": user.model}, **{kind: True})
    monkeypatch.setenv("HF_TOKEN", TOKEN)
    model = resolve("a/b")
    check_access(model.main)
    monkeypatch.delenv("HF_TOKEN")
    with pytest.raises(BadInput, match="HF_TOKEN"):
        check_access(model.main)


def test_a_stale_token_does_not_spoil_a_public_model(hub, user, resolve, monkeypatch):
    hub.publish("a/b", {"m.gguf": user.model})
    monkeypatch.setenv("HF_TOKEN", "hf_revoked")
    assert not resolve("a/b").locked.needs_token


def test_a_url_keeps_its_signature_out_of_the_lock(user, resolve, shards):
    with Files("127.0.0.1", {"m": user.project}) as web:
        web.faults = [503, {"ranges": False}]
        url = f"{web.url}/m/{shards[0].name}?signature=hush"
        model = resolve(url, sha256=[sha256(each) for each in shards])
        with pytest.raises(BadInput, match="3 part"):
            resolve(url, sha256=sha256(shards[0]))
    assert [file.size for file in model.locked.files] == [each.stat().st_size for each in shards]
    assert "hush" not in model.locked.model_dump_json()
    assert model.locations[2].endswith("00003-of-00003.gguf?signature=hush")


def test_a_local_file_that_changed_is_locked_anew(user, resolve):
    first = resolve("tiny.gguf").locked
    write_tiny_model(user.model, seed=1)
    assert resolve("tiny.gguf", [first]).locked.files[0].sha256 == sha256(user.model)
    with pytest.raises(BadInput, match="not the one in the stack file"):
        resolve("tiny.gguf", sha256=first.files[0].sha256)


def test_a_missing_part_is_named(resolve, shards):
    shards[1].unlink()
    with pytest.raises(BadInput, match=shards[1].name):
        resolve(str(shards[0]))


def test_safetensors_are_sized_without_a_download_and_converted_once(hub, resolve, tmp_path):
    folder = write_tiny_safetensors(tmp_path / "repo")
    hub.publish("a/b", {path.name: path for path in folder.iterdir()})
    planned = resolve("a/b", convert=False)
    assert hub.cdn.downloads() == []
    converted = resolve("a/b")
    assert converted.locked.shape.model_copy(update={"tokenizer": {}}) == planned.locked.shape
    hub.seen.clear()
    assert resolve("a/b", [converted.locked]) == converted
    assert hub.seen == []


def test_a_header_is_fetched_once(hub, resolve, tmp_path):
    hub.publish("a/b", {"m.gguf": write_hollow_qwen3(tmp_path / "m.gguf", "32B")})
    first = resolve("a/b")
    assert [seen.headers["Range"] for seen in hub.cdn.seen] == ["bytes=0-1048575"]
    assert resolve("a/b") == first
    assert len(hub.cdn.seen) == 1
    (cached,) = (cache_folder() / "shapes").iterdir()
    cached.write_text(json.dumps(json.loads(cached.read_text()) | {"format": 1}))
    assert resolve("a/b") == first
    assert len(hub.cdn.seen) == 2


def test_a_plan_reads_only_the_header_of_a_large_file_of_ones_own(resolve, tmp_path):
    path = write_hollow_qwen3(tmp_path / "my models.gguf", "32B")
    assert resolve(str(path), convert=False).locked.files[0].sha256 == ""
