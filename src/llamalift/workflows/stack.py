"""A stack's servers by name, as Pulumi's state and the launch records know them."""

import threading
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from itertools import groupby

from llamalift.debug import hide
from llamalift.errors import BadInput, LlamaliftError
from llamalift.infra.driver.backend import shared_backend
from llamalift.infra.driver.workspace import Export, Workspace
from llamalift.infra.state import Deployment, PulumiState, read_state
from llamalift.plan.plan import Plan
from llamalift.project import records
from llamalift.project.keys import Keys
from llamalift.project.project import DEFAULT_NAME, Project
from llamalift.remote.agent import Agent
from llamalift.remote.host import Unreachable
from llamalift.remote.host_keys import HostKeyRefused
from llamalift.targets.kinds import target_for, traits_of
from llamalift.targets.polling import side_by_side
from llamalift.targets.protocol import Target
from llamalift.values.intent import Intent
from llamalift.values.machine import Machine

_COPYING = "llamalift.onhost.work.file_stream"


class MachineEnded(LlamaliftError):
    """The cloud says that the stack's machine is gone."""


@dataclass(frozen=True)
class Server:
    """One `LlamaServer` of a stack, or one of its replicas, from its machine's launch onwards."""

    stack: "Stack"
    name: str
    machine: Machine
    """Its latest machine."""
    keys: Keys = field(repr=False)
    """Empty until Pulumi has made them."""
    deployment: Deployment | None
    """Its last set-up that succeeded, if any."""

    @property
    def ssh_key(self) -> str | None:
        """The private key with which its machine was rented."""
        return self.keys.get("ssh_key")

    @property
    def api_key(self) -> str | None:
        """The key that it is meant to have. `deployment.api_key` is the one that it has."""
        key = self.keys.get("api_key")
        return hide(key) if key else None

    def target(self, intent: Intent) -> Target:
        """Return the target of its machine. Within `connect_ahead` it is the connected one."""
        if connected := self.stack.connected.get(self.name):
            return connected
        return target_for(self.stack.project, self.machine, intent, ssh_key=self.ssh_key)

    @contextmanager
    def connect_ahead(self, intent: Intent, modules: Sequence[str]) -> Iterator[None]:
        """Do as `Target.connect_ahead` does, for all who use `target` in the block."""
        target = self.stack.connected[self.name] = self.target(intent)
        try:
            with target.connect_ahead(self.machine, modules):
                yield
        finally:
            del self.stack.connected[self.name]

    def require_deployment(self) -> Deployment:
        """Return the last set-up that succeeded, or raise an error that says why there is none."""
        if self.deployment is None:
            raise _unfinished(self.stack)
        return self.deployment


class Stack:
    """One stack of a project. Making one reads nothing.

    Pulumi's state is slow to unseal, so it is read at the first need and then remembered.
    The launch records are read at each call, since they know of a launch before Pulumi does.
    """

    def __init__(self, project: Project, name: str, state: PulumiState | None = None) -> None:
        self.project = project
        self.name = name
        self.replica: int | None = None
        """The replica that stands for the first server, if the user has named one."""
        self.connected: dict[str, Target] = {}
        """The target of each server that has connected ahead, by the server's name."""
        self._state = state
        self._reading = threading.Lock()
        self._machine: Machine | None = None

    def at_replica(self, number: int | None) -> "Stack":
        """Return the stack with that replica as its first server. None leaves it the lowest."""
        stack = Stack(self.project, self.name, self._state)
        stack.replica = number
        return stack

    def replica_flag(self) -> str:
        """Return what a suggested command needs in order to mean this machine, after a space."""
        number = self.require_machine().replica
        return "" if number == 1 else f" --replica {number}"

    def state(self) -> PulumiState:
        """Return Pulumi's state of the stack. Threads that ask together share one reading."""
        with self._reading:
            return self._state or self.reload()

    def reload(
        self, workspace: Workspace | None = None, export: Export | None = None
    ) -> PulumiState:
        """Read Pulumi's state anew, or take it from an export that is under way, and return it."""
        self._state = read_state(self.project, self.name, workspace, export)
        return self._state

    def forget_state(self) -> None:
        """Have the state read anew at the next need, since Pulumi has changed it."""
        self._state = None

    def servers(self) -> dict[str, Server]:
        """Return each server that has a machine, by name.

        The stack file's server comes first, and then the others in the order that Pulumi met them.
        Each replica counts as a server, and they come in the order of their numbers.
        """
        state = self.state()
        machines = [*self._launches(), *state.machines.values()]
        order = [DEFAULT_NAME, *state.names, *sorted(each.server_name for each in machines)]
        machines.sort(key=lambda each: (order.index(each.server_name), each.replica))
        servers = {}
        for name, own in groupby(machines, key=lambda machine: machine.name):
            latest = max(own, key=lambda machine: machine.launched_at)
            keys = state.keys_of(latest)
            servers[name] = Server(self, name, latest, keys, state.deployments.get(name))
        return servers

    def replicas(self) -> dict[int, Server]:
        """Return the replicas of the stack file's server that have a machine, by number."""
        servers = self.servers().values()
        own = (server for server in servers if server.machine.server_name == DEFAULT_NAME)
        return {server.machine.replica: server for server in own}

    def first_server(self) -> Server | None:
        """Return the server that a command means, if any has a machine.

        That is the replica which the user named, or else the lowest not known to have ended.
        """
        servers = self.servers()
        if not servers:
            return None
        return servers[self._choose([each.machine for each in servers.values()]).name]

    def require_server(self) -> Server:
        """Return the first server, or raise an error that says why it cannot be reached."""
        server = self.first_server()
        if server is None:
            not_up = f"The stack {self.name} is not up. Run `llamalift up -s {self.name}`."
            raise LlamaliftError(self.describe_lost_record() or self.state().unreadable or not_up)
        if traits_of(server.machine).uses_project_key and not server.keys:
            raise _unfinished(self)
        return server

    def require_machine(self) -> Machine:
        """Return the first server's machine, without asking Pulumi where a record tells it.

        The answer is remembered, so that work on a machine outlasts its record.
        """
        if self._machine is None:
            self._machine = self._ready_record() or self.require_server().machine
        return self._machine

    def target(self, subject: Machine | Plan, intent: Intent) -> Target:
        """Return the target of a machine or a plan. It asks Pulumi for a key only if it must."""
        return target_for(self.project, subject, intent, ssh_key=self.ssh_key_of)

    @contextmanager
    def open(self, intent: Intent, *, to_copy: bool = False) -> Iterator[Agent]:
        """Yield an installed agent on the first server's machine, for the user's own work.

        With `to_copy`, a copy's calls and its bytes share one connection.
        """
        machine = self.require_machine()
        target = self.target(machine, intent)
        with self.explaining_end(), ExitStack() as held:
            if to_copy:
                held.enter_context(target.connect_ahead(machine, [_COPYING], for_bulk=True))
            agent = held.enter_context(target.open(machine, 4 * machine.connect_timeout))
            agent.install()
            yield agent

    @contextmanager
    def explaining_end(self) -> Iterator[None]:
        """Where the block cannot reach the first server's machine since it has ended, say that."""
        try:
            yield
        except (Unreachable, HostKeyRefused):
            self.require_alive()
            raise

    def require_alive(self) -> None:
        """Raise `MachineEnded` if the first server's machine is known to have ended."""
        machine = self.require_machine()
        target = self.target(machine, Intent())
        if not target.has_ended(machine):
            return
        if target.is_gone(machine):
            raise MachineEnded(f"{machine} has ended, and no longer bills.") from None
        raise MachineEnded(
            f"{machine} has stopped, and its disk may still bill.",
            remedy=f"`llamalift down -s {self.name}` deletes it, and `up` rents another.",
        ) from None

    def list_running(self, machines: Sequence[Machine], intent: Intent) -> list[Machine]:
        """Ask about all these machines at once, and return those not known to have ended."""
        ends = side_by_side(lambda each: self.target(each, intent).has_ended(each), machines)
        return [each for each, end in zip(machines, ends, strict=True) if not end.result()]

    def ssh_key_of(self, machine: Machine) -> str | None:
        """Return the private key that Pulumi's state has for one of the stack's machines."""
        return self.state().keys_of(machine).get("ssh_key")

    def lost_records(self) -> list[records.Damaged]:
        """Return the damaged launch records for which Pulumi's state cannot stand in."""
        names = [machine.name for machine in self.state().machines.values()]
        return [
            record
            for record in records.damaged(self.project, self.name)
            if not any(record.is_of(self.name, name) for name in names)
        ]

    def describe_lost_record(self) -> str | None:
        """Say that a machine may run although nothing names it, if a lost record allows that."""
        if lost := self.lost_records():
            return f"{lost[0]} `llamalift down -s {self.name}` looks for it."
        return None

    def _launches(self) -> list[Machine]:
        """Return the recorded machines that may be running."""
        recorded = records.load(self.project, self.name)
        return [each for each in recorded if each.is_launched and not each.abandoned]

    def _choose(self, machines: Sequence[Machine]) -> Machine:
        """Return the machine that is meant, of some that are in the order of `servers`."""
        own = {
            each.replica: each for each in machines if each.server_name == machines[0].server_name
        }
        if self.replica in own:
            return own[self.replica]
        if self.replica is None and len(own) == 1:
            return machines[0]
        running = [m.replica for m in records.without_ended(self.project, self.name, own.values())]
        if self.replica is None:
            return own[min(running or own)]
        raise BadInput(
            f"The stack {self.name} has no replica {self.replica}.",
            remedy=f"Those that run: {', '.join(map(str, running)) or 'none'}.",
        )

    def _ready_record(self) -> Machine | None:
        # A colleague who shares only Pulumi's state may have replaced the recorded machine.
        recorded = [] if shared_backend() else records.load(self.project, self.name)
        is_one_server = len({each.server_name for each in recorded}) == 1
        if not (is_one_server and all(each.phase == "ready" for each in recorded)):
            return None
        if self.replica not in (None, *(each.replica for each in recorded)):
            return None
        return self._choose(sorted(recorded, key=lambda each: each.replica))


def _unfinished(stack: Stack) -> LlamaliftError:
    if unreadable := stack.state().unreadable:
        return LlamaliftError(unreadable)
    return LlamaliftError(
        "The set-up has not finished.", remedy=f"Run `llamalift up -s {stack.name}`."
    )
