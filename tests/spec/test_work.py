import pytest

from llamalift.errors import BadInput
from llamalift.spec.load import parse_spec

BASE = "machine: {cloud: local}\nmodels: a/b\n"


@pytest.mark.parametrize(
    "text",
    [
        "['lm-eval[api]', 'numpy>=1.26,<3']",
        "\n  - lm-eval[api]\n  - numpy>=1.26,<3",
        "['lm-eval[api]', numpy>=1.26,<3]",
        "lm-eval[api] numpy>=1.26,<3",
        "lm-eval[api], numpy>=1.26,<3",
        "|\n  # for the scores\n  lm-eval[api]\n\n  numpy>=1.26,<3  # not 3",
    ],
)
def test_packages_as_people_list_them(text):
    assert parse_spec(f"{BASE}packages: {text}", "x").packages == ("lm-eval[api]", "numpy>=1.26,<3")


@pytest.mark.parametrize(
    "text", ["[results, /data/a b]", "[~/results/, /data//a b/, ./results]", "results, /data/a b"]
)
def test_kept_folders_as_people_list_them(text):
    assert parse_spec(f"{BASE}keep: {text}", "x").keep == ("results", "/data/a b")


def test_a_hook_keeps_its_lines():
    text = "hooks:\n  - {push: a, to: ~/b}\n  - remote: |\n      cd 'b'\n      echo $HOME # it\n"
    first, second = parse_spec(BASE + text, "x").hooks
    assert (first.to, second.remote) == ("./b", "cd 'b'\necho $HOME # it")


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("packages: [--index-url=x]", "not a package of the index"),
        ("packages: requirements.txt", "not a package of the index"),
        ("packages: [numpy=2]", "numpy==2.1.0"),
        ("packages: [Llama_cpp.python==0.3]", "engine.server"),
        ("keep: [../out]", "cannot be kept"),
        ("keep: ['~']", "cannot be kept"),
        ("keep: /", "cannot be kept"),
        ("keep: .llamalift", "cannot be kept"),
        ("keep: out/*.json", "is a pattern"),
        ("keep: [a, /a/b]", "within a"),
        ("hooks: [{remote: a, local: b}]", "one of push, remote and local"),
        ("hooks: [{remote: a, to: b}]", "only for push"),
        ("hooks: [{remote: a, delete: b}]", "unknown key"),
        ("hooks: [echo]", "such as push:"),
    ],
)
def test_a_mistake_is_named_at_its_line(line, words):
    with pytest.raises(BadInput, match=r"^x:3: ") as caught:
        parse_spec(BASE + line, "x")
    assert words in str(caught.value)


@pytest.mark.parametrize(
    "text",
    [
        BASE + 'packages: ["foo @ git+https://hunter2@git.example/a/b"]',
        BASE + "packages: https://files.example/a.whl?token=hunter2",
        BASE + "keep: https://files.example/a?token=hunter2",
        BASE + "engine: {install: 'https://hunter2@git.example/a'}",
        BASE + "engine: {version: 'https://hunter2@git.example/a'}",
        BASE + "cache: {bucket: 'https://hunter2@s3.example/a'}",
        BASE + "'https://hunter2@git.example/a': 1",
        "models: a/b\nmachine: {cloud: ssh, host: 'ssh://ana:hunter2@box'}",
    ],
)
def test_an_error_does_not_repeat_the_secret_in_an_address(text):
    with pytest.raises(BadInput) as refusal:
        parse_spec(text, "x")
    assert "hunter2" not in str(refusal.value)
