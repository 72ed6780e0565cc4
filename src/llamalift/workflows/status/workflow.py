"""The story of `status`, for one stack and for all of them."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from functools import partial

from llamalift.errors import BadInput, suggest
from llamalift.infra.driver.backend import own_stacks_in_use, shared_backend
from llamalift.infra.state import PulumiState
from llamalift.plan.plan import Plan
from llamalift.project import records
from llamalift.project.lockfile import read_lock
from llamalift.project.project import DEFAULT_NAME, Abandoned, Project, all_projects
from llamalift.proof.diagnose import Diagnosis
from llamalift.spec.routes import route_info
from llamalift.spec.sections.replicas import ReplicasSpec
from llamalift.targets.front_link import Announcement
from llamalift.targets.kinds import traits_of
from llamalift.targets.volumes import records as volume_records
from llamalift.targets.volumes.finding import FoundVolumes, survey_volumes
from llamalift.values.console import Console
from llamalift.values.intent import Intent
from llamalift.values.machine import Machine
from llamalift.values.proof import Proof
from llamalift.workflows.billing import warn_of_orphans
from llamalift.workflows.health import Health, check_health
from llamalift.workflows.stack import Server, Stack
from llamalift.workflows.stack_choice import list_stacks
from llamalift.workflows.status.advice import NextCommand, advise, advise_without_machine
from llamalift.workflows.status.logins import list_asked, logging_in
from llamalift.workflows.status.meter import MeterReading, read_last_meter, read_meter
from llamalift.workflows.status.replicas import find_front, list_missing, may_rent, read_wanted

_STACKS_AT_ONCE = 4
_SERVERS_AT_ONCE = 32
# They share a login node, whose sshd by default drops logins past the tenth at once.
_SLURM_JOBS_AT_ONCE = 8


@dataclass(frozen=True, kw_only=True)
class ServerStatus:
    """How one server is. For a stack with no machine, only the first three fields are set."""

    health: Health
    meter: MeterReading
    next_command: NextCommand
    name: str | None = None
    machine: Machine | None = None
    is_billing: bool = False
    """Its machine is using up money, or a cluster's hours."""
    diagnosis: Diagnosis | None = None
    """Why it is not ready, or what it failed of before a restart."""
    plan: Plan | None = None
    """What it serves, if it is ready."""
    build: str | None = None
    """The engine's version, if it is ready and that is known."""

    @property
    def server_name(self) -> str:
        """The name of the LlamaServer of which it is a replica."""
        return self.machine.server_name if self.machine else DEFAULT_NAME

    @property
    def replica(self) -> int:
        """Its number among that server's replicas."""
        return self.machine.replica if self.machine else 1

    @property
    def is_gone(self) -> bool:
        """Whether its machine has ended."""
        return self.health.state == "gone"


@dataclass(frozen=True)
class StackStatus:
    """How one stack is."""

    project: Project
    name: str
    servers: list[ServerStatus]
    """Never empty. The first server comes first."""
    has_lost_records: bool
    """A machine may be running that nothing here names."""
    also_rented: list[str]
    """The project's other stacks that have a machine or a Slurm job."""
    volumes: FoundVolumes = field(default_factory=FoundVolumes)
    missing: list[int] = field(default_factory=list)
    """The replicas that the stack file wants beside those that run."""
    is_asleep: bool = False
    """No replica runs, as the stack's range allows."""
    wakes: bool = False
    """It is asleep, and its front would start a machine for a request."""
    front: Announcement | None = None

    @property
    def replicas(self) -> list[ServerStatus]:
        """Those of the first server, which is the first of them."""
        name = self.servers[0].server_name
        return [each for each in self.servers if each.machine and each.server_name == name]


def status(stack: Stack, intent: Intent, console: Console) -> StackStatus:
    """Return how each server of a stack is now, by asking the cloud and the host."""
    with console.working():
        found = _inspect_stack(stack, intent)
    warn_of_orphans(console)
    names = stack.project.stacks()
    is_absent = found.servers[0].health.state == "absent" and not found.volumes.own
    if is_absent and stack.name not in names:
        raise BadInput(f"There is no stack {stack.name}. {suggest(stack.name, names)}")
    _warn_of_damage(stack.project, console)
    return found


def status_of_all(project: Project | None, intent: Intent, console: Console) -> list[StackStatus]:
    """Return how this project's stacks are, and those that other projects have up."""
    projects = all_projects()
    if project:
        own_id = project.known_id()
        projects = [project, *(each for each in projects if each.ensure_id() != own_id)]
    stacks = [(project, name) for name in list_stacks(project)] if project else []
    for each in projects:
        stacks += [(each, machine.stack) for machine in records.load(each, strict=each is project)]
    for each in projects:
        stacks += [(each, record.stack) for record in records.damaged(each) if record.stack]
        stacks += [(each, record.stack) for record in volume_records.load(each)]

    def inspect(place: tuple[Project, str]) -> StackStatus:
        stack = _open_sparing_pulumi(*place)
        with logging_in(stack, intent):
            return _inspect_stack(stack, intent)

    with console.working(), ThreadPoolExecutor(_STACKS_AT_ONCE) as pool:
        found = list(pool.map(inspect, dict.fromkeys(stacks)))
    warn_of_orphans(console)
    for each in projects:
        if not isinstance(each, Abandoned):  # the warning of orphans names those
            _warn_of_damage(each, console)
    return found


def _open_sparing_pulumi(project: Project, name: str) -> Stack:
    """Return a stack whose state is read only if Pulumi may know something of it."""
    by_records = Stack(project, name, PulumiState())
    if isinstance(project, Abandoned):
        return by_records
    if by_records.servers() or shared_backend() or name in own_stacks_in_use(project):
        return Stack(project, name)
    return by_records


def _inspect_stack(stack: Stack, intent: Intent) -> StackStatus:
    asked = list_asked(stack)
    # Before the hosts are asked, since their logins may still be under way.
    wanted = read_wanted(stack)
    is_on_cluster = any(traits_of(server.machine).queued for server in asked)
    with ThreadPoolExecutor(_SLURM_JOBS_AT_ONCE if is_on_cluster else _SERVERS_AT_ONCE) as pool:
        servers = list(pool.map(partial(_inspect_server, intent=intent), asked))
    for server in asked:
        volume_records.adopt(stack.project, server.machine)
    metered = {each.stack for each in records.load(stack.project) if traits_of(each).metered}
    found = StackStatus(
        stack.project,
        stack.name,
        _running_replicas_first(servers) or [_describe_absent(stack)],
        has_lost_records=bool(stack.lost_records()),
        also_rented=sorted(metered - {stack.name}),
        volumes=survey_volumes(stack.project, stack.name),
        front=find_front(stack),
    )
    return found if stack.replica else _compare_with_wanted(stack, found, wanted)


def _running_replicas_first(servers: list[ServerStatus]) -> list[ServerStatus]:
    """Put each server's ended replicas after its others, so that commands mean the same first."""
    names = [each.server_name for each in servers]
    return sorted(servers, key=lambda each: (names.index(each.server_name), each.is_gone))


def _compare_with_wanted(stack: Stack, found: StackStatus, wanted: ReplicasSpec) -> StackStatus:
    """Add what is missing by the stack file, or that the stack sleeps."""
    first = found.servers[0]
    if first.server_name != DEFAULT_NAME:
        return found
    running = [each.replica for each in found.replicas if not each.is_gone]
    state = stack.state()
    if running or wanted.min or found.has_lost_records or state.unreadable or state.busy:
        return replace(found, missing=list_missing(wanted, running))
    wakes = found.front is not None and may_rent(stack)
    first = replace(first, next_command=NextCommand("chat" if wakes else "front"))
    return replace(found, servers=[first, *found.servers[1:]], is_asleep=True, wakes=wakes)


def _describe_absent(stack: Stack) -> ServerStatus:
    if loss := stack.describe_lost_record():
        health = Health("broken", loss)
    else:
        health = Health("absent", stack.state().unreadable)
    return ServerStatus(
        health=health, meter=read_last_meter(stack), next_command=advise_without_machine(stack)
    )


def _inspect_server(server: Server, intent: Intent) -> ServerStatus:
    machine = server.machine
    if isinstance(server.stack.project, Abandoned):
        has_ended = server.target(intent).has_ended(machine)
        health = Health("gone" if has_ended else "broken", "its project's folder is gone")
    else:
        health = check_health(server, intent)
    return ServerStatus(
        name=server.name,
        machine=machine,
        health=health,
        is_billing=traits_of(machine).metered and health.state != "gone",
        meter=read_meter(server, health, intent),
        next_command=advise(server, health),
        diagnosis=_diagnose(server, health, intent),
        plan=server.require_deployment().plan if health.proof else None,
        build=_find_build(server, health.proof) if health.proof else None,
    )


def _diagnose(server: Server, health: Health, intent: Intent) -> Diagnosis | None:
    """Return why a server is not ready; or, of one that has restarted, what it had failed of."""
    has_restarted = health.proof and health.proof.pid != server.require_deployment().proof.pid
    if not (health.is_servers_fault or has_restarted):
        return None
    # Late, since it loads the planner and paramiko, which a sound server does not need.
    from llamalift.workflows.doctor.hosts import explain_health

    return explain_health(server, health, intent)


def _find_build(server: Server, proof: Proof) -> str | None:
    """Return the engine's version. An older proof names none; then the plan or the lock does."""
    if proof.build:
        return proof.build
    plan = server.require_deployment().plan
    if plan.source and route_info(proof.install).compiles:
        return plan.source.version
    observed = read_lock(server.stack.project.lock_file(server.stack.name)).observed
    return plan.engine.version or observed.default_version


def _warn_of_damage(project: Project, console: Console) -> None:
    for record in records.damaged(project):
        console.note(f"warning: {record}")
