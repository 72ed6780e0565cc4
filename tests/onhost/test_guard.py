"""When the guard finds its deadline past at a boot."""

import time

import pytest

from llamalift.files import read_json
from llamalift.onhost.guard.service import Guard
from llamalift.onhost.system.paths import GuardPaths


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
