"""`Server`: all that is on the disk."""

import threading
from collections.abc import Callable

from llamalift.debug import hide
from llamalift.errors import LlamaliftError
from llamalift.files import fingerprint
from llamalift.infra.properties import UNKNOWN
from llamalift.infra.provider.base import Change, Properties, ResourceCall
from llamalift.infra.recheck import recheck
from llamalift.infra.state import Deployment
from llamalift.plan.offers import preference
from llamalift.plan.plan import Plan
from llamalift.project import records
from llamalift.project.gateway import make_team
from llamalift.provision.deploy import SetupRequest, SetupResult, reconnect_seconds, set_up_server
from llamalift.targets.front_link import absence_of
from llamalift.targets.kinds import target_for
from llamalift.targets.protocol import Target
from llamalift.targets.tunnel import Tunnel
from llamalift.targets.volumes.records import note_parts
from llamalift.values.machine import Machine
from llamalift.values.progress import Report


class ServerResource:
    """The engine, the models and the proven server on a machine. A new machine updates it."""

    def diff(self, call: ResourceCall, state: Properties, inputs: Properties) -> Change:
        """Ask for an update unless the server is ready, and was set up from these very inputs."""
        if not state["ready"] or UNKNOWN in inputs.values():
            return "update"
        return "none" if state["digest"] == _digest(inputs) else "update"

    def preview(self, call: ResourceCall, inputs: Properties) -> None:
        """Check nothing: the plan and the machine have made every check that needs no host."""

    def apply(self, call: ResourceCall, state: Properties | None, inputs: Properties) -> Properties:
        """Set the server up and prove it. A failure says what became of the machine."""
        machine, plan = served_by(inputs)
        target = target_for(call.project, machine, call.intent, ssh_key=inputs["ssh_key"])
        # A colleague's launch, or one that `down` ended without Pulumi, has no record here.
        records.save(call.project, machine)
        with absence_of(call.project, machine, call.cancel) as absence:
            # A server that Pulumi's state does not name is in no pool.
            leave_pool = absence.begin if state and absence.has_front() else None
            try:
                proof, timeline = _set_up(call, target, inputs, leave_pool)
            except Exception as error:  # a bug in llamalift must not hide the bill either
                failure = LlamaliftError(str(error))
                report = call.progress.report("machine")
                failure.note(target.after_failure(machine, plan, report) or "")
                raise failure from None
            absence.note_proven(_digest(inputs))
        assert proof is not None
        if machine.volume:
            note_parts(call.project, machine.volume, tuple(part.key for part in plan.parts))
        Tunnel(call.project, call.stack, machine.replica).follow(plan.server.port)
        return {
            "format": 1,
            "ready": True,
            "digest": _digest(inputs),
            "proof": proof.plain(),
            "timeline": [span.plain() for span in timeline],
        }

    def read(self, call: ResourceCall, state: Properties, inputs: Properties) -> Properties | None:
        """Ask the host whether the server is as it was left. It never fails, and is never gone."""
        try:
            machine = Machine(**inputs["machine"])
            target = target_for(call.project, machine, call.intent, ssh_key=inputs["ssh_key"])
            # Its address may be a stranger's by now.
            if target.has_ended(machine):
                return {**state, "ready": False}
            proof = recheck(Deployment(inputs, state), target, exactly=True)
            return {**state, "ready": True, "proof": proof.plain()}
        except Exception as error:
            call.progress.finished("check", f"not ready: {error}")
            return {**state, "ready": False}

    def delete(self, call: ResourceCall, state: Properties) -> None:
        """Do nothing. It goes with the machine, so that a dead host never blocks a stop."""


def served_by(inputs: Properties) -> tuple[Machine, Plan]:
    """Return the machine that a server's inputs name, and the plan as it applies there."""
    machine = Machine(**inputs["machine"])
    return machine, Plan(**inputs["plan"]).on(machine)


def _set_up(
    call: ResourceCall,
    target: Target,
    inputs: Properties,
    leave_pool: Callable[[Report], None] | None,
) -> SetupResult:
    machine, plan = served_by(inputs)
    with target.open(machine, reconnect_seconds(plan)) as agent:
        _forward_cancel(call.cancel, agent.cancel)
        agent.install()
        if revived := target.revive_guard(machine, agent):
            call.progress.finished("machine", revived)
        target.refresh_ssh_entry(machine)
        team = None
        if gateway := plan.server.gateway:
            team = make_team(target.hops(machine)[-1].host, gateway, inputs["team"])
        # As the stack file has it, since in `plan` the machine has settled `gpus: auto`.
        wanted = Plan(**inputs["plan"]).machine
        request = SetupRequest(
            plan=plan,
            api_key=hide(inputs["api_key"]),
            lock_file=call.project.root / inputs["lock_file"],
            locked=call.intent.locked,
            gpu=preference(wanted, machine.offer) if machine.offer else None,
            team=team,
            volume=machine.volume,
            project=call.project,
            machine=machine,
            leave_pool=leave_pool,
        )
        return set_up_server(agent, request, call.progress)


def _digest(inputs: Properties) -> str:
    machine, plan = served_by(inputs)
    where = [machine.id, str(machine.address), machine.label]
    # A fixed key may be guessable, and the digest is stored in the clear. The SSH key is not.
    secrets = [inputs["ssh_key"], inputs["api_key"], inputs.get("team")]
    return fingerprint([plan.server_digest(), where, secrets])


def _forward_cancel(source: threading.Event, destination: threading.Event) -> None:
    """Set one event when the other is, but not the other way round.

    A server that fails must not cancel the program's other resources.
    """

    def wait() -> None:
        source.wait()
        destination.set()

    threading.Thread(target=wait, daemon=True).start()
