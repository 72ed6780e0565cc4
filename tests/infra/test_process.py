"""Running the Pulumi CLI, for which a script stands in."""

import json
import os
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
from pulumi.automation import CommandError

from llamalift.bench.run.stack import AutomationCommand
from llamalift.files import is_locked
from llamalift.infra.driver import process
from llamalift.infra.driver.events import Busy, EventReader, PulumiFailed
from llamalift.infra.driver.workspace import Workspace
from llamalift.project.project import Project
from llamalift.values.intent import Intent
from tests.support.waiting import until

DEAF = """\
trap '' INT
sleep 600 &
touch listening
wait
"""
RUN_UP = """
import signal
from pathlib import Path
from llamalift.infra.driver.process import PulumiRunner

# A suite that runs in the background has it ignored, which Pulumi undoes and a shell cannot.
signal.signal(signal.SIGINT, signal.SIG_DFL)
PulumiRunner(Path("pulumi").absolute(), Path.cwd(), {}).stream(["up"], {}, print)
"""


def write_pulumi(folder, body):
    (folder / "pulumi").write_text(f'#!/bin/sh\n[ "$1" = version ] && exit\n{body}')
    (folder / "pulumi").chmod(0o755)
    return folder / "pulumi"


@pytest.fixture
def workspace(tmp_path, monkeypatch):
    def make(body):
        write_pulumi(tmp_path, body)
        (tmp_path / "Pulumi.yaml").write_text("name: it\n")
        monkeypatch.setenv("PATH", f"{tmp_path}:{os.defpath}")
        return Workspace(Project(tmp_path))

    return make


def diagnostic(severity, message):
    return json.dumps({"diagnosticEvent": {"severity": severity, "message": message}})


def test_an_intent_reaches_pulumis_process_alone(workspace, tmp_path, monkeypatch):
    monkeypatch.setenv("LLAMALIFT_AGREED_PRICE", "9")
    intent = Intent(replace=True, rotate=("server", "ann"))
    workspace("env > seen").up("dev", intent, print, refresh=False)
    seen = dict(line.partition("=")[::2] for line in (tmp_path / "seen").read_text().splitlines())
    assert Intent.from_variables(seen) == intent
    assert "LLAMALIFT_REPLACE" not in os.environ


def test_one_flag_may_name_several_keys_to_rotate():
    assert Intent(rotate=["a,b c", "d"]).rotate == ("a", "b", "c", "d")


def test_a_price_that_is_no_number_allows_no_launch():
    assert Intent.from_variables({"LLAMALIFT_AGREED_PRICE": "cheap"}).agreed_price == 0


def test_a_stack_that_does_not_exist_has_an_empty_state(workspace):
    assert workspace("echo \"error: no stack named 'dev'\" >&2; exit 1").deployment("dev") == {}


@pytest.mark.parametrize(
    ("said", "kind"), [("the stack is currently locked", Busy), ("out of luck", PulumiFailed)]
)
def test_a_failed_run_is_raised_by_its_class(workspace, said, kind):
    failing = workspace(f"echo '{diagnostic('error', said)}'; exit 1")
    with pytest.raises(PulumiFailed) as failure:
        failing.up("dev", Intent(), print, refresh=False)
    assert (type(failure.value), str(failure.value)) == (kind, said)


def test_an_interrupt_is_told_when_pulumi_only_says_that_it_was_cancelled(workspace):
    said = diagnostic("error", "update canceled")
    interrupted = workspace(f"trap '' INT; echo '{said}'; echo '{diagnostic('info', 'a')}'; exit 1")
    with pytest.raises(PulumiFailed, match=r"^Interrupted\.$"):
        interrupted.up(
            "dev", Intent(), lambda *_, **__: signal.raise_signal(signal.SIGINT), refresh=False
        )


def test_a_run_that_fails_without_a_word_has_an_error_with_words(workspace):
    with pytest.raises(PulumiFailed, match="exited with 3, and gave no reason"):
        workspace("exit 3").up("dev", Intent(), print, refresh=False)


def test_messages_are_passed_on_without_pulumis_noise():
    messages = []
    events = EventReader(lambda text, ephemeral: messages.append(text))
    events.take_line(diagnostic("warning", "using it from $PATH at /bin"))
    events.take_line(diagnostic("debug", "registering"))
    events.take_line(diagnostic("info", "<{%reset%}>models: ready\n"))
    events.take_line(diagnostic("error", "update failed"))
    assert (messages, events.describe_errors()) == (["models: ready"], "")


def test_an_up_that_ignores_its_interrupt_is_killed_with_its_plugin(tmp_path, monkeypatch):
    monkeypatch.setattr(process, "TIME_TO_END", 0)
    runner = process.PulumiRunner(write_pulumi(tmp_path, DEAF), tmp_path, {}, tmp_path / "pid")
    with ThreadPoolExecutor() as pool:
        up = pool.submit(AutomationCommand(runner, None).run, ["up"], str(tmp_path), {})
        until((tmp_path / "listening").exists, "it runs")
        until(lambda: runner.interrupt_up() or up.done(), "it has ended")
    assert isinstance(up.exception(), CommandError)
    until(lambda: not is_locked(tmp_path / "pid"), "its child has ended too")


def test_pulumi_is_interrupted_when_llamalift_is_killed(tmp_path):
    waiting = "for _ in $(seq 600); do sleep 0.1; done"
    write_pulumi(tmp_path, f"trap 'touch saved; exit' INT; echo started; {waiting}")
    argv = [sys.executable, "-u", "-c", RUN_UP]
    with subprocess.Popen(argv, cwd=tmp_path, stdout=subprocess.PIPE) as llamalift:
        llamalift.stdout.readline()
        llamalift.kill()
    until((tmp_path / "saved").exists, "it has saved its state")
