"""What `up` tells the sidecar. It holds secrets, so it travels on standard input."""

from collections.abc import Mapping

from llamalift.infra.driver.program import NO_PORTS, Ports, read_standard_outputs
from llamalift.infra.sidecar.process import Sidecar
from llamalift.plan.plan import Plan
from llamalift.project.keys import Wanted
from llamalift.spec.sections.work import HookSpec
from llamalift.spec.stack import Spec
from llamalift.values.base import Value
from llamalift.values.intent import Intent
from llamalift.values.machine import split_replica_name


class Handover(Value):
    """All that the standard program would work out from the stack file."""

    intent: Intent
    plans: dict[str, Plan]
    """By the replica's name, in the order of their numbers."""
    most_replicas: int
    hooks: tuple[HookSpec, ...]
    wanted_keys: Wanted
    outputs: list[str]
    """Those that the project's program exports."""


def hand_over(
    sidecar: Sidecar, spec: Spec, plans: Mapping[str, Plan], intent: Intent, wanted_keys: Wanted
) -> Ports:
    """Have the sidecar serve one run with these plans, and return where Pulumi finds it.

    It takes no part if the program is one of the user's own, which Pulumi has to run.
    """
    outputs = read_standard_outputs(sidecar.project)
    if outputs is None:
        return NO_PORTS
    handover = Handover(
        intent=intent,
        plans={name: plans[name] for name in sorted(plans, key=split_replica_name)},
        most_replicas=spec.replicas.max,
        hooks=spec.hooks,
        wanted_keys=wanted_keys,
        outputs=outputs,
    )
    port = sidecar.send(handover.model_dump_json())
    # A hook would inherit the plugin's port, and may run Pulumi on another stack.
    return Ports(program=port, plugin=None if spec.hooks else port)
