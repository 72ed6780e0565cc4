"""The deadline and the price limit of a machine that a Python program rents unasked."""

from llamalift.errors import BadInput
from llamalift.planner.stop_notice import is_reaped
from llamalift.project.project import Project
from llamalift.spec.fields import BadKey
from llamalift.spec.stack import Spec
from llamalift.values.intent import Intent

DEFAULT_HOURS = 2.0
DEFAULT_PRICE = 2.0
"""USD an hour."""


def within_lease(spec: Spec, project: Project, stack: str, intent: Intent) -> Spec:
    """Return the spec with an enforced deadline and a price limit, if the stack is leased.

    Each is the lease's, or else the spec's own, or else the default. `up` and the Pulumi program
    both call this, so the stack file stays as it is.
    """
    lease = intent.lease
    # A hook inherits the lease's variable, and may bring up another stack.
    if lease is None or lease.stack != stack:
        return spec
    if spec.machine.protect:
        raise BadKey(
            "machine.protect",
            "a protected machine could not be stopped when the block ends. Remove the key, or "
            f"first run `llamalift up -s {stack}`, whose machine is left alone.",
        )
    # The provider then stops a half-made machine, even if every other process is killed.
    guard = spec.guard.model_copy(update={"on_failure": "destroy"})
    if not spec.machine.kind.has_guard:
        return spec.model_copy(update={"guard": guard})
    price = lease.max_price or spec.machine.max_price or DEFAULT_PRICE
    hours = lease.max_hours or spec.guard.max_hours or DEFAULT_HOURS
    limits = {"max_hours": hours, "enforce": _choose_enforcer(spec, project)}
    changes = {
        "machine": spec.machine.model_copy(update={"max_price": price}),
        "guard": guard.model_copy(update=limits),
    }
    return spec.model_copy(update=changes)


def _choose_enforcer(spec: Spec, project: Project) -> str:
    """Return host, unless that would give the machine a key which the stack keeps from it."""
    needs_key = any(cloud.guard_needs_account_key for cloud in spec.machine.cloud_rows)
    if not (needs_key and spec.guard.enforce == "reap"):
        return "host"
    if not is_reaped(project, spec.machine):
        raise BadInput(
            "guard.enforce is reap, and this computer has no working timer for it, so no deadline "
            "would hold. Nothing was rented.",
            remedy="Run `llamalift reap --install`, or write enforce: host.",
        )
    return "reap"
