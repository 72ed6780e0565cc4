"""Jobs under the real agent. The commands and the tunnel are in the stories."""

import os
import signal
from pathlib import Path

import pytest

from llamalift.files import read_json
from llamalift.onhost.system.operations import list_running
from llamalift.onhost.work.jobs import start_job, stop_job
from llamalift.provision import jobs
from llamalift.remote.host import Unreachable
from tests.support.waiting import until

GATE = "until [ -e gate ]; do sleep 0.02; done"


def start(agent, *argv, token=None, then=None, path=()):
    asked = {"argv": argv, "env": {"WORD": "a $b"}, "path": path, "then": then}
    return agent.call(start_job, {"token": token or repr(argv), "ask_guard": bool(then), **asked})


def follow(agent, number):
    seen = {1: b"", 2: b""}

    def write(stream, data):
        seen[stream] += data

    return jobs.Follower(agent, number, write).follow().exit_code, seen[1], seen[2]


def test_arguments_stay_text_and_the_streams_apart(agent):
    script = 'pwd; printf "%s|\\377" "$1$WORD"; echo a >/dev/stderr; echo b >/dev/stderr; exit 3'
    number = start(agent, "sh", "-c", script, "-", "$(id) '")
    assert follow(agent, number) == (
        3,
        f"{Path.home()}\n$(id) 'a $b|".encode() + b"\xff",
        b"a\nb\n",
    )


@pytest.mark.parametrize(
    ("argv", "code", "words"),
    [
        (["ls | wc"], 127, b"sh -c"),
        (["/etc/passwd"], 126, b"chmod"),
        (["sh", "-c", "kill $$"], 143, b""),
    ],
)
def test_the_exit_codes_are_a_shells(agent, argv, code, words):
    found, _, errors = follow(agent, start(agent, *argv))
    assert found == code
    assert words in errors


def test_a_folder_of_path_that_cannot_be_searched_changes_no_exit_code(agent, tmp_path):
    # A link to itself stops root too.
    (tmp_path / "loop").symlink_to("loop")
    (tmp_path / "notes.txt").write_text("true")
    path = [str(tmp_path), str(tmp_path / "loop")]
    code, _, errors = follow(agent, start(agent, "absent", path=path))
    assert (code, errors) == (127, b"absent: No such file or directory.\n")
    assert follow(agent, start(agent, "notes.txt", path=path))[0] == 126


def test_each_byte_comes_once_across_breaks_and_the_job_is_activity(agent):
    number = start(agent, "sh", "-c", f"seq 100000; {GATE}; echo end", token="same")
    assert start(agent, "true", token="same") == number
    assert agent.call(list_running) == ["run-1"]
    seen = []
    follower = jobs.Follower(agent, number, lambda _, data: seen.append(data))
    take = follower._take

    def cut(data):
        take(data[:-1])
        raise Unreachable("The connection broke.")

    follower._take = cut
    for _ in range(3):
        with pytest.raises(Unreachable):
            follower.follow()
    follower._take = take
    (Path.home() / "gate").touch()
    assert follower.follow().exit_code == 0
    assert b"".join(seen).split() == [*(b"%d" % n for n in range(1, 100001)), b"end"]
    assert agent.call(list_running) == []


def test_a_job_ends_with_its_command_and_what_it_left_behind_may_still_print(agent):
    assert follow(agent, start(agent, "sh", "-c", f"({GATE}; echo late; touch lived) &"))[0] == 0
    (Path.home() / "gate").touch()
    assert until((Path.home() / "lived").exists, "it has printed")


def test_the_guard_is_asked_once_no_job_runs_and_never_after_a_stop_by_hand(agent):
    request = Path(agent.root, "stop-request")
    stopped = start(agent, "sleep", "600", then="down")
    other = start(agent, "sh", "-c", GATE)
    assert agent.call(stop_job, number=stopped)["exit_code"] == 143
    last = start(agent, "true", then="down")
    until(lambda: not jobs.list_jobs(agent)[-1].running, "it has ended")
    assert jobs.choose_job(jobs.list_jobs(agent), None).job == other
    assert not request.exists()
    (Path.home() / "gate").touch()
    assert f"job {last} ended" in until(lambda: request.exists() and request.read_text(), "asked")


def test_a_job_whose_watcher_was_killed_has_no_exit_code(agent):
    number = start(agent, "sh", "-c", "echo $PPID >watcher; exec sleep 600")
    path = Path.home() / "watcher"
    watcher = until(lambda: path.exists() and path.read_text(), "it runs")
    job = until(lambda: read_json(Path(agent.root, "jobs/run-1.json")).get("pid"), "it is known")
    for pid in (watcher, job):
        os.kill(int(pid), signal.SIGKILL)
    assert follow(agent, number)[0] is None
