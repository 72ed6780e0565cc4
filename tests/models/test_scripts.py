"""llama.cpp's real conversion scripts, as they are fetched and read."""

import pytest

from llamalift.errors import LlamaliftError
from llamalift.models.convert.architectures import list_architectures, name_architectures
from llamalift.models.convert.scripts import digest_of, fetch_scripts, scripts_archive
from llamalift.spec.stack import Mirrors
from llamalift.values.catalog.builds import FIRST_WITH_ARCHITECTURE
from llamalift.values.lock import LockedScripts
from llamalift.values.progress import ignore
from tests.standins.scripts import write_repository
from tests.support import assets
from tests.support.user import NOWHERE


def real_scripts(build):
    mirrors = Mirrors(llama_cpp=(assets.llama_cpp() / "llama.cpp.git").as_uri())
    return fetch_scripts(build, mirrors, 30, ignore)


@pytest.mark.hosts
@pytest.mark.parametrize("build", ["b11312", "b12651"])
def test_the_architectures_are_read_from_the_real_scripts(build):
    found = list_architectures(real_scripts(build))
    expected = {
        "Qwen3MoeForCausalLM": "qwen3moe",
        "MistralForCausalLM": "llama",
        "Gemma3ForConditionalGeneration": "gemma3",  # a projector has this name too
        "XLMRobertaForSequenceClassification": "bert",
        "GptOssForCausalLM": "gpt-oss",
    }
    assert {name: found[name] for name in expected} == expected
    assert set(found.values()) <= set(FIRST_WITH_ARCHITECTURE)


@pytest.mark.exhaustive
def test_without_the_repository_pip_fetches_the_same_scripts():
    mirrors = Mirrors(llama_cpp=NOWHERE)
    by_pip = fetch_scripts("b11312", mirrors, 30, ignore)
    assert digest_of(by_pip) == digest_of(real_scripts("b11312"))


@pytest.fixture
def mirrors(tmp_path):
    return Mirrors(llama_cpp=write_repository(tmp_path / "llama.cpp", ["b12182"]))


def test_a_damaged_archive_is_fetched_again(mirrors):
    digest = digest_of(fetch_scripts("b12182", mirrors, 5, ignore))
    locked = LockedScripts(build="b12182", sha256=digest)
    archive = scripts_archive(locked, mirrors, 5, ignore)
    whole = archive.read_bytes()
    archive.write_bytes(whole[:100])
    assert scripts_archive(locked, mirrors, 5, ignore).read_bytes() == whole


def test_scripts_that_are_not_the_locked_ones_are_refused(mirrors):
    with pytest.raises(LlamaliftError, match="not the locked ones"):
        scripts_archive(LockedScripts(build="b12182", sha256="0" * 64), mirrors, 5, ignore)


@pytest.mark.parametrize(
    ("config", "names"),
    [
        ({"architectures": ["A"], "text_config": {"architectures": ["B"]}}, ["B", "A"]),
        ({"ssm_cfg": {"layer": "Mamba2"}}, ["Mamba2ForCausalLM"]),
        ({"architectures": None, "model_type": "c"}, ["c"]),
    ],
)
def test_the_names_that_the_script_looks_up(config, names):
    assert name_architectures(config) == names
