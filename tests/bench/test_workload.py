import json

import pytest

from llamalift.bench.matrix.workload import MAX_BYTES, read_prompts, read_workload
from llamalift.errors import BadInput
from llamalift.spec.sections.bench import BenchSpec

TEXTS = ["Où est la gare ?", "=1+1, <b>x</b> and\u2028on"]
JSON_LINES = [json.dumps({"prompt": text}, ensure_ascii=False) for text in TEXTS]


def contents(path):
    return [messages[-1]["content"] for messages in read_prompts(path)]


@pytest.mark.parametrize(("name", "lines"), [("p.txt", TEXTS), ("p.txt", JSON_LINES)])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("ending", ["\n", "\r\n", "\r", " \n\t\n\n"])
def test_prompts_are_read_as_people_save_them(tmp_path, name, lines, encoding, ending):
    (tmp_path / name).write_bytes((ending + ending.join(lines)).encode(encoding))
    assert contents(tmp_path / name) == TEXTS


def test_files_that_were_joined_and_json_with_spaces_are_still_json(tmp_path):
    parts = [f'{{ "prompt" : "{text}" }}\r\n'.encode("utf-8-sig") for text in "ab"]
    (tmp_path / "p.txt").write_bytes(b"".join(parts))
    assert contents(tmp_path / "p.txt") == ["a", "b"]


def test_json_lines_take_text_and_conversations(tmp_path):
    chat = [{"role": "system", "content": "Be brief."}, {"role": "user", "content": "a\nb"}]
    entries = ["one", {"text": "two", "id": 2}, {"Prompt": "three"}, {"messages": chat}]
    (path := tmp_path / "p.jsonl").write_text("\n".join(map(json.dumps, entries)))
    assert contents(path) == ["one", "two", "three", "a\nb"]
    assert read_prompts(path)[-1] == chat


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (b"\n \n", "holds no prompt"),
        (b'{"prompt": "a"}\n\n{"prompt": "b', "p.jsonl:3 is not one whole JSON value"),
        (b'{"question": "a"}', "p.jsonl:1 holds no prompt that is text"),
        (b'{"prompt": 7}', "no prompt that is text"),
        (b'{"messages": [{"role": "user", "content": [{"type": "image_url"}]}]}', "is text"),
        (b'{"prompt": "\\ud800"}', "not one whole JSON value"),
        (b"[" * 100_000, "not one whole JSON value"),
        (b"PK\x03\x04\0\0", "is not text"),
        (b"a" * (MAX_BYTES + 1), "larger than 16 MiB"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_file_that_will_not_do_is_refused_with_its_line(tmp_path, content, words):
    (tmp_path / "p.jsonl").write_bytes(content)
    with pytest.raises(BadInput, match=words):
        read_prompts(tmp_path / "p.jsonl")


def test_long_prompts_get_room_unless_a_length_is_named(tmp_path):
    (tmp_path / "p.txt").write_text("short\n" + "word " * 3000)
    assert read_workload(BenchSpec(), tmp_path).prompt_tokens == 512
    assert read_workload(BenchSpec(prompts="p.txt"), tmp_path).prompt_tokens > 5000
    assert read_workload(BenchSpec(prompts="p.txt", prompt_tokens=64), tmp_path).prompt_tokens == 64
