"""What Pulumi's state says of a stack: its machines, its keys and what was set up."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

from llamalift.debug import hide, log_swallowed
from llamalift.errors import LlamaliftError
from llamalift.infra.driver.backend import describe_damage, shared_backend
from llamalift.infra.driver.locks import is_busy
from llamalift.infra.driver.workspace import Export, Workspace, read_deployment
from llamalift.infra.properties import KEYS, MACHINE, SERVER, is_foreign, plain
from llamalift.plan.plan import Plan
from llamalift.project.keys import Keys
from llamalift.project.project import Project
from llamalift.values.machine import Machine
from llamalift.values.proof import Proof
from llamalift.values.timeline import Span


@dataclass(frozen=True)
class Deployment:
    """A server's last set-up that succeeded, which is its `Server` resource.

    Each part is parsed when it is first used, so that a plan that cannot be read holds up no stop.
    """

    inputs: dict[str, Any] = field(repr=False)
    outputs: dict[str, Any]

    @cached_property
    def machine(self) -> Machine:
        """The machine that was set up, which may since have been replaced."""
        return Machine(**self.inputs["machine"])

    @cached_property
    def stored_plan(self) -> Plan:
        """The plan as the stack asked for it."""
        return Plan(**self.inputs["plan"])

    @cached_property
    def plan(self) -> Plan:
        """The plan that was set up, with what only its machine can tell."""
        return self.stored_plan.on(self.machine)

    @cached_property
    def proof(self) -> Proof:
        """The proof that the set-up ended with."""
        return Proof(**self.outputs["proof"])

    @property
    def api_key(self) -> str:
        """The key that the server has. After a rotation that failed, it is the one from before."""
        return hide(str(self.inputs["api_key"]))

    @property
    def team(self) -> dict[str, Any]:
        """The gateway's secrets, as the set-up was given them."""
        return dict(self.inputs["team"])

    @property
    def ready(self) -> bool:
        """Whether the server passed its check at Pulumi's last look."""
        return bool(self.outputs.get("ready"))

    @property
    def timeline(self) -> list[Span]:
        """When each step of the set-up ran."""
        return [Span(**span) for span in self.outputs.get("timeline", ())]


@dataclass(frozen=True)
class PulumiState:
    """One stack's state. With no arguments, it is that of a stack that Pulumi does not know."""

    machines: dict[str, Machine] = field(default_factory=dict)
    """By URN."""
    protected: list[str] = field(default_factory=list)
    """The URNs of the machines that Pulumi refuses to delete."""
    keys: dict[str, Keys] = field(default_factory=dict, repr=False)
    """By the server's name."""
    deployments: dict[str, Deployment] = field(default_factory=dict)
    """By the server's name."""
    names: list[str] = field(default_factory=list)
    """The name of each resource, in the order that Pulumi met them."""
    hook_digests: dict[str, object] = field(default_factory=dict)
    """What each hook last ran for, by its resource's name."""
    pending: bool = False
    """A Pulumi was cut off in the middle of an operation."""
    foreign: bool = False
    """The program holds hooks, or resources of the user's own."""
    busy: bool = False
    """Another Pulumi is changing the stack."""
    unreadable: str | None = None
    """Why Pulumi could not say."""

    @property
    def exists(self) -> bool:
        """Whether the state holds any resource."""
        return bool(self.names)

    def keys_of(self, machine: Machine) -> Keys:
        """Return the keys of a machine's server, which its replicas share."""
        return self.keys.get(machine.name) or self.keys.get(machine.server_name, {})

    def after_run(self, resources: list[dict[str, Any]]) -> "PulumiState | None":
        """Return the state that a run left, from the resources that its events showed.

        That spares an export, which takes half a second. Events mask secrets, so the result has no
        usable keys. Return None if they mask the plan too, or show several servers.
        """
        try:
            (server,) = (each for each in resources if each["type"] == SERVER)
            deployment = Deployment(server["inputs"], server["outputs"])
            _ = deployment.plan, deployment.proof  # each raises if it is masked
        except (KeyError, TypeError, ValueError) as error:
            log_swallowed(error)
            return None
        machine = deployment.machine
        return replace(
            self, machines={"": machine}, deployments={machine.name: deployment}, unreadable=None
        )


def read_state(
    project: Project, stack: str, workspace: Workspace | None = None, export: Export | None = None
) -> PulumiState:
    """Read a stack's state, or await an export that was started earlier.

    It never fails: a state that cannot be had says why in `unreadable`.
    """
    # A copy of a checkout would get a state of its own here, and lose the original's for good.
    if not (workspace or shared_backend() or project.known_id()):
        return PulumiState()
    try:
        exported = export.result() if export else read_deployment(project, stack, workspace)
        busy = is_busy(project, stack)
    except (LlamaliftError, OSError, ValueError) as error:
        log_swallowed(error)
        return PulumiState(unreadable=describe_damage(project, stack) or str(error))
    try:
        return replace(parse_state(exported), busy=busy)
    except (KeyError, TypeError, ValueError) as error:
        log_swallowed(error)
        return PulumiState(unreadable=f"Pulumi's state of {stack} is damaged.")


def parse_state(exported: dict[str, Any]) -> PulumiState:
    """Return what the `deployment` of `pulumi stack export --show-secrets` says."""
    resources = plain(exported.get("resources") or [])
    machines = [each for each in resources if each["type"] == MACHINE]
    keys = {_name_of(each): each.get("outputs", {}) for each in resources if each["type"] == KEYS}
    return PulumiState(
        machines={each["urn"]: Machine(**each["outputs"]["machine"]) for each in machines},
        protected=[each["urn"] for each in machines if each.get("protect")],
        keys=keys,
        deployments={
            _name_of(each): Deployment(each.get("inputs", {}), each.get("outputs", {}))
            for each in resources
            if each["type"] == SERVER
        },
        names=[_name_of(each) for each in resources],
        hook_digests={
            _name_of(each): each["inputs"]["triggers"][-1]
            for each in resources
            if each["type"].startswith("command:") and each.get("inputs", {}).get("triggers")
        },
        pending=bool(exported.get("pending_operations")),
        foreign=any(is_foreign(each) for each in resources),
    )


def _name_of(resource: dict[str, Any]) -> str:
    return str(resource["urn"].split("::", 3)[3])
