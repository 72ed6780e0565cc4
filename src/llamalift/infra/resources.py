"""The provider's resources that make up a server which has been planned."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import pulumi

from llamalift.infra.driver.backend import chosen_backend
from llamalift.infra.properties import KEYS, MACHINE, REPLICA, SERVER
from llamalift.plan.plan import Plan
from llamalift.planner.replicas import recorded_replicas
from llamalift.project.keys import Wanted
from llamalift.project.project import Project
from llamalift.spec.sections.work import HookSpec
from llamalift.spec.source import without_secrets
from llamalift.targets.kinds import traits_of
from llamalift.values.machine import Machine, split_replica_name

if TYPE_CHECKING:
    from llamalift.infra.hooks import Hooks

_Outputs = dict[str, pulumi.Output[Any]]


class _Replica(NamedTuple):
    """What is known of a replica before it is declared."""

    name: str
    plan: Plan
    hooks: "Hooks | None"
    is_running: bool


class _ReplicaOutputs(NamedTuple):
    base_url: pulumi.Output[str | None]
    machine: pulumi.Output[dict[str, Any]]
    proof: pulumi.Output[dict[str, Any]]


class ServerResources(pulumi.ComponentResource):
    """A server's keys, and the machine, the set-up and the hooks of each of its replicas."""

    base_url: pulumi.Output[str | None]
    """On the machine, whence `llamalift connect` brings it. Unset with `serve: false`."""
    api_key: pulumi.Output[str]
    models: pulumi.Output[list[dict[str, Any]]]
    machine: pulumi.Output[dict[str, Any]]
    proof: pulumi.Output[dict[str, Any]]
    replicas: pulumi.Output[list[dict[str, Any]]]
    """Each one's `base_url`, `machine` and `proof`. The outputs of those names are the first's."""
    hooks: list[pulumi.Resource]
    """In their order, for `depends_on`."""

    def __init__(
        self,
        name: str,
        replicas: list[_Replica],
        *,
        plan: Plan,
        wanted_keys: Wanted,
        lock_file: str | Path,
        opts: pulumi.ResourceOptions | None = None,
    ) -> None:
        super().__init__("llamalift:index:LlamaServer", name, None, opts)
        secrets = {"wanted": pulumi.Output.secret(wanted_keys)}
        child = pulumi.ResourceOptions(parent=self)
        keys = _declare(KEYS, name, secrets, ["api_key", "ssh_key", "team"], child)
        self.api_key = keys["api_key"]
        self.hooks = []
        self._publish(plan, self._declare_replicas(replicas, keys, lock_file))

    def _declare_replicas(
        self, replicas: list[_Replica], keys: _Outputs, lock_file: str | Path
    ) -> list[_ReplicaOutputs]:
        """Have those that run changed one after another, and new ones come up side by side."""
        declared = []
        previous = None
        for replica in replicas:
            inputs = _machine_inputs(replica.plan, keys["ssh_key"], lock_file)
            if replica.is_running and previous:
                inputs["lock_file"] = _held_until(previous.proof, inputs["lock_file"])
            declared.append(self._declare_replica(replica, inputs, keys))
            if replica.is_running:
                previous = declared[-1]
        return declared

    def _declare_replica(
        self, replica: _Replica, shared: dict[str, Any], keys: _Outputs
    ) -> _ReplicaOutputs:
        """Declare one replica's machine, set-up and hooks. The first two both take `shared`."""
        name, plan = replica.name, replica.plan
        child = pulumi.ResourceOptions(parent=self)
        marks = []
        if split_replica_name(name)[1] > 1:
            marks.append(pulumi.CustomResource(REPLICA, name, {"ssh_key": keys["ssh_key"]}, child))
        protected = pulumi.ResourceOptions(
            parent=self, protect=plan.machine.protect, depends_on=marks
        )
        machine = _declare(MACHINE, name, shared, ["machine"], protected)["machine"]
        # A run for other targets skips its creation, and an older Pulumi then gives None.
        machine = machine.apply(lambda state: pulumi.UNKNOWN if state is None else state)
        inputs = {**shared, "machine": machine, "api_key": keys["api_key"], "team": keys["team"]}
        proof = _declare(SERVER, name, inputs, ["proof"], child)["proof"]
        if replica.hooks:
            from llamalift.infra.hooks import ServerOutputs

            server = ServerOutputs(
                machine.apply(Machine.model_validate), proof, keys["api_key"], keys["ssh_key"]
            )
            self.hooks += replica.hooks.declare(self, name, server)
        return _ReplicaOutputs(
            # It waits for the proof, so that what uses it waits for a working server.
            base_url=pulumi.Output.all(machine, proof).apply(
                lambda known: plan.on(Machine(**known[0])).base_url
            ),
            machine=machine.apply(lambda state: Machine(**state).summary()),
            proof=proof,
        )

    def _publish(self, plan: Plan, replicas: list[_ReplicaOutputs]) -> None:
        """Set the outputs that wait for the replicas. A run for the keys alone has none."""
        nothing: pulumi.Output[Any] = pulumi.Output.from_input(None)
        self.base_url, self.machine, self.proof = replicas[0] if replicas else [nothing] * 3
        self.replicas = pulumi.Output.from_input([each._asdict() for each in replicas])
        self.models = self.replicas.apply(lambda _: [model.summary() for model in plan.models])
        outputs = ("base_url", "api_key", "models", "machine", "proof")
        self.register_outputs({key: getattr(self, key) for key in outputs})


class BareMachine(pulumi.ComponentResource):
    """A plan's machine and its keys, with no server: `bench` puts one after another on it."""

    api_key: pulumi.Output[str]
    ssh_key: pulumi.Output[str]

    def __init__(self, name: str, plan: Plan, lock_file: Path) -> None:
        super().__init__("llamalift:index:BareMachine", name)
        child = pulumi.ResourceOptions(parent=self)
        keys = _declare(KEYS, name, {"wanted": {}}, ["api_key", "ssh_key"], child)
        inputs = _machine_inputs(plan, keys["ssh_key"], lock_file)
        _declare(MACHINE, name, inputs, ["machine"], child)
        self.api_key = keys["api_key"]
        self.ssh_key = keys["ssh_key"]
        self.register_outputs({})


def list_replicas(
    project: Project, name: str, plans: Mapping[str, Plan], hooks: Sequence[HookSpec], most: int
) -> list[_Replica]:
    """Return a server's replicas, ready to be declared. The stack allows it `most` of them."""
    running = set()
    # A lone replica waits for no other, so the records, which may lie in a bucket, are not read.
    if len(plans) > 1:
        machines = find_machines(project, name, next(iter(plans.values())), most)
        running = {machine.name for machine in machines.values() if machine.ready}
    return [
        _Replica(each, own, _prepare_hooks(project, own, hooks), is_running=each in running)
        for each, own in plans.items()
    ]


def find_machines(project: Project, name: str, plan: Plan, most: int) -> dict[int, Machine]:
    """Return the server's machines by replica. Only a shared state knows those of a colleague."""
    stack = pulumi.get_stack()
    recorded = recorded_replicas(project, stack, name)
    if most == 1 or len(recorded) >= most or not chosen_backend(project):
        return recorded
    if project.read_backend() and traits_of(plan).billed:
        return recorded  # a team's backend holds these records too
    # Late, since few runs need it.
    from llamalift.infra.state import read_state

    return recorded_replicas(project, stack, name, read_state(project, stack).machines.values())


def _prepare_hooks(project: Project, plan: Plan, hooks: Sequence[HookSpec]) -> "Hooks | None":
    if not hooks:
        return None
    # Late, since a stack without hooks must not load pulumi-command.
    from llamalift.infra.hooks import Hooks

    return Hooks(project, plan, hooks)


def _held_until(output: pulumi.Output[Any], value: str) -> pulumi.Output[str]:
    """Return a value that holds up the resources which take it until `output` has settled.

    Unlike `depends_on`, it leaves no trace in the state, where one replica's end would take the
    next with it.
    """

    async def wait() -> str:
        if not (await output.is_known() or pulumi.runtime.is_dry_run()):
            raise pulumi.RunError("The replicas after the one that failed are left as they were.")
        return value

    return pulumi.Output.from_input(wait())


def _declare(
    kind: str, name: str, inputs: dict[str, Any], outputs: list[str], opts: pulumi.ResourceOptions
) -> _Outputs:
    """Declare one of the provider's resources, and return those of its outputs."""
    resource = pulumi.CustomResource(kind, name, {**inputs, **dict.fromkeys(outputs)}, opts)
    return {key: getattr(resource, key) for key in outputs}


def _machine_inputs(
    plan: Plan, ssh_key: pulumi.Output[str], lock_file: str | Path
) -> dict[str, Any]:
    """Return the inputs of `Machine`. The plan is a secret if a model's URL is signed."""
    urls = (url for part in plan.parts for url in (*part.locations, part.extra_location or ""))
    is_signed = any(without_secrets(url) != url for url in urls)
    return {
        "plan": pulumi.Output.secret(plan.plain()) if is_signed else plan.plain(),
        "ssh_key": ssh_key,
        "lock_file": str(lock_file),
    }
