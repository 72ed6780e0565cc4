"""What reaches a narrow terminal, a dumb one, one without colour, and a pipe."""

import re
import sys

import pytest

from tests.support.terminal import on_terminal

START = "from llamalift.cli.render.output import Output; output = Output()\n"
TABLE = "output.columns(['Stack', 'Machine', 'Spend'], [['dev', 'm' * 30, '$1.25']])"
PROGRESS = """
with output.working():
    output.status("model: downloading Qwen3-32B-Q4_K_M.gguf, 45% of 19.8 GB, 2 min left")
    output.note("warning: see https://example.org/a/long/address/that/is/wider/than/the/window")
"""
WATCH = """
from llamalift.cli.render.stack.watch import WatchReading, show_readings
server = {"state": "ready", "gpus": [], "models": [], "warnings": ["hot"]}
show_readings(output, "dev", iter([WatchReading(server, 0, 0)] * 2))
"""


@pytest.fixture
def shown(user):
    def show(script, columns=40, **variables):
        env = {**user.env, "TERM": "xterm-256color", **variables}
        return on_terminal([sys.executable, "-c", START + script], columns=columns, env=env)

    return show


def test_a_wide_table_is_split_between_its_columns(shown):
    assert shown(TABLE) == f"Stack  Machine\ndev    {'m' * 30}\n\nStack  Spend\ndev    $1.25\n"


def test_a_pipe_gets_each_row_on_one_line(user):
    piped = user.execute([sys.executable, "-c", START + TABLE], env={"COLUMNS": "40"}).ok()
    assert piped.stdout.splitlines()[1] == f"dev    {'m' * 30}  $1.25"


def test_narrow_progress_keeps_its_end(shown):
    assert "left" in shown(PROGRESS)


def test_a_note_during_progress_keeps_its_address_whole(shown):
    assert "https://example.org/a/long/address/that/is/wider/than/the/window\n" in shown(PROGRESS)


def test_a_dumb_terminal_gets_progress_as_plain_lines(shown):
    text = shown(PROGRESS, TERM="dumb")
    assert text.startswith("... model: downloading")
    assert "\x1b" not in text


def test_no_color_takes_the_red_from_a_warning(shown):
    assert "31m" in shown(WATCH, NO_COLOR="")
    assert "31m" not in shown(WATCH, NO_COLOR="1")


def test_a_dumb_terminal_gets_a_line_for_each_reading(shown):
    assert re.fullmatch(r"([\d:]+ ready \| warning: hot\n){2}", shown(WATCH, TERM="dumb"))
