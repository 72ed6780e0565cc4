"""Setting a stack's server up on its machine, and asking how it is."""

from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

from llamalift.errors import LlamaliftError
from llamalift.onhost.wire import HostError
from llamalift.plan.plan import Plan
from llamalift.project.access import agent_on
from llamalift.project.lockfile import is_strict, read_lock, update_lock
from llamalift.project.project import Project
from llamalift.provision.agent import Agent
from llamalift.provision.board import Board
from llamalift.provision.check import NotReady, prove
from llamalift.values.lock import Observed
from llamalift.values.machine import Machine
from llamalift.values.proof import Proof
from llamalift.values.timeline import Span

if TYPE_CHECKING:
    from llamalift.provision.setup import Team


def patience(plan: Plan) -> float:
    """How long a set-up goes on reconnecting."""
    return 4 * plan.timeouts.connect


def set_up(
    agent: Agent,
    plan: Plan,
    api_key: str,
    lock_file: Path,
    watcher: Board,
    only: Sequence[str] = (),
    gpu: str | None = None,
    team: "Team | None" = None,
) -> tuple[Proof | None, list[Span]]:
    """Run the steps, or `only` some, through an installed agent. `gpu` is what was rented."""
    # An `up` with nothing to do needs none of these.
    from llamalift.models import hub
    from llamalift.provision.scheduler import StepFailed, run_steps
    from llamalift.provision.setup import Setup
    from llamalift.provision.steps import STEPS

    gated = any(part.needs_token for model in plan.models for part in model.parts)
    token = hub.token() if gated else None
    setup = Setup(plan, agent, api_key, token, read_lock(lock_file).observed, is_strict(), team)
    if team:
        # A member who has left is shut out even if the rest of this fails.
        with suppress(HostError):  # the gateway's own step will say what is wrong
            agent.call("amend_gateway", members=team.members)
    steps = [step for step in STEPS if step.name in only or not only]
    try:
        timeline = run_steps(setup, steps, watcher, asked=bool(only))
    except StepFailed as failure:
        # The download did not wait to hear that this host will not do.
        if failure.step == "facts":
            agent.cancel.clear()
            with suppress(LlamaliftError):
                agent.send("end_job", {"name": "models"})
        raise
    if not only:
        update_lock(lock_file, observed=Observed(gpu=gpu, **setup.observed))
    return setup.proof, timeline


def recheck(
    project: Project, machine: Machine, plan: Plan, proof: Proof, api_key: str, private_key: str
) -> Proof:
    """The proof as it stands now. Raises NotReady, whatever is in the way."""
    try:
        with agent_on(project, machine, private_key) as agent:
            if not agent.install(create=False):
                raise NotReady("our folder on the host is gone")
            return prove(agent, plan, api_key, proof)
    except NotReady:
        raise
    except LlamaliftError as error:
        raise NotReady(str(error)) from None
