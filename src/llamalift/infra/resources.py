"""What the three resources do when Pulumi creates, compares, reads and deletes them."""

import threading
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal, Protocol

from llamalift.errors import LlamaliftError
from llamalift.files import fingerprint
from llamalift.infra.properties import KEYS, MACHINE, SERVER, UNKNOWN, secret
from llamalift.plan.plan import Plan
from llamalift.project import keys, records, serving
from llamalift.project.access import agent_on
from llamalift.project.acquire import Acquisition, with_settings
from llamalift.project.preflight import before_renting, preflight, require_consent, why_replace
from llamalift.project.project import Project
from llamalift.project.release import billing_notice, has_ended, release, status_of
from llamalift.project.tunnel import Tunnel
from llamalift.provision.board import Board
from llamalift.values.machine import Machine
from llamalift.values.proof import Proof

Properties = dict[str, Any]
Change = Literal["none", "update", "replace"]


@dataclass(frozen=True)
class Call:
    """One request from Pulumi, about one resource."""

    project: Project
    stack: str
    name: str
    board: Board
    warn: Callable[[str], None]
    cancel: threading.Event


class Resource(Protocol):
    def diff(self, call: Call, state: Properties, inputs: Properties) -> Change: ...

    def preview(self, call: Call, inputs: Properties) -> None:
        """Make the checks that creating it would make, and change nothing."""

    def apply(self, call: Call, state: Properties | None, inputs: Properties) -> Properties:
        """Create it, or update it from `state`."""

    def read(self, call: Call, state: Properties, inputs: Properties) -> Properties | None:
        """None when it is gone. An error here would abort `pulumi destroy`."""

    def delete(self, call: Call, state: Properties) -> None: ...


class KeysResource:
    def diff(self, call: Call, state: Properties, inputs: Properties) -> Change:
        return "none"

    def preview(self, call: Call, inputs: Properties) -> None:
        """Nothing can stand in the way."""

    def apply(self, call: Call, state: Properties | None, inputs: Properties) -> Properties:
        made = {"api_key": keys.new_api_key(), "ssh_key": keys.project_ssh_key(call.project)}
        return {name: secret(value) for name, value in made.items()}

    def read(self, call: Call, state: Properties, inputs: Properties) -> Properties | None:
        return {name: secret(value) for name, value in state.items()}

    def delete(self, call: Call, state: Properties) -> None:
        # The keys go last, so a record that is left names a machine that Pulumi never heard of.
        machine = records.find(call.project, call.stack, call.name)
        if machine and not machine.abandoned:
            MachineResource().delete(call, {"machine": machine.plain()})


class MachineResource:
    def diff(self, call: Call, state: Properties, inputs: Properties) -> Change:
        machine, plan = Machine(**state["machine"]), Plan(**inputs["plan"])
        if reason := why_replace(machine, plan):
            require_consent(machine, reason)
            preflight(plan)  # while the old machine is still there
            return "replace"
        # A refresh clears Pulumi's own memory of a create that failed half-way.
        return "none" if machine.ready and with_settings(machine, plan) == machine else "update"

    def preview(self, call: Call, inputs: Properties) -> None:
        with before_renting():
            if offers := preflight(Plan(**inputs["plan"])):
                call.board.finished("machine", f"would rent {offers[0]}")

    def apply(self, call: Call, state: Properties | None, inputs: Properties) -> Properties:
        acquisition = Acquisition(
            call.project,
            call.stack,
            call.name,
            Plan(**inputs["plan"]),
            inputs["ssh_key"],
            call.board.report("machine"),
            call.cancel,
        )
        machine = (
            acquisition.finish(Machine(**state["machine"])) if state else acquisition.acquire()
        )
        call.board.finished("machine", str(machine))
        return {"machine": machine.plain()}

    def read(self, call: Call, state: Properties, inputs: Properties) -> Properties | None:
        machine = Machine(**state["machine"])
        try:
            if machine.offer and not (status := status_of(machine)).alive:
                call.warn(f"The machine {machine.id} has ended ({status.detail}), disk and all.")
                return None
        except Exception as error:
            call.warn(f"Cannot tell whether {machine.id} is running. {error}")
        return state

    def delete(self, call: Call, state: Properties) -> None:
        machine = Machine(**state["machine"])
        if warning := release(call.project, machine, call.board.report("machine")):
            call.warn(warning)
        Tunnel(call.project, call.stack).close()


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


RESOURCES: dict[str, Resource] = {
    KEYS: KeysResource(),
    MACHINE: MachineResource(),
    SERVER: ServerResource(),
}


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
