"""`Machine`: what is rented."""

from llamalift.infra.resources.base import Call, Change, Properties
from llamalift.plan.plan import Plan
from llamalift.project.acquire import Acquisition, with_settings
from llamalift.project.preflight import before_renting, preflight, require_consent, why_replace
from llamalift.project.release import release, status_of
from llamalift.project.tunnel import Tunnel
from llamalift.values.machine import Machine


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
