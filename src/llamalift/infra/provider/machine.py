"""`Machine`: what is rented."""

from functools import partial

from llamalift.infra.driver.backend import chosen_backend
from llamalift.infra.provider.base import Call, Change, Properties
from llamalift.plan.plan import Plan
from llamalift.planner.preflight import (
    before_renting,
    preflight,
    require_consent,
    why_replace,
)
from llamalift.planner.warnings import cautions
from llamalift.project.agreement import require_agreed
from llamalift.targets.rented.acquire import acquire, resume
from llamalift.targets.rented.boot import has_moved, is_settled
from llamalift.targets.rented.guard import require_time_left
from llamalift.targets.rented.launch import Request
from llamalift.targets.rented.release import release, status_of
from llamalift.targets.rented.stock import when_in_stock
from llamalift.targets.tunnel import Tunnel
from llamalift.values.machine import Machine, Offer


class MachineResource:
    def diff(self, call: Call, state: Properties, inputs: Properties) -> Change:
        machine, plan = Machine(**state["machine"]), Plan(**inputs["plan"])
        if reason := why_replace(machine, plan):
            require_consent(machine, reason, plan)
            self._check_stock(call, plan)  # while the old machine is still there
            return "replace"
        # A refresh clears Pulumi's own memory of a create that failed half-way.
        if is_settled(machine, plan):
            return "none"
        require_time_left(call.project, machine, plan.guard)
        return "update"

    def preview(self, call: Call, inputs: Properties) -> None:
        plan = Plan(**inputs["plan"])
        with before_renting():
            if offers := self._check_stock(call, plan):
                call.progress.finished("machine", f"would rent {offers[0]}")
        self._caution(call, plan)

    def apply(self, call: Call, state: Properties | None, inputs: Properties) -> Properties:
        request = Request(
            call.project,
            call.stack,
            call.name,
            Plan(**inputs["plan"]),
            inputs["ssh_key"],
            call.progress.report("machine"),
            call.cancel,
            call.project.root / inputs["lock_file"],
            call.warn,
        )
        self._caution(call, request.plan)
        machine = resume(request, Machine(**state["machine"])) if state else acquire(request)
        call.progress.finished("machine", str(machine))
        return {"machine": machine.plain()}

    def read(self, call: Call, state: Properties, inputs: Properties) -> Properties | None:
        machine = Machine(**state["machine"])
        try:
            status = status_of(machine) if machine.metered else None
        except Exception as error:
            call.warn(f"Cannot tell whether {machine.id} is running. {error}")
            return state
        if status and not status.alive:
            loss = ", disk and all" * (not machine.job)
            call.warn(f"The {machine.noun} {machine.id} has ended ({status.detail}){loss}.")
            return None
        if status and has_moved(machine, status):
            return {"machine": machine.model_copy(update={"ready": False}).plain()}
        return state

    def delete(self, call: Call, state: Properties) -> None:
        machine, report = Machine(**state["machine"]), call.progress.report("machine")
        if warning := release(call.project, machine, report, private_key=state.get("ssh_key")):
            call.warn(warning)
        # In a replacement it follows to the next machine.
        if not call.intent.replace:
            Tunnel(call.project, call.stack).close()

    def _check_stock(self, call: Call, plan: Plan) -> list[Offer]:
        report = call.progress.report("machine")
        price = require_agreed(call.project, call.stack, call.name, plan, call.intent.agreement)
        offers = partial(preflight, plan, agreed=price)
        return when_in_stock(offers, plan.timeouts.stock, report, call.cancel)

    def _caution(self, call: Call, plan: Plan) -> None:
        for caution in cautions(call.project, plan, bool(chosen_backend(call.project))):
            call.warn(f"warning: {caution}")
