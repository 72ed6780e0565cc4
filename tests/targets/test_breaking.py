"""`up` and `down` below Pulumi, broken in every way at each call to the cloud and each write."""

import os
import random
import signal
from contextlib import suppress

import pytest

from llamalift.project import records
from llamalift.project.project import Project
from llamalift.values.clouds import CLOUDS
from tests.standins.cloud import Cut
from tests.support.faults import WRITE_FAULTS, faults_at
from tests.support.operator import Operator

SEED = int(os.environ.get("FAULT_SEED", "1"))
SAMPLE_SIZE = 10
"""For each cloud and command. The two clouds of containers share one."""


class Trial:
    def __init__(self, cloud, operator, root):
        self.cloud, self.operator, self.root = cloud, operator, root

    def calls_of(self, command):
        stranger = self._begin(command)
        assert self.operator.run(command, self.root) == 0
        calls = list(self.cloud.calls)
        self._converge(stranger, ["down"])
        return calls

    def run(self, command, number, fault, then):
        stranger, pids = self._begin(command), []

        def kill():
            with suppress(ProcessLookupError):
                os.kill(pids[0], fault[0])

        self.cloud.faults[number] = [Cut(kill, fault[1]) if isinstance(fault, tuple) else fault]
        code = self.operator.run(command, self.root, pids.append)
        assert self.cloud.faults.pop(number) == [], "the fault was never met"
        assert code != 2, "it ended in a traceback"
        ours = self._ours(stranger)
        assert len(ours) <= 1
        assert not ours or records.load(Project(self.root)), "a machine bills unrecorded"
        assert code or len(ours) == (command == "up"), "it claims a success that it did not have"
        self._converge(stranger, then)

    def run_with_a_failing_write(self, command, folder, number, fault):
        """Return the writes that it tried."""
        stranger = self._begin(command)
        code = self.operator.run(command, self.root, writes=[str(folder), number, fault])
        writes, ours = self.operator.writes, self._ours(stranger)
        assert code != 2, "it ended in a traceback"
        assert not ours or records.load(Project(self.root)), "a machine bills unrecorded"
        if command == "down":
            assert (code, ours, self.cloud.leftovers()) == (0, [], []), "it has not stopped"
        else:
            assert len(ours) == 1 or (code and not ours)
        self._converge(stranger, ["up", "down"])
        return writes

    def _begin(self, command):
        self.cloud.reset()
        (self.root / "stacks/dev.lock.json").unlink(missing_ok=True)
        stranger = self.cloud.stranger()
        if command == "down":
            assert self.operator.run("up", self.root) == 0
        self.cloud.calls.clear()
        return stranger

    def _converge(self, stranger, commands):
        for command in commands:
            assert self.operator.run(command, self.root) == 0, f"the next {command} failed"
            recorded = [machine.id for machine in records.load(Project(self.root))]
            assert [each.id for each in self._ours(stranger)] == recorded
            assert len(recorded) == (command == "up")
        assert (self.cloud.billing, self.cloud.leftovers()) == ([stranger], [])
        assert stranger.status.lower() in ("active", "running")

    def _ours(self, stranger):
        return [each for each in self.cloud.billing if each is not stranger]


def cases_at(calls):
    """Yield a call's number, a fault, and the commands that follow it."""
    for number, call in enumerate(calls):
        for fault in faults_at(call):
            yield number, fault, ["up", "down"]
            # After a SIGKILL, `down` must also do with no `up` before it.
            if isinstance(fault, tuple) and fault[0] == signal.SIGKILL:
                yield number, fault, ["down"]


def break_calls(cloud, name, root, command, choose):
    """Try those of the command's cases that `choose` picks."""
    cloud.intervals = {"any": 0, "launch": 0}
    with Operator(name) as operator:
        trial = Trial(cloud, operator, root)
        calls = trial.calls_of(command)
        cases = choose(list(cases_at(calls)))
        for number, fault, then in cases:
            try:
                trial.run(command, number, fault, then)
            except AssertionError as error:
                raise AssertionError(
                    f"FAULT_SEED={SEED}: {fault} at call {number}, {calls[number]}, then {then}: "
                    f"{cloud.calls}"
                ) from error
    print(f"{name} {command}: {len(cases)} cases at {len(calls)} calls")
    assert cloud.LAUNCH in calls or command == "down"


@pytest.mark.parametrize("command", ["up", "down"])
@pytest.mark.parametrize("name", CLOUDS)
def test_after_a_sample_of_faults_the_stack_converges(doorways, clouds, user, name, command):
    def draw(cases):
        size = SAMPLE_SIZE // 2 if CLOUDS[name].rents_containers else SAMPLE_SIZE
        return random.Random(f"{SEED} {name} {command}").sample(cases, size)

    break_calls(clouds(name), name, user.project, command, draw)


@pytest.mark.exhaustive
@pytest.mark.parametrize("command", ["up", "down"])
@pytest.mark.parametrize("name", CLOUDS)
def test_after_every_fault_the_stack_converges(doorways, clouds, user, name, command):
    break_calls(clouds(name), name, user.project, command, list)


@pytest.mark.parametrize("command", ["up", "down"])
def test_whichever_write_fails_down_stops_and_up_loses_no_machine(
    doorways, cloud, user, tmp_path, command
):
    # All clouds have the same writes. This one has no tags, so a lost record costs most there.
    name = "quantacloud"
    with Operator(name) as operator:
        trial = Trial(cloud, operator, user.project)
        trial.calls_of("up")  # the first run alone makes the project's key and folders
        writes = trial.run_with_a_failing_write(command, tmp_path, 0, None)
        for number, write in enumerate(writes):
            for fault in WRITE_FAULTS:
                try:
                    tried = trial.run_with_a_failing_write(command, tmp_path, number, fault)
                    assert len(tried) > number, "the fault was never met"
                except AssertionError as error:
                    raise AssertionError(f"write {number}, {write}, fails {fault}") from error
    print(f"{name} {command}: {len(WRITE_FAULTS) * len(writes)} cases at {len(writes)} writes")
    assert any(write.startswith("os.rename") for write in writes)
