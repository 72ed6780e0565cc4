"""`Keys`: the secrets that outlive a machine."""

from llamalift.infra.properties import secret
from llamalift.infra.provider.base import Call, Change, Properties
from llamalift.infra.provider.machine import MachineResource
from llamalift.project import keys, records


class KeysResource:
    def diff(self, call: Call, state: Properties, inputs: Properties) -> Change:
        return "none" if keys.are_current(state, inputs.get("wanted") or {}) else "update"

    def preview(self, call: Call, inputs: Properties) -> None:
        """Nothing can stand in the way."""

    def apply(self, call: Call, state: Properties | None, inputs: Properties) -> Properties:
        made = keys.renewed(call.project, call.stack, state or {}, inputs.get("wanted") or {})
        return {name: secret(value) for name, value in made.items()}

    def read(self, call: Call, state: Properties, inputs: Properties) -> Properties | None:
        return {name: secret(value) for name, value in state.items()}

    def delete(self, call: Call, state: Properties) -> None:
        # The keys go last, so a record that is left names a machine that Pulumi never heard of.
        machine = records.find(call.project, call.stack, call.name, strict=True)
        if machine and not machine.abandoned:
            MachineResource().delete(call, {**state, "machine": machine.plain()})
