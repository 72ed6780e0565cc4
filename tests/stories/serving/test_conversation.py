"""`chat` with no question, on a real terminal and with a real llama-server."""

import fcntl
import json
import os
import pty
import re
import select
import signal
import subprocess
import termios
from contextlib import contextmanager

import pytest

from tests.support.local import write_cpu_stack
from tests.support.user import User

pytestmark = pytest.mark.hosts

UP_ARROW, CTRL_A, CTRL_C, CTRL_D = "\x1b[A", "\x01", "\x03", "\x04"
# Each fits in the context of 512 tokens by itself, and the two together do not.
LONG = "q" * 300


@pytest.fixture(scope="module")
def serving(tmp_path_factory):
    user = User(tmp_path_factory.mktemp("chat") / "user")
    write_cpu_stack(user)
    try:
        user.run("up").ok()
        yield user
    finally:
        user.run("down").ok()


class Terminal:
    def __init__(self, descriptor, process):
        self.descriptor = descriptor
        self.process = process

    def type(self, keys, until="\n> "):
        """Return what is shown from then until those words."""
        os.write(self.descriptor, keys.encode())
        shown = ""
        while until not in re.sub(r"\x1b\[\?2004[hl]|\r", "", shown):
            assert select.select([self.descriptor], [], [], 120)[0], shown
            shown += os.read(self.descriptor, 4096).decode(errors="replace")
        return shown

    def leave(self):
        """Press Ctrl-D, and return the questions that were answered."""
        os.write(self.descriptor, CTRL_D.encode())
        printed = self.process.communicate(timeout=120)[0]
        assert self.process.returncode == 0
        return [turn["question"] for turn in json.loads(printed)["turns"]]


@contextmanager
def chatting(user, **variables):
    ours, theirs = pty.openpty()

    def take_terminal():
        signal.signal(signal.SIGINT, signal.SIG_DFL)
        fcntl.ioctl(0, termios.TIOCSCTTY)

    with subprocess.Popen(
        [*user.program, "chat", "--max-tokens", "4", "--json"],
        cwd=user.project,
        env={**user.env, "TERM": "xterm", **variables},
        stdin=theirs,
        stdout=subprocess.PIPE,
        stderr=theirs,
        start_new_session=True,
        preexec_fn=take_terminal,
    ) as process:
        os.close(theirs)
        try:
            terminal = Terminal(ours, process)
            terminal.type("")
            yield terminal
        finally:
            process.kill()
            os.close(ours)


def pipe(user, text):
    """Return the questions that were answered."""

    def run(argv, **options):
        return subprocess.run(argv, input=text, capture_output=True, text=True, **options)

    argv = [*user.program, "chat", "--max-tokens", "4", "--json"]
    return [turn["question"] for turn in user.execute(argv, start=run).ok().json["turns"]]


def test_lines_are_recalled_edited_and_joined(serving):
    with chatting(serving) as terminal:
        terminal.type("one\r")
        terminal.type(f"{UP_ARROW}{CTRL_A}not \r")
        terminal.type('"""a\r', until="\n. ")
        terminal.type('b"""\r')
        assert terminal.leave() == ["one", "not one", "a\nb"]


def test_earlier_turns_fill_the_context_and_the_message_is_not_lost(serving):
    with chatting(serving) as terminal:
        terminal.type(f"{LONG}1\r")
        assert "/trim or /clear" in terminal.type(f"{LONG}2\r")
        assert "takes no words" in terminal.type("/trim it\r")
        terminal.type("/trim\r")
        terminal.type("/retry\r")
        assert terminal.leave() == [f"{LONG}1", f"{LONG}2"]


def test_ctrl_c_stops_the_answer_and_not_the_conversation(serving):
    server = serving.run("status", "--json").ok().json["proof"]["pid"]
    # The debug log tells when the request is on its way.
    with chatting(serving, LLAMALIFT_DEBUG="1") as terminal:
        os.kill(server, signal.SIGSTOP)
        try:
            terminal.type("one\r", until="POST")
            terminal.type(CTRL_C)
        finally:
            os.kill(server, signal.SIGCONT)
        terminal.type("two\r")
        assert terminal.leave() == ["two"]


def test_a_forgotten_message_can_be_sent_again(serving):
    assert pipe(serving, "one\n/clear\n/retry\n") == ["one", "one"]


def test_a_command_is_known_in_any_case_and_with_words_after_it(serving):
    assert pipe(serving, "/help me\n/tmp is full\n/EXIT now\ntwo\n") == ["/tmp is full"]


def test_a_format_is_known_in_any_case(serving):
    assert "ANTHROPIC_BASE_URL" in serving.run("connect", "--format", "Anthropic").ok().stdout


def test_bytes_that_are_no_text_do_not_fail_a_question(serving):
    assert serving.run("chat", "--max-tokens", "2", "--json", b"a\xff").ok().json["tokens"] == 2


def test_each_piped_line_is_a_message(serving):
    assert pipe(serving, "one\n\ntwo") == ["one", "two"]


@pytest.mark.exhaustive
def test_a_conversation_outlives_its_server(serving):
    with chatting(serving) as terminal:
        terminal.type("one\r")
        serving.run("down").ok()
        assert "The conversation is kept" in terminal.type("two\r")
        write_cpu_stack(serving)
        serving.run("up").ok()
        terminal.type("/retry\r")
        assert terminal.leave() == ["one", "two"]
