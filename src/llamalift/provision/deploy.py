"""Setting a stack's server up on its machine, and asking how it is."""

import json
import time
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from llamalift.debug import suppress
from llamalift.errors import Cancelled, LlamaliftError
from llamalift.files import read_json, write_whole
from llamalift.onhost.guard.install import REVIVAL_SECONDS
from llamalift.onhost.runtime.wire import HostError
from llamalift.plan.plan import Plan
from llamalift.project import records
from llamalift.project.lockfile import is_strict, read_lock, update_lock
from llamalift.project.project import Project
from llamalift.provision.prove import NotReady, prove
from llamalift.remote.agent import Agent
from llamalift.remote.host import Unreachable
from llamalift.targets.access import agent_on
from llamalift.targets.rented import guard
from llamalift.values.lock import Observed
from llamalift.values.machine import Machine
from llamalift.values.progress import ProgressLine, Report, duration
from llamalift.values.proof import Proof
from llamalift.values.timeline import Span

if TYPE_CHECKING:
    from llamalift.provision.context import Team


class NoAnswer(NotReady):
    """The host could not be asked."""


def reconnect_seconds(plan: Plan) -> float:
    """How long a set-up goes on reconnecting."""
    return 4 * plan.timeouts.connect


def set_up(
    agent: Agent,
    plan: Plan,
    api_key: str,
    lock_file: Path,
    watcher: ProgressLine,
    only: Sequence[str] = (),
    gpu: str | None = None,
    team: "Team | None" = None,
) -> tuple[Proof | None, list[Span]]:
    """Run the steps, or `only` some, through an installed agent. `gpu` is what was rented."""
    # An `up` with nothing to do needs none of these.
    from llamalift.provision.context import StepContext
    from llamalift.provision.fallback import run_routes
    from llamalift.provision.scheduler import StepFailed, run_steps
    from llamalift.provision.steps import STEPS
    from llamalift.provision.steps.server import abandon

    locked = read_lock(lock_file).observed
    setup = StepContext(plan, agent, api_key, _hub_token(plan), locked, is_strict(), team)
    if "server" in agent.holds and not only:
        _shut_out(agent, plan, team)
    steps = [step for step in STEPS if step.name in only or not only]
    try:
        if only:
            timeline = run_steps(setup, steps, watcher, asked=True)
        else:
            timeline = run_routes(setup, steps, watcher)
    except (StepFailed, Cancelled, KeyboardInterrupt) as failure:
        agent.cancel.clear()
        with suppress(LlamaliftError):
            # The download did not wait to hear that this host will not do.
            if isinstance(failure, StepFailed) and failure.step == "facts":
                agent.send("end_job", {"name": "models"})
            if setup.unsettled and (outcome := abandon(setup, watcher.report("server"))):
                failure.args = (f"{failure}\n{outcome}",)
        raise
    if not only:
        update_lock(lock_file, observed=Observed(gpu=gpu, **setup.observed))
    return setup.proof, timeline


def fetch_models(agent: Agent, plan: Plan, report: Report) -> str:
    """That step alone, ahead of the others."""
    from llamalift.provision.context import StepContext
    from llamalift.provision.steps.models import models

    return models(StepContext(plan, agent, "", _hub_token(plan), Observed()), report)


def _hub_token(plan: Plan) -> str | None:
    from llamalift.models.sources import hub

    gated = any(part.needs_token for model in plan.models for part in model.parts)
    return hub.token() if gated else None


def _shut_out(agent: Agent, plan: Plan, team: "Team | None") -> None:
    """Whoever has lost their access loses it now, even if the rest of the set-up fails."""
    if not (gateway := plan.server.gateway):
        agent.call("close_gateway")
    elif team:
        try:
            agent.call("amend_gateway", members=team.members, allow=gateway.allow or ())
        except HostError:
            agent.call("close_gateway")  # its own step opens it anew


def recheck(
    project: Project,
    machine: Machine,
    plan: Plan,
    proof: Proof,
    api_key: str,
    private_key: str,
    members: dict[str, str] | None = None,
    *,
    exactly: bool = False,
) -> Proof:
    """The proof as it stands now. Raises NotReady, whatever is in the way.

    With `members`, a gateway must let in just those, as a set-up that failed may have changed them.
    `exactly` asks whether a set-up has nothing to do. Then the guard and the timer for kept folders
    must be at work too, and it is left to the set-up to find out whether a slow server hangs.
    """
    try:
        with agent_on(project, machine, private_key) as agent:
            if not agent.install(create=False):
                raise NotReady("our folder on the host is gone")
            gateway = plan.server.gateway
            if members and gateway:
                access = {"members": members, "allow": gateway.allow or ()}
                if not agent.call("gateway_has", **access):
                    raise NotReady("the gateway has other members or settings than the stack")
            if exactly:
                _require_services(agent, machine, plan)
            return _proven_once(project, machine, agent, plan, api_key, proof, patient=not exactly)
    except NotReady:
        raise
    except Unreachable as error:
        raise NoAnswer(str(error)) from None
    except LlamaliftError as error:
        raise NotReady(str(error)) from None


def revive_guard(
    project: Project, machine: Machine, agent: Agent, private_key: str, watcher: ProgressLine
) -> None:
    """Arm the machine's guard anew if it has stopped, failed or hangs."""
    if not (fault := _guard_fault(agent, machine)):
        return
    guard.arm(project, machine, private_key)
    outcome = f"the guard {fault}, and was started again"
    end = guard.deadline(machine, records.history_of(project, machine))
    if end and end < time.time() + REVIVAL_SECONDS:
        outcome += (
            f"\nwarning: guard.max_hours is up within {duration(REVIVAL_SECONDS)}. To keep the "
            f"machine, run `llamalift extend 1h -s {machine.stack}`"
        )
    watcher.finished("machine", outcome)


def _guard_fault(agent: Agent, machine: Machine) -> str | None:
    return agent.call("guard_fault") if machine.limits and machine.armed else None


def _require_services(agent: Agent, machine: Machine, plan: Plan) -> None:
    if fault := _guard_fault(agent, machine):
        raise NotReady(f"the guard {fault}")
    if plan.keep and plan.keep.bucket and (fault := agent.call("keep_fault")):
        raise NotReady(f"the timer that copies the kept folders {fault}")


def _proven_once(
    project: Project,
    machine: Machine,
    agent: Agent,
    plan: Plan,
    key: str,
    proof: Proof,
    *,
    patient: bool,
) -> Proof:
    """A restarted server is proven anew only once, since that is work and loads every model."""
    path = project.state / "proofs" / f"{machine.label}.json"
    saved, of = read_json(path), [machine.id, proof.pid, proof.stamp]
    earlier = Proof(**saved["proof"]) if saved.get("of") == of else proof
    if (now := prove(agent, plan, key, earlier, patient=patient)) is not earlier:
        write_whole(path, json.dumps({"format": 1, "of": of, "proof": now.plain()}))
    return now
