"""Finding the machine of a launch whose answer never came.

On a cloud with tags, its tag tells. Elsewhere it is a machine that the account has gained since,
that the project's SSH key opens, and that no other stack has claimed.
"""

import threading
import time
from contextlib import closing
from dataclasses import dataclass, field

from llamalift.clouds.protocol import OWNER_TAG, CloudRefusal, ListedMachine, NoCloudAnswer
from llamalift.debug import log_swallowed
from llamalift.errors import Cancelled
from llamalift.onhost.runtime import bootstrap
from llamalift.project import records
from llamalift.remote.host import Unreachable
from llamalift.targets.access import RemoteTarget
from llamalift.targets.errors import LaunchInDoubt, describe_unanswered
from llamalift.targets.polling import poll
from llamalift.targets.rented.accounts import cloud_of, pin_name, require_same_account
from llamalift.values.machine import Machine
from llamalift.values.progress import Progress, Report, duration

_LAUNCH_TURNS: dict[str, threading.Lock] = {}


def launch_turn(cloud: str) -> threading.Lock:
    """Return the lock that this process holds from just before a launch until its id is recorded.

    So no replica takes a sibling's machine for its own lost one, or waits for a cloud's rate
    limit with a record that says that its launch is sent.
    """
    return _LAUNCH_TURNS.setdefault(cloud, threading.Lock())


def is_tagged_as(listed: ListedMachine, machine: Machine) -> bool:
    """Return whether a listed machine bears the tag of the same stack and SSH key."""
    return listed.tags.get(OWNER_TAG) == machine.owner


@dataclass
class LostLaunchSearch:
    """One search, which remembers the machines that it has ruled out."""

    target: RemoteTarget
    launch: Machine
    report: Report
    cancel: threading.Event | None = None
    _strangers: set[str] = field(default_factory=set)
    _refusing_since: dict[str, float] = field(default_factory=dict)

    def find(self) -> Machine | None:
        """Record and return the machine, or None once it is certain that nothing was rented."""
        try:
            require_same_account(self.launch)
            return self._search()
        except (NoCloudAnswer, CloudRefusal, Cancelled) as error:
            raise LaunchInDoubt(f"{error}\n{describe_unanswered(self.launch)}") from None

    def _search(self) -> Machine | None:
        launch = self.launch
        project = self.target.project
        doubtful: list[str] = []
        for waited in poll(launch.boot_timeout + launch.lag, 5, self.cancel):
            self.report(Progress(f"looking for a launch with no answer, {duration(waited)}"))
            # The `up` that sent it may be alive, and have had its answer by now.
            recorded = records.find(project, launch.stack, launch.name)
            if recorded and recorded.id and records.is_same(recorded, launch):
                return recorded
            # Judged before the list is fetched, so that the list is known to be complete.
            is_past_lag = time.time() >= launch.launched_at + launch.lag or waited >= launch.lag
            candidates, first = self._list_candidates()
            for listed in first or candidates:
                if self._is_ours(listed):
                    found = launch.model_copy(update={"id": listed.id, "others": ()})
                    # If this fails, the launch stays unanswered and is looked for again.
                    records.try_to_save(project, found)
                    return found
            doubtful = [each.id for each in candidates if each.id not in self._strangers]
            if is_past_lag and not doubtful:
                return None
            if doubtful and not (cloud_of(launch).info.has_tags or self._has_key()):
                break
        suspect = doubtful[0] if doubtful else ""
        raise LaunchInDoubt(
            f"A launch of {launch.offer} got no answer, and the account has since gained "
            f"{', '.join(doubtful)}, which is billing and which the stack's key does not open.",
            remedy=f"If it is that launch, stop it with `llamalift down --machine {suspect}`. If "
            f"it is someone else's, run `llamalift down -s {launch.stack} --forget`.",
        )

    def _list_candidates(self) -> tuple[list[ListedMachine], list[ListedMachine]]:
        """Return all the candidates, and those to rule out before any other is claimed."""
        launch = self.launch
        cloud = cloud_of(launch)
        # A remnant counts, since it must be deleted.
        listed = [each for each in cloud.billing() if each.status.state != "stopping"]
        if cloud.info.has_tags:
            return [each for each in listed if is_tagged_as(each, launch)], []
        # The project's other stacks have the same SSH key, and may not have left a mark yet.
        with launch_turn(launch.cloud):
            recorded = records.load(self.target.project)
        siblings = [each for each in recorded if not records.is_same(each, launch)]
        known = {*launch.others, *(each.id for each in siblings), *self._strangers}
        found = [each for each in listed if each.id not in known]
        # A sibling whose answer is lost too has ruled out what was there before its own launch.
        unanswered = [each for each in siblings if each.phase == "unanswered"]
        older = {machine_id for sibling in unanswered for machine_id in sibling.others}
        return found, [each for each in found if each.id in older]

    def _has_key(self) -> bool:
        return bool(self.target.private_key(self.launch))

    def _is_ours(self, listed: ListedMachine) -> bool:
        cloud = cloud_of(self.launch)
        if cloud.info.has_tags:
            return True
        # The list may leave the address out.
        status = listed.status if listed.status.address else cloud.status(listed.id)
        if not (status and status.address and self._has_key()):
            return False
        return self._claim(
            self.launch.model_copy(update={"id": listed.id, "address": status.address})
        )

    def _claim(self, machine: Machine) -> bool:
        """Log in and mark the machine as this stack's. Return whether that worked."""
        from llamalift.remote.ssh import LoginRefused  # paramiko is slow to import

        assert machine.id is not None
        is_stranger = False
        try:
            with closing(self.target.ssh_host(machine)) as host:
                argv = [host.python, "-I", "-c", bootstrap.CLAIM_MACHINE, machine.label]
                code = host.run(argv, [], lambda _: None)
            if code == 0:
                return True
            is_stranger = code == bootstrap.CLAIMED_BY_ANOTHER
        except LoginRefused as error:
            log_swallowed(error)
            # The launch's own machine refuses too, until cloud-init has installed the key.
            since = self._refusing_since.setdefault(machine.id, time.monotonic())
            is_stranger = time.monotonic() - since >= machine.lag
        except Unreachable as error:
            log_swallowed(error)
        self.target.host_keys().pin(pin_name(machine), None)
        if is_stranger:
            self._strangers.add(machine.id)
        return False
