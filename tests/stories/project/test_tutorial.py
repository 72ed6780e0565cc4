"""The tutorial's commands, read from its page, and the output that the page shows for them."""

import os
import pty
import re
import shlex
import subprocess
import sys
import textwrap

import pytest

from llamalift.plan.routes.prebuilt import BUCKET
from llamalift.plan.routes.versions import PINNED_PROGRAM
from tests.standins import opencode
from tests.standins.prebuilt import Bucket
from tests.support import assets
from tests.support.gguf.hollow import write_hollow

PAGE = (assets.ROOT / "docs/tutorial.md").read_text()
CODING_MODEL = "unsloth/Qwen3-Coder-30B-A3B-Instruct-GGUF"
# The lab has no way to a registry. test_installed.py runs the first, and the second has a stand-in.
INSTALLS = ["pipx install git+URL", "npm install -g --prefix ~/.local opencode-ai"]
# What differs between two runs of one command, or between two computers.
VARYING = [
    r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}|\b[0-9a-f]{12,}",  # ids, keys and digests
    r"\(\d+ s\)|[\d.]+ (s|min)\b|about \$[\d.]+",  # times, and what they cost
    r"[\d.]+ tokens a second|\d+ tokens at .*|[\d,]+ MiB of GPU memory",
    r"\w+, (\d+ of )?\d+ cores?",  # the processor
    r"^ +\*? \w+ +[#=]+",  # a bar of the timeline
    r'^"?The capital of France.*',  # an answer that was sampled
]


def blocks():
    """Return the language and the text of each of the page's code blocks."""
    found = re.findall(r"(?ms)^ *```(\w*)\n(.*?)^ *```", PAGE)
    return [(language, textwrap.dedent(text)) for language, text in found]


def commands():
    """Return each command, with the lines that the page shows under it."""
    session = "".join(text for _, text in blocks()).replace("\\\n", "")
    steps = [step.splitlines() for step in re.split(r"(?m)^\$ ", session)[1:]]
    return [(command, [line for line in shown if line != "..."]) for command, *shown in steps]


def stable(text):
    """Return the text without what varies, and however it was wrapped."""
    return " ".join(re.sub("|".join(VARYING), "", text, flags=re.MULTILINE).split())


class Shell:
    """A reader's terminal: variables and the working folder last from one command to the next."""

    def __init__(self, folder, env):
        self.env = {**env, "PWD": str(folder)}
        self.saved = folder / ".variables"

    def type(self, command, answer):
        """Run a command, give `answer` to its question, and return its exit code and output."""
        keyboard, terminal = pty.openpty()
        os.write(keyboard, f"{answer}\n".encode())
        script = f"{command}\ncode=$?; env -0 >{shlex.quote(str(self.saved))}; exit $code"
        done = subprocess.run(
            ["bash", "-c", script],
            cwd=self.env["PWD"],
            env=self.env,
            stdin=terminal,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            timeout=600,
        )
        os.close(keyboard)
        os.close(terminal)
        self.env = dict(each.split("=", 1) for each in self.saved.read_text().split("\0")[:-1])
        # The terminal would have echoed the answer.
        return done.returncode, done.stdout.replace("[y/N]: ", f"[y/N]: {answer}\n")


@pytest.fixture
def shell(lab, user, hub, cloud, tmp_path):
    """The shell of a reader who has both programs installed, but no project and no cloud's key."""
    hub.publish(assets.SMOLLM2, {path.name: path for path in assets.smollm2().iterdir()})
    long_context = {"qwen3.context_length": 262144}
    coder = write_hollow(tmp_path / "coder-Q4_K_M.gguf", "Qwen3-8B", keys=long_context)
    hub.publish(CODING_MODEL, {coder.name: coder})
    hub.buckets[BUCKET] = tmp_path / "bucket"
    Bucket(tmp_path / "bucket").publish(PINNED_PROGRAM)

    programs = {"llamalift": user.program, "opencode": [sys.executable, opencode.__file__]}
    (tmp_path / "bin").mkdir()
    for name, words in programs.items():
        (tmp_path / "bin" / name).write_text(f'#!/bin/sh\nexec {shlex.join(words)} "$@"\n')
        (tmp_path / "bin" / name).chmod(0o755)
    env = {**user.env, "PATH": f"{tmp_path / 'bin'}{os.pathsep}{user.env['PATH']}"}
    del env[cloud.KEY_VARIABLE]
    shell = Shell(user.home, env)
    yield shell
    shell.type("llamalift down --yes", "")


def test_each_code_block_is_one_whose_commands_are_found():
    assert {language for language, _ in blocks()} == {"console"}
    assert set(INSTALLS) < {command for command, _ in commands()}


def test_the_commands_print_what_the_page_shows_and_leave_no_bill(shell, user, cloud):
    personal = f"{user.env['XDG_CONFIG_HOME']}/"
    for command, shown in commands():
        if command in INSTALLS:
            continue
        # The coding model here is only a header, so its offer is declined.
        declines = CODING_MODEL in command
        typed = command.replace("YOUR-KEY", cloud.variables[cloud.KEY_VARIABLE])
        code, output = shell.type(typed, "n" if declines else "y")

        assert code == (1 if declines else 0), f"$ {command}\n{output}"
        assert not declines or "Rent it for" in output, output
        printed = stable(output.replace(personal, "/home/you/.config/"))
        missing = [line for line in shown if stable(line) not in printed]
        assert missing == [], f"$ {command}\n{output}"
    assert (len(cloud.deployments), cloud.billing) == (2, [])
