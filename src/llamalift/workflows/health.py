"""Whether a server is ready now. The cloud is asked first, and then the host."""

from dataclasses import dataclass
from typing import Literal

from llamalift.clouds.protocol import Status
from llamalift.debug import log_swallowed
from llamalift.errors import LlamaliftError
from llamalift.infra.recheck import recheck
from llamalift.provision.prove import NotReady
from llamalift.provision.recheck import NoAnswer
from llamalift.targets.kinds import target_for
from llamalift.targets.protocol import Target
from llamalift.values.intent import Intent
from llamalift.values.machine import Machine
from llamalift.values.proof import Proof
from llamalift.workflows.stack import Server

State = Literal["absent", "starting", "ready", "broken", "gone"]


@dataclass(frozen=True)
class Health:
    """A server's state, with the proof if it is ready and the reason if it is not."""

    state: State
    reason: str | None = None
    proof: Proof | None = None
    paused: bool = False
    """The machine is switched off, and its disk is kept."""
    remnant: Status | None = None
    """Set while a machine that is `gone` has only stopped, and is yet to be deleted."""
    is_servers_fault: bool = False
    """The host has answered, and its server is not ready or its set-up has failed."""


def check_health(server: Server, intent: Intent) -> Health:
    """Return how a server is now. A machine that is found to have ended is noted in its history."""
    target = server.target(intent)
    doubt = ""
    try:
        if health := _check_machine(target, server.machine):
            return health
    except LlamaliftError as error:
        log_swallowed(error)
        doubt = f" {target.traits.authority} could not be asked: {error}"
    return _check_host(server, target, doubt)


def is_still_proven(server: Server, intent: Intent) -> bool:
    """Return whether the very process that was proven still serves, with nothing to repair."""
    deployment = server.require_deployment()
    key = deployment.inputs["ssh_key"]
    target = target_for(server.stack.project, deployment.machine, intent, ssh_key=key)
    try:
        proof = recheck(deployment, target, exactly=True)
    except NotReady as error:
        log_swallowed(error)
        return False
    return proof == deployment.proof


def _check_machine(target: Target, machine: Machine) -> Health | None:
    """Return the server's health if its machine's status settles it."""
    status = target.status(machine)
    target.note_power(machine, status)
    if not status.alive:
        remnant = status if status.state == "remnant" else None
        return Health("gone", target.explain_end(machine, status), remnant=remnant)
    if status.state == "paused":
        why = f"the machine is {status.detail}: its disk is kept, and still bills"
        return Health("broken", why, paused=True)
    if status.state == "booting":
        return Health("starting", f"the {target.traits.noun} is {status.detail}")
    return None


def _check_host(server: Server, target: Target, doubt: str) -> Health:
    state = server.stack.state()
    deployment = server.deployment
    unready: State = "starting" if state.busy else "broken"
    if deployment is None or deployment.machine.id != server.machine.id:
        reason = state.unreadable or f"the set-up has not finished.{doubt}"
        has_failed = server.machine.ready and not (state.busy or state.unreadable)
        return Health(unready, reason, is_servers_fault=has_failed)
    try:
        proof = recheck(deployment, target, exactly=False)
    except NoAnswer as error:
        return Health(unready, f"{error}{doubt}")
    except NotReady as error:
        if error.loading:
            unready = "starting"
        return Health(unready, f"{error}{doubt}", is_servers_fault=not state.busy)
    return Health("ready", proof=proof)
