"""Asking whether a server that was proven still is as it was."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

from llamalift.errors import LlamaliftError
from llamalift.files import read_json, write_whole
from llamalift.onhost.guard.install import find_fault
from llamalift.onhost.server.gateway import control
from llamalift.plan.plan import Plan
from llamalift.project.project import Project
from llamalift.provision.prove import NotReady, prove
from llamalift.remote.agent import Agent
from llamalift.remote.host import Unreachable
from llamalift.values.machine import Machine
from llamalift.values.proof import Proof


class NoAnswer(NotReady):
    """The host could not be asked."""


@dataclass(frozen=True, kw_only=True)
class ProvenServer:
    """A server as its last set-up left it."""

    machine: Machine
    plan: Plan
    proof: Proof
    api_key: str = field(repr=False)
    members: dict[str, str] | None = field(default=None, repr=False)
    """If set, a gateway must let in just these. A set-up that failed may have changed them."""


@contextmanager
def errors_as_not_ready() -> Iterator[None]:
    """Turn whatever keeps a host from being asked into NotReady. Open the agent within it."""
    try:
        yield
    except NotReady:
        raise
    except Unreachable as error:
        raise NoAnswer(str(error)) from None
    except LlamaliftError as error:
        raise NotReady(str(error)) from None


def recheck_server(
    agent: Agent, project: Project, server: ProvenServer, *, exactly: bool = False
) -> Proof:
    """Return the proof as it stands now, or raise NotReady.

    `exactly` asks whether a set-up has nothing to do. Then the guard and the timer for kept folders
    must be at work too, and it is left to the set-up to find out whether a slow server hangs.
    """
    if not agent.install(create=False):
        raise NotReady("llamalift's folder on the host is gone")
    gateway = server.plan.server.gateway
    if server.members and gateway:
        access = control.GatewayChanges(members=server.members, allow=gateway.allow or ())
        if not agent.call(control.has_settings, access):
            raise NotReady("the gateway has other members or settings than the stack")
    if exactly:
        _require_services(agent, server)
    return _prove_once(agent, project, server, patient=not exactly)


def _require_services(agent: Agent, server: ProvenServer) -> None:
    if server.machine.is_guarded and (fault := agent.call(find_fault)):
        raise NotReady(f"the guard {fault}")
    keep = server.plan.keep
    if keep and keep.bucket:
        # Late, since an `up` with nothing to do would wait for it, and few stacks need it.
        from llamalift.onhost.work import keep_timer

        if fault := agent.call(keep_timer.find_fault):
            raise NotReady(f"the timer that copies the kept folders {fault}")


def _prove_once(agent: Agent, project: Project, server: ProvenServer, *, patient: bool) -> Proof:
    """Prove a restarted server anew only once, since that is work and loads every model."""
    path = project.ensure_state() / "proofs" / f"{server.machine.label}.json"
    saved = read_json(path)
    identity = [server.machine.id, server.proof.pid, server.proof.stamp]
    earlier = Proof(**saved["proof"]) if saved.get("of") == identity else server.proof
    now = prove(agent, server.plan, server.api_key, earlier, patient=patient)
    if now is not earlier:
        write_whole(path, json.dumps({"format": 1, "of": identity, "proof": now.plain()}))
    return now
