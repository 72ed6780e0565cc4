"""Finding all that bills, and stopping what is ours and overdue.

A machine is ours only if a launch record names it. One that no record names may be a colleague's,
whatever its tags say, and is only listed.
"""

import time
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, Literal

from llamalift.clouds import NAMES, open_cloud
from llamalift.clouds.protocol import STACK_TAG, Listed
from llamalift.errors import LlamaliftError
from llamalift.files import is_locked
from llamalift.project import records
from llamalift.project.project import Project
from llamalift.targets.rented.guard import deadline, host_report
from llamalift.targets.rented.lost_launch import is_tagged_as
from llamalift.targets.rented.release import release, status_of
from llamalift.values.machine import Machine
from llamalift.values.progress import Report

KeyOf = Callable[[Project, Machine], str | None]
StateOf = Callable[[Project, str], list[Machine]]
Verdict = Literal["running", "overdue", "stopped", "not ours"]


@dataclass
class Finding:
    cloud: str
    id: str | None
    kind: str | None
    price: float | None
    launched_at: float | None
    verdict: Verdict
    why: str
    stack: str | None = None
    project: str | None = None

    @classmethod
    def of(cls, project: Project, machine: Machine, verdict: Verdict, why: str) -> "Finding":
        assert machine.offer is not None
        kind, price = f"{machine.offer.gpus} x {machine.offer.gpu_name}", machine.offer.price
        whose = (machine.stack, str(project.last_root))
        return cls(
            machine.cloud, machine.id, kind, price, machine.launched_at, verdict, why, *whose
        )

    def plain(self) -> dict[str, Any]:
        age = time.time() - self.launched_at if self.launched_at else None
        spend = round(age * self.price / 3600, 2) if age and self.price else None
        return {**vars(self), "age_seconds": age and round(age), "spend_usd": spend}


@dataclass
class Reaping:
    projects: list[Project]
    key_of: KeyOf
    """The SSH key that opens a machine."""
    report: Report
    dry_run: bool = False
    findings: list[Finding] = field(default_factory=list)
    other_costs: list[str] = field(default_factory=list)
    problems: list[str] = field(default_factory=list)
    blind: bool = False
    """A problem kept it from guarding a machine of ours. Others only leave its list short."""
    state_of: StateOf = lambda project, stack: []
    """A stack's machines in Pulumi's state, which stand in for records that cannot be read."""
    ended: list[tuple[Project, Machine]] = field(default_factory=list)
    """Those that it stopped, or found to have ended."""
    warnings: list[str] = field(default_factory=list)

    def run(self) -> None:
        rented = [(p, machine) for p in self.projects for machine in self._rented(p)]
        used = {machine.cloud for _, machine in rented}
        clouds = [name for name in NAMES if name in used or open_cloud(name).has_key()]
        if not clouds:
            keys = "; ".join(open_cloud(name).key_name for name in NAMES)
            self.problems.append(f"No cloud has credentials, so none was asked. Set: {keys}.")
            self.blind = True
        for name in clouds:
            ours = [(project, machine) for project, machine in rented if machine.cloud == name]
            self._reap_cloud(name, ours)

    def _rented(self, project: Project) -> list[Machine]:
        try:
            machines = [*records.load(project, strict=True), *self._stand_ins(project)]
            return [machine for machine in machines if machine.offer]
        except (LlamaliftError, OSError) as error:
            # Our own copies may lack a colleague's extension.
            self.problems.append(str(error))
            self.blind |= any(machine.offer for machine in records.load(project))
            return []

    def _stand_ins(self, project: Project) -> list[Machine]:
        found = []
        for record in records.damaged(project):
            known = self.state_of(project, record.stack) if record.stack else []
            machines = [each for each in known if record.is_of(each.stack, each.name)]
            if not machines:
                remedy = f"Run `llamalift down` in {project.last_root}, which looks for it."
                self.problems.append(f"{record} {remedy}")
                self.blind = True
            found += machines
        return found

    def _reap_cloud(self, name: str, ours: list[tuple[Project, Machine]]) -> None:
        listed: dict[str, Listed] = {}
        try:
            listed = {each.id: each for each in open_cloud(name).billing()}
            self.other_costs += [f"{name}: {each}" for each in open_cloud(name).other_costs()]
        except LlamaliftError as error:
            self.problems.append(f"Cannot ask {name} what is billing. {error}")
            # Only the list could have named the machine of a launch with no answer.
            self.blind |= any(machine.unanswered for _, machine in ours)
        for project, machine in ours:
            if machine.unanswered:
                tagged = (each.id for each in listed.values() if is_tagged_as(each, machine))
                machine = machine.model_copy(update={"id": next(tagged, None)})
            try:
                self._reap_machine(project, machine, listed.pop(str(machine.id), None))
            except (LlamaliftError, OSError) as error:
                self.problems.append(f"{machine}, of the stack {machine.stack}: {error}")
                self.blind = True
        for each in listed.values():
            label = each.tags.get(STACK_TAG)
            why = f"tagged {label}, but no record here names it" if label else "no record names it"
            self.findings.append(
                Finding(name, each.id, each.kind, each.price, each.launched_at, "not ours", why)
            )

    def _reap_machine(self, project: Project, machine: Machine, listed: Listed | None) -> None:
        starting = is_locked(records.turn_file(project, machine.stack, machine.name))
        if not machine.launched_at:
            return
        status = listed.status if listed else status_of(machine)
        if status.state == "gone":
            if not (self.dry_run or starting):
                if warning := release(project, machine, self.report):
                    self.warnings.append(warning)
                self.ended.append((project, machine))
            return
        paused = status.state == "paused"
        found = Finding.of(project, machine, "running", "it has no guard")
        if paused:
            found.price, found.why = None, "switched off; its disk still bills"
        self.findings.append(found)
        if machine.limits and not paused:
            found.why = "within its limits"
            if why := self._overdue(project, machine, starting):
                found.verdict, found.why = "overdue", why
                if not self.dry_run:
                    key, reason = self.key_of(project, machine), f"`reap` stopped it: {why}"
                    if kept := release(project, machine, self.report, reason, key, regardless=True):
                        found.why += f". {kept}"
                    found.verdict = "stopped"
                    self.ended.append((project, machine))

    def _overdue(self, project: Project, machine: Machine, starting: bool) -> str | None:
        limits, now = machine.limits, time.time()
        assert limits is not None
        said = self._hear(project, machine) if machine.host_key else {}
        end = deadline(machine, records.history_of(project, machine, strict=True))
        # Either may have missed an extension, so the later deadline holds.
        if end and now >= end and (said.get("deadline_left") or 0) <= 0:
            return "it reached max_hours"
        if not machine.host_key:
            unused = now - machine.launched_at - machine.boot_timeout
            idle = limits.idle_minutes and unused > limits.idle_minutes * 60
            return "it was never set up" if idle and not starting else None
        if said.get("problem") and limits.idle_minutes and limits.enforce == "reap":
            raise LlamaliftError(f"cannot tell whether it is idle. {said['problem']}")
        due = said.get("left") is not None and said["left"] <= 0 and "max_hours" not in said["why"]
        return str(said["why"]) if due else None

    def _hear(self, project: Project, machine: Machine) -> dict[str, Any]:
        try:
            said = host_report(project, machine, self.key_of(project, machine))
        except LlamaliftError as error:
            return {"problem": str(error)}
        return said or {"problem": "The guard is not running on the host."}
