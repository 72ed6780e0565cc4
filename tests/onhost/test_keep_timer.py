"""The host's own copies, where there is no systemd. The stories have the unit and the guard."""

import os
import signal
import subprocess
from pathlib import Path

from llamalift.files import is_locked
from llamalift.onhost.system.operations import list_running
from llamalift.onhost.work import keep_timer
from llamalift.plan.work import KeepPlan
from llamalift.storage import kept
from tests.standins.s3 import names
from tests.support.waiting import until


def test_it_copies_at_intervals_without_being_activity_and_once_more_on_request(agent, s3):
    root, results = Path(agent.root), Path.home() / "results"
    keeping = KeepPlan(folders=("results",), name="dev", here="", bucket="s3://team", seconds=0.1)
    results.mkdir()
    agent.call(
        keep_timer.start_timer, settings=kept.sign_host_settings(keeping, 30), unit_user=None
    )
    (results / "one").touch()
    until(lambda: "kept/dev/files/results/one" in names(s3), "it has copied")
    assert agent.call(list_running) == []
    assert (root / "keep/settings.json").stat().st_mode & 0o777 == 0o600

    agent.call(keep_timer.stop_timer)
    until(lambda: not is_locked(root / "keep/pid"), "the timer has ended")
    assert list(root.glob("before-stop/*")) == []

    rarely = keeping.model_copy(update={"seconds": 86400})
    agent.call(keep_timer.start_timer, settings=kept.sign_host_settings(rarely, 30), unit_user=None)
    (results / "two").touch()
    subprocess.run([root / "before-stop/keep"], check=True)
    assert "kept/dev/files/results/two" in names(s3)


def test_arming_again_mends_a_timer_that_is_suspended_or_was_killed(agent, s3):
    keeping = KeepPlan(folders=("results",), name="dev", here="", bucket="s3://team", seconds=86400)
    asked = {"settings": kept.sign_host_settings(keeping, 30), "unit_user": None}
    agent.call(keep_timer.start_timer, **asked)
    for number, fault in {signal.SIGSTOP: "is suspended", signal.SIGKILL: "is not running"}.items():
        until(lambda: agent.call(keep_timer.find_fault) is None, "it runs")
        os.kill(int(Path(agent.root, "keep/pid").read_text()), number)
        until(lambda fault=fault: agent.call(keep_timer.find_fault) == fault, "the fault is seen")
        agent.call(keep_timer.start_timer, **asked)
    until(lambda: agent.call(keep_timer.find_fault) is None, "it runs again")
    agent.call(keep_timer.stop_timer)
