"""What `doctor` looks at when it is not given a log: a stack's machine, or any host."""

import logging
import secrets
from contextlib import AbstractContextManager, closing
from dataclasses import replace

from pydantic import ValidationError

from llamalift.errors import BadInput, LlamaliftError
from llamalift.plan.plan import Plan
from llamalift.planner.planning import plan_stack
from llamalift.project.project import Project
from llamalift.proof.diagnose import Diagnosis, Verdict
from llamalift.provision.doctor import (
    Examination,
    examine_host,
    examine_stack,
    failure_before_restart,
)
from llamalift.remote.agent import Agent
from llamalift.remote.host import Host, LocalHost
from llamalift.remote.host_keys import HostKeys
from llamalift.remote.ssh import SshHost
from llamalift.remote.ssh_config import find_route
from llamalift.spec.sections.machine import MachineSpec
from llamalift.spec.stack import Timeouts
from llamalift.targets.access import agent_on
from llamalift.values.machine import Address
from llamalift.workflows.stack import Health, StackState

_log = logging.getLogger(__name__)


def examine_project_stack(project: Project, stack: str) -> Examination:
    state, again = StackState.load(project, stack), f"Run `llamalift up -s {stack}`."
    if state.machine is None:
        project.stack_file(stack)
        return Examination(Diagnosis("unknown", state.unreadable or "The stack is not up.", again))
    health = state.health()
    if health.state == "gone":
        return Examination(Diagnosis("failed", f"The machine has ended: {health.reason}.", again))
    plan = _plan_on_host(state, health)
    try:
        with _agent_of(state) as agent:
            agent.install()
            found = examine_stack(agent, plan)
    except LlamaliftError as error:
        return Examination(Diagnosis("unknown", f"The host cannot be examined. {error}", again))
    # A log stays as it was when its server has ended without a word.
    if not health.proof and not _explains(found):
        verdict: Verdict = "unknown" if health.state == "starting" else "failed"
        cause = f"The stack is {health.state}: {health.reason}".rstrip(".") + "."
        diagnosis = replace(found.diagnosis, verdict=verdict, cause=cause, remedy=again)
        return replace(found, diagnosis=diagnosis)
    return found


def explain_health(state: StackState, health: Health) -> Diagnosis | None:
    """Return what `doctor` knows of a server beyond its health, for `status`.

    That is why it is not ready; or, of one that is ready after a restart, what it had failed of.
    """
    has_restarted = health.proof and health.proof.pid != state.served()[1].pid
    if not (health.is_servers_fault or has_restarted):
        return None
    try:
        with _agent_of(state) as agent:
            if not agent.install(create=False):
                return None
            # To list its devices the engine takes GPU memory, which a live server may need.
            if health.state != "broken":
                return failure_before_restart(agent.call("previous_log"))
            found = examine_stack(agent, _plan_on_host(state, health))
    except LlamaliftError as error:
        _log.debug("The host of %s could not be examined: %s", state.stack, error)
        return None
    return found.diagnosis if _explains(found) else None


def _plan_on_host(state: StackState, health: Health) -> Plan:
    """After a failed `up`, the host holds what the stack file says and not what the state does."""
    if health.proof:
        return state.served()[0]
    try:
        return plan_stack(state.project, state.stack, commit=False).on(state.require_machine())
    except LlamaliftError:
        # What broke the server, such as a damaged model, may keep the stack from being planned.
        if state.server is None:
            raise
        return state.served()[0]


def _explains(found: Examination) -> bool:
    """Return whether an examination says why a server is not ready."""
    return not (found.is_faultless or found.diagnosis.verdict in ("full", "unknown"))


def _agent_of(state: StackState) -> AbstractContextManager[Agent]:
    return agent_on(state.project, state.require_machine(), state.keys.get("ssh_key"))


def examine_any_host(name: str, program: str | None) -> Examination:
    """Needs no project, and leaves nothing on the host."""
    with closing(_host(name)) as host:
        agent = Agent(host, f"doctor-{secrets.token_hex(4)}")
        agent.install()
        try:
            return examine_host(agent, program)
        finally:
            agent.call("remove_folder")


def _host(name: str) -> Host:
    if name in ("local", "localhost"):
        return LocalHost()
    try:
        wanted = MachineSpec(cloud="ssh", host=name)
    except ValidationError:
        raise BadInput(
            f"--host {name} is not a host. Write user@host:port, a name from ~/.ssh/config, "
            "or local."
        ) from None
    address = Address(host=wanted.host or name, port=wanted.port, user=wanted.user)
    return SshHost(find_route(address), HostKeys.of_user(), Timeouts().connect)
