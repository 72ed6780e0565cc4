"""--help, --version, and mistakes on the command line."""

import re
import shlex
from importlib.metadata import version
from pathlib import Path

import pytest
import typer

from llamalift.cli import commands
from llamalift.cli.app import build_app, run_command
from llamalift.cli.catalog import EXAMPLES, GROUPS

PROGRAM = typer.main.get_command(build_app())
NAMES = list(PROGRAM.commands)


@pytest.fixture
def page(capsys, monkeypatch):
    def read(*words, columns=80):
        monkeypatch.setenv("COLUMNS", str(columns))
        assert run_command([*words, "--help"]) == 0
        return capsys.readouterr().out

    return read


def test_each_file_of_a_command_is_listed():
    files = {path.stem for path in Path(commands.__file__).parent.glob("[a-z]*.py")}
    assert files == set(NAMES)


@pytest.mark.parametrize("name", NAMES)
def test_each_example_is_a_valid_command_line(name):
    for example in EXAMPLES[name]:
        first, *words = shlex.split(example)
        assert PROGRAM.commands[first].make_context(first, words).info_name == name


def test_the_first_page_has_each_command_under_its_task_with_an_example(page):
    sections = dict(re.findall(r"(?m)^(\S.*):\n((?: .*\n)+)", page()))
    for title, names in GROUPS.items():
        for name in names:
            assert f"$ llamalift {EXAMPLES[name][0]}\n" in sections[title]


def test_no_page_shows_a_type(page):
    pages = page() + "".join(map(page, NAMES))
    assert re.findall(r"<\w.*?>|\[default|\bNone\b|[{}]|<=|\b(?:INTEGER|BOOL)\b", pages) == []


@pytest.mark.parametrize("columns", [40, 60])
def test_a_narrow_page_fits_but_for_its_examples(page, columns):
    pages = page(columns=columns) + "".join(page(name, columns=columns) for name in NAMES)
    lines = [line for line in pages.splitlines() if not re.match(r" +(\$ )?llamalift ", line)]
    assert [line for line in lines if len(line) > columns and " " in line.strip()] == []


def test_a_narrow_page_keeps_each_flag_and_example_whole(page):
    for name, command in PROGRAM.commands.items():
        text = page(name, columns=20)
        options = [each for each in command.params if each.param_type_name == "option"]
        flags = {flag for each in options if not each.hidden for flag in each.opts}
        assert flags <= set(re.split(r"[,\s]+", text))
        assert all(f"  llamalift {each}\n" in text for each in EXAMPLES[name])


def test_an_options_choices_and_default_are_in_its_text(page):
    assert re.search(r"(?s)One of: .*opencode", page("connect"))
    assert "How many to show. Default: 500" in page("logs")


def test_no_words_show_the_help_and_fail(user):
    user.run().fails(2, "Get started:")


def test_the_version_is_the_packages(user):
    assert user.run("--version").ok().stdout == f"llamalift {version('llamalift')}\n"


@pytest.mark.parametrize(
    ("words", "said"),
    [
        (["connect", "--format", "x"], "error: Invalid value for '--format': 'x' is not one of"),
        (["up", "--yess"], "See `llamalift up --help`."),
        (["stats"], "Did you mean 'status'?"),
    ],
)
def test_a_mistake_is_named(user, words, said):
    user.run(*words).fails(2, said)


def test_a_mistake_is_an_object_under_json(user):
    assert "--yess" in user.run("up", "--yess", "--json").fails(2).json["error"]


@pytest.mark.parametrize("name", NAMES)
def test_each_option_and_argument_is_explained(name):
    shown = [each for each in PROGRAM.commands[name].params if not each.hidden]
    assert [each.name for each in shown if not each.help] == []
