"""What `doctor` looks at when it is not given a log: a stack's machine, or any host."""

import secrets
from contextlib import AbstractContextManager, closing
from dataclasses import replace

from llamalift.debug import log_swallowed
from llamalift.errors import BadInput, LlamaliftError
from llamalift.onhost import remove
from llamalift.onhost.server.logs.evidence import read_previous_start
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
from llamalift.remote.ssh_config import find_hops
from llamalift.spec.sections.machine import MachineSpec
from llamalift.spec.stack import Timeouts
from llamalift.values.intent import Intent
from llamalift.workflows.health import Health, check_health
from llamalift.workflows.stack import Server, Stack


def examine_project_stack(
    project: Project, name: str, intent: Intent, replica: int | None = None
) -> Examination:
    """Examine the machine of a stack's first server, against the plan that it should hold."""
    stack = Stack(project, name).at_replica(replica)
    remedy = f"Run `llamalift up -s {name}`."
    server = stack.first_server()
    if server is None:
        project.stack_file(name)  # raises for a stack that does not exist
        cause = stack.state().unreadable or "The stack is not up."
        return Examination(Diagnosis("unknown", cause, remedy))
    health = check_health(server, intent)
    if health.state == "gone":
        return Examination(Diagnosis("failed", f"The machine has ended: {health.reason}.", remedy))

    server = stack.require_server()
    plan = _plan_on_host(server, health, intent)
    try:
        with _open(server, intent) as agent:
            agent.install()
            found = examine_stack(agent, plan)
    except LlamaliftError as error:
        return Examination(Diagnosis("unknown", f"The host cannot be examined. {error}", remedy))
    if health.proof or _explains_failure(found):
        return found

    # A log stays as it was when its server has ended without a word.
    verdict: Verdict = "unknown" if health.state == "starting" else "failed"
    cause = f"The stack is {health.state}: {health.reason}".rstrip(".") + "."
    diagnosis = replace(found.diagnosis, verdict=verdict, cause=cause, remedy=remedy)
    return replace(found, diagnosis=diagnosis)


def examine_any_host(name: str, program: str | None, intent: Intent) -> Examination:
    """Examine a host that the user names. This needs no project, and leaves nothing there."""
    with closing(_find_host(name, intent)) as host:
        agent = Agent(host, f"doctor-{secrets.token_hex(4)}")
        agent.install()
        try:
            return examine_host(agent, program)
        finally:
            agent.call(remove.remove_folder)


def explain_health(server: Server, health: Health, intent: Intent) -> Diagnosis | None:
    """Return what `doctor` knows of a server beyond its health, for `status`.

    That is why it is not ready; or, of one that is ready after a restart, what it had failed of.
    """
    try:
        with _open(server, intent) as agent:
            if not agent.install(create=False):
                return None
            # To list its devices the engine takes GPU memory, which a live server may need.
            if health.state != "broken":
                return failure_before_restart(agent.call(read_previous_start))
            found = examine_stack(agent, _plan_on_host(server, health, intent))
    except LlamaliftError as error:
        log_swallowed(error)
        return None
    return found.diagnosis if _explains_failure(found) else None


def _plan_on_host(server: Server, health: Health, intent: Intent) -> Plan:
    """Return the plan that the host holds. After a failed `up`, that is the stack file's."""
    if health.proof:
        return server.require_deployment().plan
    stack = server.stack
    try:
        plan = plan_stack(
            stack.project, stack.name, intent=intent, commit=False, replica_on=server.machine
        )
        return plan.on(server.machine)
    except LlamaliftError as error:
        # What broke the server, such as a damaged model, may keep the stack from being planned.
        if server.deployment is None:
            raise
        log_swallowed(error)
        return server.deployment.plan


def _explains_failure(found: Examination) -> bool:
    """Return whether an examination says why a server is not ready."""
    return not (found.is_faultless or found.diagnosis.verdict in ("full", "unknown"))


def _open(server: Server, intent: Intent) -> AbstractContextManager[Agent]:
    return server.target(intent).open(server.machine)


def _find_host(name: str, intent: Intent) -> Host:
    if name in ("local", "localhost"):
        return LocalHost()
    try:
        (address,) = MachineSpec(cloud="ssh", host=name).logins
    except ValueError:
        raise BadInput(
            f"--host {name} is not a host.",
            remedy="Write user@host:port, a name from ~/.ssh/config, or local.",
        ) from None
    keys = HostKeys.of_user(accept_changed=intent.accept_host_key)
    return SshHost(find_hops(address), keys, Timeouts().connect)
