"""`Server`: all that is on the disk."""

import threading
from typing import TYPE_CHECKING

from llamalift.errors import LlamaliftError
from llamalift.files import fingerprint
from llamalift.infra.properties import UNKNOWN
from llamalift.infra.provider.base import Call, Change, Properties
from llamalift.plan.offers import preference
from llamalift.plan.plan import Plan
from llamalift.project import records
from llamalift.project.project import Project
from llamalift.provision import deploy
from llamalift.targets.access import agent_on, refresh_ssh_entry
from llamalift.targets.rented.boot import after_failure
from llamalift.targets.rented.release import has_ended
from llamalift.targets.tunnel import Tunnel
from llamalift.values.intent import Intent
from llamalift.values.machine import Machine
from llamalift.values.proof import Proof

if TYPE_CHECKING:
    from llamalift.provision.context import Team


class ServerResource:
    def diff(self, call: Call, state: Properties, inputs: Properties) -> Change:
        unknown = UNKNOWN in inputs.values()
        return (
            "none"
            if state["ready"] and not unknown and state["digest"] == _digest(inputs)
            else "update"
        )

    def preview(self, call: Call, inputs: Properties) -> None:
        """The plan and the machine have made every check that needs no host."""

    def apply(self, call: Call, state: Properties | None, inputs: Properties) -> Properties:
        machine, plan = served_by(inputs)
        # A colleague's launch, or one that `down` ended without Pulumi, has no record here.
        records.save(call.project, machine)
        lock_file = call.project.root / inputs["lock_file"]
        try:
            with agent_on(
                call.project, machine, inputs["ssh_key"], deploy.reconnect_seconds(plan)
            ) as agent:
                _pass_on(call.cancel, agent.cancel)
                agent.install()
                deploy.revive_guard(call.project, machine, agent, inputs["ssh_key"], call.progress)
                asked = Plan(**inputs["plan"]).machine
                gpu = preference(asked, machine.offer) if machine.offer else None
                refresh_ssh_entry(call.project, machine, inputs["ssh_key"])
                team = _team(machine, plan, inputs)
                proof, spans = deploy.set_up(
                    agent, plan, inputs["api_key"], lock_file, call.progress, gpu=gpu, team=team
                )
        except Exception as error:  # a bug of ours must not hide the bill either
            said, report = [str(error)], call.progress.report("machine")
            if machine.metered:
                said.append(after_failure(call.project, machine, plan, inputs["ssh_key"], report))
            raise LlamaliftError("\n".join(said)) from None
        assert proof is not None
        Tunnel(call.project, call.stack).follow(plan.server.port)
        outputs = {"proof": proof.plain(), "timeline": [span.plain() for span in spans]}
        return {"format": 1, "ready": True, "digest": _digest(inputs), **outputs}

    def read(self, call: Call, state: Properties, inputs: Properties) -> Properties | None:
        try:
            # Its address may be a stranger's by now.
            if has_ended(Machine(**inputs["machine"])):
                return {**state, "ready": False}
            proof = recheck(call.project, state, inputs, call.intent, exactly=True)
            return {**state, "ready": True, "proof": proof.plain()}
        except Exception as error:
            call.progress.finished("check", f"not ready: {error}")
            return {**state, "ready": False}

    def delete(self, call: Call, state: Properties) -> None:
        """It goes with the machine, so that a dead host never blocks a stop."""


def served_by(inputs: Properties) -> tuple[Machine, Plan]:
    machine = Machine(**inputs["machine"])
    return machine, Plan(**inputs["plan"]).on(machine)


def recheck(
    project: Project,
    state: Properties,
    inputs: Properties,
    intent: Intent | bool = False,
    *,
    exactly: bool = False,
) -> Proof:
    """`exactly` asks whether `up` has nothing to do, and not only whether the server serves."""
    exactly = exactly or intent is True  # TRANSITION
    machine, plan = served_by(inputs)
    proof, keys = Proof(**state["proof"]), (inputs["api_key"], inputs["ssh_key"])
    members = (inputs.get("team") or {}).get("members") if exactly else None
    return deploy.recheck(project, machine, plan, proof, *keys, members, exactly=exactly)


def _digest(inputs: Properties) -> str:
    machine = Machine(**inputs["machine"])
    where = [machine.id, str(machine.address), machine.label]
    # A fixed key may be guessable, and the digest is stored in the clear. The SSH key is not.
    secrets = [inputs["ssh_key"], inputs["api_key"], inputs.get("team")]
    return fingerprint([served_by(inputs)[1].server_digest(), where, secrets])


def _team(machine: Machine, plan: Plan, inputs: Properties) -> "Team | None":
    if not plan.server.gateway:
        return None
    from llamalift.project.gateway import team_on

    return team_on(machine, plan.server.gateway, inputs["team"])


def _pass_on(source: threading.Event, target: threading.Event) -> None:
    """One way only: a server that fails must not cancel the program's other resources."""

    def wait() -> None:
        source.wait()
        target.set()

    threading.Thread(target=wait, daemon=True).start()
