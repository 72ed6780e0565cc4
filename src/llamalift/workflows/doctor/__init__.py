"""`doctor`: whether a model is on the GPU, and if not, why."""

from typing import Any


def explain_health(state: Any, health: Any) -> Any:  # TRANSITION
    import os

    from llamalift.values.intent import Intent
    from llamalift.workflows.doctor import hosts
    from llamalift.workflows.stack import Stack

    if not (health.is_servers_fault or health.proof):
        return None
    server = Stack(state.project, state.stack).servers()[state.machine.name]
    return hosts.explain_health(server, health, Intent.from_variables(os.environ))
