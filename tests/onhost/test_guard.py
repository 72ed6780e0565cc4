"""When the guard finds its deadline past at a boot."""

import time

import pytest

from llamalift.files import read_json
from llamalift.onhost.guard.install import arm_guard
from llamalift.onhost.guard.service import Guard
from llamalift.onhost.runtime.wire import HostError
from llamalift.onhost.system.paths import GuardPaths
from llamalift.onhost.system.supervisor import systemd


@pytest.mark.parametrize(
    ("late", "requests", "anew"), [(86400, None, True), (60, None, False), (86400, {"a": 1}, False)]
)
def test_only_a_machine_that_was_paused_gets_its_hours_anew(tmp_path, late, requests, anew):
    paths = GuardPaths(tmp_path)
    end = time.time() - late
    times = {"deadline": end, "armed_at": end - 3600, "span": 3600, "idle": None}
    guard = Guard({"root": str(tmp_path), "requests": requests, **times}, paths)
    assert (guard.settings["deadline"] > time.time()) == anew
    assert read_json(paths.settings) == (guard.settings if anew else {})


@pytest.mark.parametrize(
    ("must_survive_reboot", "requests", "need"),
    [(True, {"a": 1}, "come back after a reboot"), (False, None, "power the machine off")],
)
def test_without_systemd_a_guard_that_could_leave_the_machine_billing_is_refused(
    tmp_path, monkeypatch, must_survive_reboot, requests, need
):
    monkeypatch.setattr(systemd, "has_systemd", lambda: False)
    orders = {"acts": True, "requests": requests}
    with pytest.raises(HostError, match=need):
        arm_guard(tmp_path, orders, must_survive_reboot=must_survive_reboot)
