"""Starting one replica with Pulumi. It runs in a process of its own, as an `up` does.

So `down` can interrupt it, and it sees its machine guarded or stopped even if the front is killed.
"""

import signal
import sys
import time
from collections.abc import Collection
from contextlib import AbstractContextManager, closing, nullcontext
from pathlib import Path
from typing import Literal

from llamalift.debug import redact, start_logging, suppress
from llamalift.errors import BadInput, LlamaliftError, as_llamalift_error
from llamalift.infra.driver.ended import tell_pulumi
from llamalift.infra.driver.events import Busy
from llamalift.infra.driver.program import NO_PORTS, Ports
from llamalift.infra.driver.running import running_up
from llamalift.infra.driver.workspace import Workspace
from llamalift.infra.hook_digests import hook_name
from llamalift.infra.properties import KEYS, MACHINE, REPLICA, SERVER
from llamalift.infra.sidecar.handover import hand_over
from llamalift.infra.sidecar.process import Sidecar
from llamalift.plan.plan import Plan
from llamalift.planner.planning import StackPlanner
from llamalift.planner.replicas import plan_replicas
from llamalift.project import keys, records
from llamalift.project.agreement import Permit, PermitFiles, terms_of
from llamalift.project.project import DEFAULT_NAME, Project
from llamalift.spec.load import load_spec
from llamalift.spec.stack import Spec
from llamalift.values.base import Value
from llamalift.values.console import Console
from llamalift.values.intent import Agreement, ApprovedLaunch, Intent, ReplicaChoice
from llamalift.values.machine import replica_name
from llamalift.values.progress import Report
from llamalift.workflows.front.scaling.decide import FAILED, STAY_SECONDS, find_price_limit
from llamalift.workflows.front.scaling.survey import read_histories, read_replicas
from llamalift.workflows.stack import Server, Stack
from llamalift.workflows.up.consent import Consent
from llamalift.workflows.up.pulumi_run import PulumiRun
from llamalift.workflows.up.volume import VolumeQuestion


class StartOrder(Value):
    """What the front hands to the process."""

    format: Literal[1] = 1
    root: str
    stack: str
    replica: int
    deadline: float | None = None


class StartNews(Value):
    """A line that the process sends back."""

    kind: Literal["status", "note", "failure", "too dear"]
    text: str = ""
    price: float = 0
    """With `too dear`, the least USD an hour for which the budget would need room."""


class _TooDear(LlamaliftError):
    def __init__(self, price: float) -> None:
        super().__init__(f"front.daily_budget has no room for a machine at ${price:.2f} an hour.")
        self.price = price


def start_replica(stack: Stack, order: StartOrder, console: Console) -> None:
    """Rent, set up and prove one replica, and change nothing else. After a failure it is stopped.

    All that the front's decision rested on is read again, since an `up` may have come between.
    """
    project = stack.project
    name = replica_name(DEFAULT_NAME, order.replica)
    with closing(Sidecar(project)) as sidecar, running_up(project, stack.name):
        permit = PermitFiles(project, stack.name).require_in_force()
        spec = _load_agreed_spec(stack, permit)
        pulumi = PulumiRun.prepare(stack, spec, console, None)
        recorded = read_replicas(project, stack.name)
        if order.replica in recorded or len(recorded) >= permit.replicas.max:
            return
        running = _list_running(stack, pulumi.workspace, recorded)
        plans = _plan_beside(stack, spec, order.replica, running, console)
        launch = _approve_launch(stack, name, plans[name], permit, console)
        intent = Intent(
            agreement=Agreement(
                project=project.ensure_id(), stack=stack.name, launches={name: launch}
            ),
            replicas=ReplicaChoice(stack=stack.name, numbers=(*running, order.replica)),
        )
        hooks = (hook_name(name, number + 1) for number in range(len(spec.hooks)))
        targets = [f"**{kind}::{name}" for kind in (REPLICA, MACHINE, SERVER)]
        targets += [f"**command:**::{hook}" for hook in hooks]
        # With hooks, the state still names the replica's last machine.
        refresh = any(each.name == name for each in stack.state().machines.values())
        ports = hand_over(sidecar, spec, plans, intent, keys.wanted(project, spec, rotate=()))
        try:
            with closing(sidecar):
                run_targets(
                    stack, pulumi.workspace, intent, targets, console, refresh=refresh, ports=ports
                )
            _hand_on_deadline(stack, name, order.deadline)
        except Busy:
            raise  # any machine of that name is another computer's launch
        except (Exception, KeyboardInterrupt) as error:
            # Both the front and a `down` may tell it to end, and the stop must not be cut short.
            signal.signal(signal.SIGTERM, lambda *_: None)
            failure = as_llamalift_error(error)
            if outcome := _stop_after_failure(stack, name, console):
                failure.note(outcome)
            raise failure from None


def make_keys(stack: Stack, workspace: Workspace, console: Console) -> None:
    """Have Pulumi make the stack's keys, or bring them up to date, with no replica."""
    intent = Intent(
        agreement=Agreement(project=stack.project.ensure_id(), stack=stack.name, launches={}),
        replicas=ReplicaChoice(stack=stack.name, numbers=()),
    )
    targets = [f"**{kind}::{DEFAULT_NAME}" for kind in ("llamalift:index:LlamaServer", KEYS)]
    run_targets(stack, workspace, intent, targets, console, refresh=False)


def run_targets(
    stack: Stack,
    workspace: Workspace,
    intent: Intent,
    targets: list[str],
    console: Console,
    *,
    refresh: bool,
    ports: Ports = NO_PORTS,
) -> None:
    """Run `pulumi up` for the resources whose URNs match, and leave all others as they are."""

    def show(message: str, *, ephemeral: bool) -> None:
        if ephemeral:
            console.status(message)
        else:
            console.note(message)

    workspace.recover(stack.name, pending=stack.state().pending)
    try:
        workspace.up(stack.name, intent, show, refresh=refresh, targets=targets, ports=ports)
    finally:
        stack.forget_state()


def _load_agreed_spec(stack: Stack, permit: Permit) -> Spec:
    spec = load_spec(stack.project.stack_file(stack.name))
    wanted = Permit.for_spec(spec)
    if not wanted or wanted.stack_file != permit.stack_file:
        raise _edited(stack, "The stack file has changed since the last `up` or `front`.")
    return spec


def _edited(stack: Stack, cause: str) -> BadInput:
    return BadInput(cause, remedy=f"Undo that, or run `llamalift up -s {stack.name}`.")


def _list_running(
    stack: Stack, workspace: Workspace, recorded: Collection[int]
) -> dict[int, Server]:
    """Return the replicas that are set up, once those that were stopped are out of the state."""
    state = stack.reload(workspace)
    if problem := state.unreadable or stack.describe_lost_record():
        raise LlamaliftError(problem)
    if DEFAULT_NAME not in state.keys:
        raise BadInput("The stack has no keys.", remedy=f"Run `llamalift up -s {stack.name}`.")
    ended = {h.machine.id for h in read_histories(stack.project, stack.name) if h.ended_at}
    unrecorded = [s.machine for n, s in stack.replicas().items() if n not in recorded]
    for machine in unrecorded:
        if machine.id not in ended and not stack.target(machine, Intent()).is_gone(machine):
            raise LlamaliftError(
                f"{machine} has no launch record here, and may be running.",
                remedy=f"Run `llamalift up -s {stack.name}`.",
            )
    if unrecorded:
        tell_pulumi(stack.project, stack.name, [str(each.id) for each in unrecorded])
        stack.reload(workspace)
    return {
        number: server
        for number, server in stack.replicas().items()
        if number in recorded and server.deployment and server.machine.id not in ended
    }


def _plan_beside(
    stack: Stack, spec: Spec, replica: int, running: dict[int, Server], console: Console
) -> dict[str, Plan]:
    """Return each replica's plan by the lock file, if the new one serves what the others do."""
    project = stack.project
    planner = StackPlanner(project, Intent(locked=True), commit=True, report=console.report("plan"))
    plan = planner.plan_server(
        spec, stack=stack.name, name=DEFAULT_NAME, lock_file=project.lock_file(stack.name)
    )
    choice = ReplicaChoice(stack=stack.name, numbers=(*running, replica))
    plans = plan_replicas(project, spec, plan, choice)
    for number, server in running.items():
        wanted = plans[server.name].on(server.machine)
        if server.require_deployment().plan.server_digest() != wanted.server_digest():
            raise _edited(stack, f"The stack file or its lock has changed beside replica {number}.")
    return plans


def _approve_launch(
    stack: Stack, name: str, plan: Plan, permit: Permit, console: Console
) -> ApprovedLaunch:
    """Return leave to rent any of today's offers that the budget has room for."""
    console.status("machine: looking for offers")
    volume = VolumeQuestion.prepare(stack, name, plan, Consent(stack, Intent(yes=True), console))
    offers = volume.list_offers(console.note, by_name=False)
    most = find_price_limit(permit, read_histories(stack.project, stack.name), time.time())
    costs = {each: each.price + each.download_cost * 3600 / STAY_SECONDS for each in offers}
    affordable = [each for each in offers if costs[each] <= most]
    if not affordable:
        raise _TooDear(min(costs.values()))
    price = max(each.price for each in affordable)
    launch = ApprovedLaunch(terms=terms_of(plan), price=price, by_front=True)
    return volume.settle(affordable, launch)[1]


def _stop_after_failure(stack: Stack, name: str, console: Console) -> str | None:
    """Stop whatever the start has launched, and say how that went."""
    machine = records.find(stack.project, stack.name, name)
    if not (machine and machine.by_front):
        return None
    # Its kept folders may be only half put back, so they must not replace the last copy.
    target = stack.target(machine, Intent(discard=True))
    try:
        released = target.release(machine, console.report("machine"), FAILED)
    except LlamaliftError as error:
        return str(error)
    return target.describe_released(released) if machine.is_launched else None


def _hand_on_deadline(stack: Stack, name: str, deadline: float | None) -> None:
    """Have a replacement end when the machine that it replaces would have."""
    machine = records.find(stack.project, stack.name, name, strict=True)
    if deadline and machine and machine.by_front:
        target = stack.target(machine, Intent())
        if end := target.ends_at(machine):
            target.extend(machine, deadline - end)


class _PipeConsole:
    def confirm(self, question: str) -> None:
        raise BadInput(f"Nobody is there to answer: {question}")

    def note(self, text: str) -> None:
        _send(StartNews(kind="note", text=redact(text)))

    def advise(self, text: str) -> None:
        self.note(text)

    def status(self, line: str) -> None:
        _send(StartNews(kind="status", text=redact(line)))

    def report(self, step: str) -> Report:
        return lambda progress: self.status(f"{step}: {progress.text}")

    def working(self) -> AbstractContextManager[None]:
        return nullcontext()


def _send(news: StartNews) -> None:
    with suppress(OSError):  # the start goes on without the front
        sys.stdout.write(f"{news.model_dump_json()}\n")
        sys.stdout.flush()


def main(order_text: str) -> None:
    """Carry out one order, and tell how it went on standard output."""
    start_logging()
    order = StartOrder.model_validate_json(order_text)
    try:
        start_replica(Stack(Project(Path(order.root)), order.stack), order, _PipeConsole())
    except _TooDear as error:
        _send(StartNews(kind="too dear", text=str(error), price=error.price))
    except (Exception, KeyboardInterrupt) as error:
        _send(StartNews(kind="failure", text=redact(str(as_llamalift_error(error)))))


if __name__ == "__main__":
    main(sys.argv[1])
