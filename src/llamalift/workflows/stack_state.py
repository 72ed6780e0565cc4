"""What `Stack` replaces."""  # TRANSITION

from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, Literal

from llamalift.debug import suppress
from llamalift.errors import LlamaliftError
from llamalift.infra.driver.backend import describe_damage, shared_backend
from llamalift.infra.driver.workspace import Export, Outcome, Workspace
from llamalift.infra.properties import KEYS, MACHINE, SERVER, is_foreign, plain
from llamalift.infra.provider.base import Properties
from llamalift.infra.provider.server import recheck, served_by
from llamalift.plan.plan import Plan
from llamalift.project import records
from llamalift.project.project import DEFAULT_NAME, Project
from llamalift.provision.prove import NotReady
from llamalift.provision.recheck import NoAnswer
from llamalift.targets.rented.guard import note_ending
from llamalift.targets.rented.release import status_of
from llamalift.values.machine import Machine
from llamalift.values.proof import Proof

State = Literal["absent", "starting", "ready", "broken", "gone"]


@dataclass(frozen=True)
class Health:
    state: State
    reason: str | None = None
    proof: Proof | None = None
    paused: bool = False
    is_servers_fault: bool = False
    """The host has answered, and its server is not ready or its set-up has failed."""


@dataclass
class StackState:
    """Of a stack with several servers, `machine`, `keys` and `server` describe the first."""

    project: Project
    stack: str
    machines: dict[str, Machine] = field(default_factory=dict)
    """Those in Pulumi's state, by URN."""
    protected: list[str] = field(default_factory=list)
    """The URNs of those that Pulumi refuses to delete."""
    keys: Properties = field(default_factory=dict, repr=False)
    server: dict[str, Any] | None = field(default=None, repr=False)
    busy: bool = False
    exists: bool = False
    pending: bool = False
    """A Pulumi was cut off in the middle of an operation."""
    foreign: bool = False
    """The program holds resources of the user's own."""
    unreadable: str | None = None
    """Why Pulumi could not say."""
    resources: list[dict[str, Any]] = field(default_factory=list, repr=False)
    name: str | None = None
    """The one server that it describes, if it came from `servers`."""

    @classmethod
    def load(
        cls,
        project: Project,
        stack: str,
        workspace: Workspace | None = None,
        export: Export | None = None,
    ) -> "StackState":
        found = cls(project, stack)
        # A copy of a checkout would get a state of its own here, and lose the original's for good.
        if not (workspace or shared_backend() or project.known_id()):
            return found
        try:
            workspace = workspace or Workspace(project)
            deployment = export.result() if export else workspace.deployment(stack)
            found.busy = workspace.is_busy(stack)
        except (LlamaliftError, OSError, ValueError) as error:
            found.unreadable = describe_damage(project, stack) or str(error)
            return found
        try:
            found._take(deployment)
        except (KeyError, TypeError, ValueError):
            return cls(project, stack, unreadable=f"Pulumi's state of {stack} is damaged.")
        return found

    def servers(self) -> list["StackState"]:
        """Return the state of each server that has a machine, the first one first."""
        return [self._of_server(name) for name in self._names(self._known())]

    def ssh_key_of(self, machine: Machine) -> str | None:
        """Return the key that Pulumi's state has for one of the stack's machines."""
        return self._of_server(machine.name).keys.get("ssh_key")

    def _take(self, deployment: dict[str, Any]) -> None:
        self.resources = resources = plain(deployment.get("resources") or [])
        self.exists, self.pending = bool(resources), bool(deployment.get("pending_operations"))
        self.foreign = any(map(is_foreign, resources))
        self.machines = {
            each["urn"]: Machine(**each["outputs"]["machine"])
            for each in resources
            if each["type"] == MACHINE
        }
        protected = (each["urn"] for each in resources if each.get("protect"))
        self.protected = [urn for urn in protected if urn in self.machines]
        if machine := self.machine:
            first = self._of_server(machine.name)
            self.keys, self.server = first.keys, first.server

    def _of_server(self, name: str) -> "StackState":
        own = {each["type"]: each for each in self.resources if _name_of(each) == name}
        keys = own.get(KEYS, {}).get("outputs", {})
        return replace(self, name=name, keys=keys, server=own.get(SERVER))

    def _names(self, machines: list[Machine]) -> list[str]:
        """Order the servers: that of the stack file, and then the others as Pulumi met them."""
        names = sorted({machine.name for machine in machines})
        order = dict.fromkeys([DEFAULT_NAME, *map(_name_of, self.resources), *names])
        return [name for name in order if name in names]

    def _known(self) -> list[Machine]:
        """The records come first: they know of a launch before Pulumi does."""
        recorded = [
            each
            for each in records.load(self.project, self.stack)
            if not each.abandoned and (each.id or each.unanswered)
        ]
        return [*recorded, *self.machines.values()]

    @property
    def machine(self) -> Machine | None:
        """The server's latest machine."""
        known = self._known()
        name = self.name or next(iter(self._names(known)), None)
        own = [machine for machine in known if machine.name == name]
        return max(own, key=lambda machine: machine.launched_at, default=None)

    def lost_records(self) -> list[records.Damaged]:
        """Return the stack's damaged launch records for which Pulumi's state cannot stand in."""
        names = [machine.name for machine in self.machines.values()]
        return [
            record
            for record in records.damaged(self.project, self.stack)
            if not any(record.is_of(self.stack, name) for name in names)
        ]

    def require_machine(self) -> Machine:
        if self.machine is None:
            raise LlamaliftError(
                self._loss()
                or self.unreadable
                or f"The stack {self.stack} is not up. Run `llamalift up -s {self.stack}`."
            )
        if self.machine.offer and not self.keys:
            raise LlamaliftError(self.unreadable or self._unfinished())
        return self.machine

    def served(self) -> tuple[Plan, Proof]:
        """The plan that was last set up, and its proof."""
        if self.server is None:
            self.require_machine()
            raise LlamaliftError(self.unreadable or self._unfinished())
        return served_by(self.server["inputs"])[1], Proof(**self.server["outputs"]["proof"])

    def serves(self, plan: Plan) -> bool:
        """Whether, by the state alone, an `up` has nothing to do."""
        machine, server = self.machine, self.server
        if not (machine and server and server["outputs"].get("ready")) or self.foreign:
            return False
        same = self.served()[0].server_digest() == plan.on(machine).server_digest()
        return same and list(self.machines.values()) == [machine]

    def still_proven(self) -> bool:
        """Whether the very process that was proven still serves."""
        assert self.server is not None
        try:
            proof = recheck(self.project, self.server["outputs"], self.server["inputs"], True)
        except NotReady:
            return False
        return proof == self.served()[1]

    def after(self, outcome: Outcome, workspace: Workspace) -> "StackState":
        """The state that a run left. Its events spare an export, unless they mask too much."""
        servers = [each for each in outcome.resources.values() if each["type"] == SERVER]
        with suppress(KeyError, TypeError, ValueError):
            (server,) = servers
            machines = {"": Machine(**server["inputs"]["machine"])}
            found = replace(self, server=server, machines=machines, unreadable=None)
            found.served()
            return found
        return StackState.load(self.project, self.stack, workspace)

    def health(self) -> Health:
        machine = self.machine
        if machine is None:
            loss = self._loss()
            return Health("broken", loss) if loss else Health("absent", self.unreadable)
        doubt = ""
        if machine.metered:
            try:
                status = status_of(machine)
            except LlamaliftError as error:
                doubt = f" {'Slurm' if machine.job else 'The cloud'} could not be asked: {error}"
            else:
                if machine.job and not status.alive:
                    return Health("gone", status.detail)
                if not status.alive:
                    before = records.history_of(self.project, machine)
                    records.try_to(partial(note_ending, self.project, machine, status, before))
                    reason = records.history_of(self.project, machine).reason
                    return Health("gone", reason or f"{machine.cloud} says it is {status.detail}")
                if status.state == "paused":
                    why = f"the machine is {status.detail}: its disk is kept, and still bills"
                    return Health("broken", why, paused=True)
                if status.state == "booting":
                    return Health("starting", f"the {machine.noun} is {status.detail}")
        unready: State = "starting" if self.busy else "broken"
        if self.server is None or self.server["inputs"]["machine"]["id"] != machine.id:
            reason = self.unreadable or f"the set-up has not finished.{doubt}"
            has_failed = machine.ready and not (self.busy or self.unreadable)
            return Health(unready, reason, is_servers_fault=has_failed)
        try:
            proof = recheck(self.project, self.server["outputs"], self.server["inputs"])
        except NoAnswer as error:
            return Health(unready, f"{error}{doubt}")
        except NotReady as error:
            state: State = "starting" if error.loading else unready
            return Health(state, f"{error}{doubt}", is_servers_fault=not self.busy)
        return Health("ready", proof=proof)

    def _unfinished(self) -> str:
        return f"The set-up has not finished. Run `llamalift up -s {self.stack}`."

    def _loss(self) -> str | None:
        lost = self.lost_records()
        return f"{lost[0]} `llamalift down -s {self.stack}` looks for it." if lost else None


def _name_of(resource: dict[str, Any]) -> str:
    return str(resource["urn"].split("::", 3)[3])
