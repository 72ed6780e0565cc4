"""Finding the machine of a launch whose answer we never got."""

import threading
import time
from contextlib import closing
from dataclasses import dataclass, field

from llamalift.clouds.protocol import OWNER_TAG, Listed, NoAnswer, Refused
from llamalift.errors import Cancelled, LlamaliftError
from llamalift.project import records
from llamalift.project.project import Project
from llamalift.remote.host import Unreachable
from llamalift.targets.access import host_keys, pin_name, ssh_host
from llamalift.targets.polling import ticks
from llamalift.targets.rented.accounts import cloud_of, require_same_account
from llamalift.values.machine import Machine
from llamalift.values.progress import Progress, Report, duration

# A stack's folder on the host is its mark. The lock keeps two stacks from claiming one machine.
_CLAIM = """\
import fcntl, os, sys
home = os.path.expanduser("~/.llamalift") if os.geteuid() else "/var/lib/llamalift"
os.makedirs(home, 0o755, exist_ok=True)
fcntl.flock(os.open(home, os.O_RDONLY), fcntl.LOCK_EX)
if {each.name for each in os.scandir(home) if each.is_dir()} - {sys.argv[1]}: sys.exit(3)
os.makedirs(os.path.join(home, sys.argv[1]), 0o700 if os.geteuid() else 0o755, exist_ok=True)
"""
_MARKED = 3


def is_tagged_as(listed: Listed, machine: Machine) -> bool:
    return listed.tags.get(OWNER_TAG) == machine.owner


@dataclass
class Search:
    project: Project
    launch: Machine
    private_key: str | None = field(repr=False)
    report: Report
    cancel: threading.Event | None = None
    _strangers: set[str] = field(default_factory=set)
    _refusing_since: dict[str, float] = field(default_factory=dict)

    def adopt(self) -> Machine | None:
        """Return the machine, or None once it is certain that the launch rented nothing."""
        launch, doubt = self.launch, ""
        settled_at = launch.launched_at + launch.lag
        try:
            require_same_account(launch)
            for waited in ticks(launch.boot_timeout + launch.lag, 5, self.cancel):
                self.report(Progress(f"looking for a launch with no answer, {duration(waited)}"))
                # The `up` that sent it may be alive, and have had its answer by now.
                now = records.find(self.project, launch.stack, launch.name)
                if now and now.id and records.is_same(now, launch):
                    return now
                settled = time.time() >= settled_at or waited >= launch.lag
                candidates, first = self._candidates()
                for listed in first or candidates:
                    if self._is_ours(listed):
                        found = launch.model_copy(update={"id": listed.id, "others": ()})
                        # Otherwise the launch stays unanswered, and is looked for again.
                        records.try_to_save(self.project, found)
                        return found
                doubt = ", ".join(each.id for each in candidates if each.id not in self._strangers)
                if settled and not doubt:
                    return None
                if doubt and not (self.private_key or cloud_of(launch).has_tags):
                    break
        except (NoAnswer, Refused, Cancelled) as error:
            raise LlamaliftError(
                f"{error}\nA launch got no answer, so {launch} may be billing. Run "
                f"`llamalift up -s {launch.stack}` or `llamalift down -s {launch.stack}`: "
                "both look again."
            ) from None
        raise LlamaliftError(
            f"A launch of {launch.offer} got no answer, and the account has since gained {doubt}, "
            "which is billing and which our SSH key does not open. If it is that launch, stop it "
            f"with `llamalift down --machine {doubt.partition(',')[0]}`. If it is someone else's, "
            f"run `llamalift down -s {launch.stack} --forget`."
        )

    def _candidates(self) -> tuple[list[Listed], list[Listed]]:
        """All of them, and those to rule out before any other is claimed."""
        cloud = cloud_of(self.launch)
        listed = [each for each in cloud.billing() if each.status.alive]
        if cloud.has_tags:
            return [each for each in listed if is_tagged_as(each, self.launch)], []
        # The project's other stacks have the same SSH key, and may not have left a mark yet.
        siblings = [m for m in records.load(self.project) if not records.is_same(m, self.launch)]
        known = {*self.launch.others, *(each.id for each in siblings)}
        found = [each for each in listed if each.id not in known | self._strangers]
        # A sibling whose answer is lost too has ruled out what was there before its own launch.
        older = {each for sibling in siblings if sibling.unanswered for each in sibling.others}
        return found, [each for each in found if each.id in older]

    def _is_ours(self, listed: Listed) -> bool:
        cloud = cloud_of(self.launch)
        if cloud.has_tags:
            return True
        # The list may leave the address out.
        status = listed.status if listed.status.address else cloud.status(listed.id)
        if not (status and status.address and self.private_key):
            return False
        return self._claim(
            self.launch.model_copy(update={"id": listed.id, "address": status.address})
        )

    def _claim(self, machine: Machine) -> bool:
        from llamalift.remote.ssh import LoginRefused

        assert machine.id is not None
        try:
            with closing(ssh_host(self.project, machine, self.private_key)) as host:
                code = host.run(
                    [host.python, "-I", "-c", _CLAIM, machine.label], [], lambda _: None
                )
        except LoginRefused:
            # Our own machine refuses too, until cloud-init has installed the key.
            since = self._refusing_since.setdefault(machine.id, time.monotonic())
            code = _MARKED if time.monotonic() - since >= machine.lag else 1
        except Unreachable:
            code = 1
        if code:
            host_keys(self.project).pin(pin_name(machine), None)
        if code == _MARKED:
            self._strangers.add(machine.id)
        return code == 0
