"""Going through each cloud's account: finding all that bills, and stopping what is overdue.

A machine is the user's only if a launch record names it. One that no record names may be a
colleague's, whatever its tags say, and is only listed. The exception is a container that has
stopped, and whose tags prove it a project's: that is deleted.
"""

import time
from dataclasses import dataclass, field
from typing import Literal

from llamalift.clouds import open_cloud
from llamalift.clouds.protocol import STACK_TAG, ListedMachine, Status
from llamalift.debug import suppress
from llamalift.errors import BadInput, LlamaliftError
from llamalift.files import is_locked
from llamalift.project import records
from llamalift.project.project import Project
from llamalift.spec.load import names_setting
from llamalift.targets.final_copy import find_keeping
from llamalift.targets.kinds import traits_of
from llamalift.targets.protocol import GuardReport, Target
from llamalift.targets.rented.accounts import describe_remnant
from llamalift.targets.rented.lost_launch import is_tagged_as
from llamalift.targets.rented.lost_record import find_remnant
from llamalift.targets.rented.stop import stop_machine
from llamalift.targets.volumes.records import recorded_volumes
from llamalift.values.clouds import CLOUDS
from llamalift.values.intent import Intent
from llamalift.values.machine import Limits, Machine
from llamalift.values.progress import Report
from llamalift.workflows.reap.volumes import VolumeFinding, list_volumes
from llamalift.workflows.stack import Stack

Verdict = Literal["running", "overdue", "stopped", "not ours"]


@dataclass
class Finding:
    """One machine that bills, and what `reap` makes of it. The fields are keys of --json."""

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
        """Describe a rented machine that a launch record names."""
        assert machine.offer is not None
        return cls(
            cloud=machine.cloud,
            id=machine.id,
            kind=f"{machine.offer.gpus} x {machine.offer.gpu_name}",
            price=machine.offer.price,
            launched_at=machine.launched_at,
            verdict=verdict,
            why=why,
            stack=machine.stack,
            project=str(project.last_root),
        )

    @classmethod
    def of_unrecorded(cls, cloud: str, listed: ListedMachine) -> "Finding":
        """Describe a machine that only the cloud's list names."""
        label = listed.tags.get(STACK_TAG)
        why = f"tagged {label}, but no record here names it" if label else "no record names it"
        price = listed.price
        if listed.status.state == "remnant":
            price, why = None, f"{why}; {describe_remnant(listed.status)}"
        return cls(cloud, listed.id, listed.kind, price, listed.launched_at, "not ours", why)

    def age(self) -> float | None:
        """Return the seconds since the launch, if that is known."""
        return time.time() - self.launched_at if self.launched_at else None

    def spend(self) -> float | None:
        """Return the USD spent so far, if the age and the price are known."""
        age = self.age()
        return round(age * self.price / 3600, 2) if age and self.price else None


@dataclass
class Reaper:
    """One pass over the clouds. `run` fills in what it found and did."""

    projects: list[Project]
    intent: Intent
    report: Report
    dry_run: bool = False
    findings: list[Finding] = field(default_factory=list)
    other_costs: list[str] = field(default_factory=list)
    volumes: list[VolumeFinding] = field(default_factory=list)
    problems: list[str] = field(default_factory=list)
    blind: bool = False
    """A problem kept it from guarding a recorded machine. Others only leave its list short."""
    ended: list[tuple[Project, Machine]] = field(default_factory=list)
    """Those that it stopped, or found to have ended."""
    warnings: list[str] = field(default_factory=list)

    def run(self) -> None:
        """Reap each cloud that has credentials, or a recorded machine."""
        rented = [(each, machine) for each in self.projects for machine in self._list_rented(each)]
        used = {machine.cloud for _, machine in rented}
        used |= {each.cloud for project in self.projects for each in recorded_volumes(project)}
        clouds = [name for name in CLOUDS if name in used or open_cloud(name).has_key()]
        if not clouds:
            keys = "; ".join(row.key_name for row in CLOUDS.values())
            self.problems.append(f"No cloud has credentials, so none was asked. Set: {keys}.")
            self.blind = True
        for name in clouds:
            recorded = [(project, machine) for project, machine in rented if machine.cloud == name]
            self._reap_cloud(name, recorded)

    def _list_rented(self, project: Project) -> list[Machine]:
        try:
            machines = [*records.load(project, strict=True), *self._recover_damaged(project)]
        except (LlamaliftError, OSError) as error:
            # This computer's copies will not do: they may lack a colleague's extension.
            self.problems.append(str(error))
            if any(traits_of(machine).billed for machine in records.load(project)):
                self.blind = True
            return []
        return [machine for machine in machines if traits_of(machine).billed]

    def _recover_damaged(self, project: Project) -> list[Machine]:
        """Return the machines in Pulumi's state whose launch records cannot be read."""
        found = []
        for record in records.damaged(project):
            known = Stack(project, record.stack).state().machines if record.stack else {}
            machines = [each for each in known.values() if record.is_of(each.stack, each.name)]
            if not machines:
                remedy = f"Run `llamalift down` in {project.last_root}, which looks for it."
                self.problems.append(f"{record} {remedy}")
                self.blind = True
            found += machines
        return found

    def _reap_cloud(self, name: str, recorded: list[tuple[Project, Machine]]) -> None:
        listed: dict[str, ListedMachine] = {}
        try:
            listed = {each.id: each for each in open_cloud(name).billing()}
            self.other_costs += [f"{name}: {each}" for each in open_cloud(name).other_costs()]
            self.volumes += list_volumes(name, self.projects)
        except LlamaliftError as error:
            self.problems.append(f"Cannot ask {name} what is billing. {error}")
            # Only the list could have named the machine of a launch with no answer.
            if any(machine.phase == "unanswered" for _, machine in recorded):
                self.blind = True
        for project, machine in recorded:
            if machine.phase == "unanswered":
                tagged = (each.id for each in listed.values() if is_tagged_as(each, machine))
                machine = machine.model_copy(update={"id": next(tagged, None)})
            try:
                self._reap_machine(project, machine, listed.pop(str(machine.id), None))
            except (LlamaliftError, OSError) as error:
                self.problems.append(f"{machine}, of the stack {machine.stack}: {error}")
                self.blind = True
        for each in listed.values():
            try:
                self._reap_unrecorded(name, each)
            except LlamaliftError as error:
                self.problems.append(f"{each.id} on {name}: {error}")

    def _reap_unrecorded(self, cloud: str, listed: ListedMachine) -> None:
        finding = Finding.of_unrecorded(cloud, listed)
        self.findings.append(finding)
        for project in self.projects:
            if machine := find_remnant(project, cloud, listed):
                finding.stack, finding.project = machine.stack, str(project.last_root)
                if self._is_to_delete(finding, listed.status, project, machine):
                    stop_machine(machine, self.report)
                    self._note_deletion(finding, project, machine)
                return

    def _is_to_delete(
        self, finding: Finding, status: Status, project: Project, machine: Machine
    ) -> bool:
        """Describe a remnant in its finding, and return whether to delete it now."""
        finding.price = None
        finding.why = describe_remnant(status)
        finding.verdict = "running"
        if is_locked(records.acquire_lock(project, machine.stack, machine.name)):
            finding.why += "; an `up` is at work on its stack"
        elif machine.protect or _file_protects(project, machine.stack):
            finding.why += "; it is protected"
        elif status.is_remnant_with_disk and find_keeping(project, machine):
            finding.why += "; it holds kept folders, which cannot be copied until it runs"
        else:
            finding.verdict = "overdue"
        return finding.verdict == "overdue" and not self.dry_run

    def _note_deletion(self, finding: Finding, project: Project, machine: Machine) -> None:
        finding.verdict = "stopped"
        finding.why = "it had stopped, and is now deleted with its disk"
        self.ended.append((project, machine))

    def _reap_machine(
        self, project: Project, machine: Machine, listed: ListedMachine | None
    ) -> None:
        is_going_up = is_locked(records.acquire_lock(project, machine.stack, machine.name))
        if machine.phase == "preparing":
            return
        target = Stack(project, machine.stack).target(machine, self.intent)
        status = listed.status if listed else target.status(machine)
        if status.state == "gone":
            if not (self.dry_run or is_going_up):
                if remarks := target.release(machine, self.report).remarks:
                    self.warnings.append(remarks)
                self.ended.append((project, machine))
            return

        if not self.dry_run:
            target.note_power(machine, status)
        # Listed at once, so that it shows also if a later step fails.
        finding = Finding.of(project, machine, "running", "it has no guard")
        self.findings.append(finding)
        if status.state == "remnant":
            if self._is_to_delete(finding, status, project, machine):
                if remarks := target.release(machine, self.report).remarks:
                    self.warnings.append(remarks)
                self._note_deletion(finding, project, machine)
            return
        if status.state == "paused":
            finding.price = None
            finding.why = "switched off; its disk still bills"
            return
        if not machine.limits:
            return
        finding.why = "within its limits"
        why = _why_overdue(project, target, machine, is_going_up=is_going_up)
        if not why:
            return
        finding.verdict = "overdue"
        finding.why = why
        if self.dry_run:
            return

        reason = f"`reap` stopped it: {why}"
        if remarks := target.release(machine, self.report, reason, regardless=True).remarks:
            finding.why += f". {remarks}"
        finding.verdict = "stopped"
        self.ended.append((project, machine))


def _file_protects(project: Project, stack: str) -> bool:
    with suppress(BadInput):
        return names_setting(project.stack_file(stack), "machine.protect")
    return False


def _why_overdue(
    project: Project, target: Target, machine: Machine, *, is_going_up: bool
) -> str | None:
    """Return the limit that a machine has passed, if it has passed one."""
    limits = machine.limits
    assert limits is not None
    now = time.time()
    guard = problem = None
    if machine.host_key:
        guard, problem = _ask_guard(target, machine)

    deadline = machine.deadline(records.history_of(project, machine, strict=True))
    # The host or the record may have missed an extension, so the later deadline holds.
    host_allows_more = guard is not None and (guard.deadline_left or 0) > 0
    if deadline and now >= deadline and not host_allows_more:
        return "it reached max_hours"
    if not machine.host_key:
        is_forgotten = _is_idle_since_boot(machine, limits, now) and not is_going_up
        return "it was never set up" if is_forgotten else None
    if problem and limits.idle_minutes and limits.enforce == "reap":
        raise LlamaliftError(f"cannot tell whether it is idle. {problem}")
    if guard and guard.left is not None and guard.left <= 0 and "max_hours" not in guard.why:
        return guard.why
    return None


def _is_idle_since_boot(machine: Machine, limits: Limits, now: float) -> bool:
    if not limits.idle_minutes:
        return False
    return now - machine.launched_at - machine.boot_timeout > limits.idle_minutes * 60


def _ask_guard(target: Target, machine: Machine) -> tuple[GuardReport | None, str | None]:
    """Return the guard's report if there is one, and the problem with it or its absence."""
    try:
        report = target.guard_report(machine)
    except LlamaliftError as error:
        return None, str(error)
    if report is None:
        return None, "The guard is not running on the host."
    return report, report.problem
