"""A stack's machine, opened for the user's own work."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from typing import TYPE_CHECKING

from llamalift.errors import LlamaliftError
from llamalift.infra.driver.backend import shared_backend
from llamalift.plan.plan import Plan
from llamalift.project import records
from llamalift.project.logins import known_key
from llamalift.project.project import Project
from llamalift.remote.agent import Agent
from llamalift.remote.host import Unreachable
from llamalift.remote.host_keys import HostKeyRefused
from llamalift.targets.access import agent_on
from llamalift.values.machine import Machine
from llamalift.values.proof import Proof

if TYPE_CHECKING:
    from llamalift.workflows.stack import StackState


class Ended(LlamaliftError):
    """The cloud says that the stack's machine is gone."""


class Reach:
    """It asks Pulumi only for what the launch record lacks, since that takes a second."""

    def __init__(self, project: Project, stack: str) -> None:
        self.project, self.stack = project, stack

    @cached_property
    def state(self) -> "StackState":
        from llamalift.workflows.stack import StackState

        return StackState.load(self.project, self.stack)

    @cached_property
    def machine(self) -> Machine:
        recorded = [] if shared_backend() else records.load(self.project, self.stack)
        if len(recorded) == 1 and recorded[0].ready and not recorded[0].abandoned:
            return recorded[0]
        return self.state.require_machine()

    def served(self) -> tuple[Plan, Proof, str]:
        """The plan that was set up, its proof and the server's key."""
        plan, proof = self.state.served()
        assert self.state.server
        return plan, proof, self.state.server["inputs"]["api_key"]

    @contextmanager
    def agent(self) -> Iterator[Agent]:
        machine, key = self.machine, None
        if machine.offer:
            key = known_key(self.project, machine) or self.state.keys.get("ssh_key")
        try:
            with agent_on(self.project, machine, key, 4 * machine.connect_timeout) as agent:
                agent.install()
                yield agent
        except (Unreachable, HostKeyRefused):
            self.require_alive()
            raise

    def require_alive(self) -> None:
        from llamalift.targets.rented.release import has_ended

        if has_ended(self.machine):
            raise Ended(f"{self.machine} has ended, and no longer bills.") from None
