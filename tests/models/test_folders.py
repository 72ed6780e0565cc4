"""Folders as trainers and the Hub's library leave them, and paths as people type them."""

import pytest

from llamalift.errors import BadInput
from llamalift.models.convert.recipes import name_result
from llamalift.models.finder import Finder
from llamalift.values.progress import ignore
from tests.support.gguf.models import write_tiny_safetensors

SNAPSHOT = f"models--me--Tuned-1B/snapshots/{'a1' * 20}"


@pytest.fixture
def refusal(tmp_path):
    for folder in ("out/checkpoint-100", "out/checkpoint-50", SNAPSHOT, "tuned"):
        (tmp_path / folder).parent.mkdir(parents=True, exist_ok=True)
        write_tiny_safetensors(tmp_path / folder)

    def refusal(role, source):
        with pytest.raises(BadInput) as raised:
            Finder(tmp_path, convert=False, stall=1, report=ignore).find(role, source)
        return str(raised.value)

    return refusal


@pytest.mark.parametrize(
    ("role", "source", "remedy"),
    [
        ("main", "./out", "Name one of its folders: checkpoint-50, checkpoint-100."),
        ("main", "./models--me--Tuned-1B", f"Name one of its folders: snapshots/{'a1' * 20}."),
        ("main", "./tunde", "Did you mean tuned?"),
        ("main", "./tuned:Q4_K_M", "Write the path alone, and Q4_K_M under quantize."),
        ("lora", "./tuned:0.5", "Write the path under source, and a scale under scale."),
        ("vision", "./tuned", "`convert_hf_to_gguf.py --mmproj`."),
    ],
)
def test_a_path_that_is_nearly_right_gets_its_remedy(refusal, role, source, remedy):
    assert refusal(role, source).endswith(remedy)


def test_a_snapshot_is_named_after_its_repository_and_not_its_commit():
    assert name_result(f"/cache/hub/{SNAPSHOT}", "Q8_0") == "Tuned-1B-Q8_0.gguf"
