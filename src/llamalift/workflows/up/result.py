"""What `up` returns once a stack is ready."""

from dataclasses import dataclass, field

from llamalift.errors import LlamaliftError
from llamalift.plan.changes.change import KeyChange
from llamalift.plan.plan import Plan
from llamalift.project import records
from llamalift.targets.volumes.records import recorded_volumes
from llamalift.values.machine import Machine, Volume
from llamalift.values.proof import Proof
from llamalift.values.timeline import Span
from llamalift.workflows.serving.connect import Connection
from llamalift.workflows.stack import Server, Stack


@dataclass(frozen=True, kw_only=True)
class UpResult:
    """A stack that is ready. `plan`, `proof` and `machine` are those of its first server."""

    changed: bool
    """Pulumi had something to do."""
    plan: Plan
    proof: Proof
    machine: Machine
    machines: dict[str, Machine]
    """Of every server, by its name."""
    replicas: list[Server] = field(default_factory=list)
    """Those of the first server, in the order of their numbers."""
    volumes: list[Volume] = field(default_factory=list)
    """The stack's, whether or not a machine has them."""
    timeline: list[Span]
    """Where the time went. It is empty unless the server was set up this time."""
    changes: dict[str, list[KeyChange]] = field(default_factory=dict)
    """How each server that ran before differed from its plan, by its name."""
    connection: Connection | None = None
    """With --connect, unless the stack has no server to connect to."""
    connect_failure: LlamaliftError | None = None
    """Why the tunnel could not be opened. The stack is ready all the same."""


def describe_result(stack: Stack, started: float, *, changed: bool) -> UpResult:
    """Return the result of an `up` that began at `started`, from the stack that it left."""
    servers = stack.servers()
    server = next((each for each in servers.values() if each.deployment), None)
    server = server or stack.require_server()
    deployment = server.require_deployment()
    return UpResult(
        changed=changed,
        plan=deployment.plan,
        proof=deployment.proof,
        machine=server.machine,
        machines={name: each.machine for name, each in servers.items()},
        replicas=[
            each
            for each in servers.values()
            if each.deployment and each.machine.server_name == server.machine.server_name
        ],
        volumes=recorded_volumes(stack.project, stack.name),
        timeline=_complete_timeline(stack, deployment.timeline, server.machine, started),
    )


def _complete_timeline(
    stack: Stack, steps: list[Span], machine: Machine, started: float
) -> list[Span]:
    """Put the time until the launch, and the machine's boot, before the set-up's own steps."""
    if not steps or steps[0].start < started:
        return []
    set_up = steps[0].start
    launched = set_up
    if machine.launched_at > started:
        # Machines that were given back came before it.
        others = (history.machine for history in records.all_histories(stack.project))
        times = [each.launched_at for each in (machine, *others) if each.label == machine.label]
        launched = min(moment for moment in times if moment > started)
    before = [
        # Planning, the user's answer, a conversion on this computer, and Pulumi's start.
        Span(step="pulumi", start=started, end=launched, critical=True),
        Span(step="machine", start=launched, end=set_up, critical=True),
    ]
    return [*(span for span in before if span.end > span.start), *steps]
