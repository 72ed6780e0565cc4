"""`Server`: all that is on the disk."""

import threading

from llamalift.errors import LlamaliftError
from llamalift.files import fingerprint
from llamalift.infra.properties import UNKNOWN
from llamalift.infra.resources.base import Call, Change, Properties
from llamalift.plan.plan import Plan
from llamalift.project import records, serving
from llamalift.project.access import agent_on
from llamalift.project.project import Project
from llamalift.project.release import billing_notice, has_ended
from llamalift.values.machine import Machine
from llamalift.values.proof import Proof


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
        machine, plan = Machine(**inputs["machine"]), Plan(**inputs["plan"])
        # A colleague's launch, or one that `down` ended without Pulumi, has no record here.
        records.save(call.project, machine)
        lock_file = call.project.root / inputs["lock_file"]
        try:
            with agent_on(
                call.project, machine, inputs["ssh_key"], serving.patience(plan)
            ) as agent:
                _pass_on(call.cancel, agent.cancel)
                agent.install()
                gpu = machine.offer.gpu if machine.offer else None
                proof, spans = serving.set_up(
                    agent, plan, inputs["api_key"], lock_file, call.board, gpu=gpu
                )
        except Exception as error:  # a bug of ours must not hide the bill either
            notice = f"\n{billing_notice(machine)}" if machine.offer else ""
            raise LlamaliftError(f"{error}{notice}") from None
        assert proof is not None
        outputs = {"proof": proof.plain(), "timeline": [span.plain() for span in spans]}
        return {"format": 1, "ready": True, "digest": _digest(inputs), **outputs}

    def read(self, call: Call, state: Properties, inputs: Properties) -> Properties | None:
        try:
            # Its address may be a stranger's by now.
            if has_ended(Machine(**inputs["machine"])):
                return {**state, "ready": False}
            return {**state, "ready": True, "proof": recheck(call.project, state, inputs).plain()}
        except Exception as error:
            call.board.finished("check", f"not ready: {error}")
            return {**state, "ready": False}

    def delete(self, call: Call, state: Properties) -> None:
        """It goes with the machine, so that a dead host never blocks a stop."""


def recheck(project: Project, state: Properties, inputs: Properties) -> Proof:
    machine, plan = Machine(**inputs["machine"]), Plan(**inputs["plan"])
    proof = Proof(**state["proof"])
    return serving.recheck(project, machine, plan, proof, inputs["api_key"], inputs["ssh_key"])


def _digest(inputs: Properties) -> str:
    machine = Machine(**inputs["machine"])
    where = [machine.id, str(machine.address), machine.label]
    return fingerprint([Plan(**inputs["plan"]).server_digest(), where, inputs["api_key"]])


def _pass_on(source: threading.Event, target: threading.Event) -> None:
    """One way only: a server that fails must not cancel the program's other resources."""

    def wait() -> None:
        source.wait()
        target.set()

    threading.Thread(target=wait, daemon=True).start()
