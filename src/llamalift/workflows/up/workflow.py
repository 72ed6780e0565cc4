"""The story of `up`: check, plan, decide, confirm, apply."""

import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import replace

from llamalift.clouds import open_cloud
from llamalift.errors import Cancelled, LlamaliftError
from llamalift.files import is_locked
from llamalift.infra.driver.config import refuse_unread_config
from llamalift.infra.driver.program import is_standard
from llamalift.infra.driver.running import running_up, up_file
from llamalift.plan.changes.change import KeyChange
from llamalift.plan.plan import Plan
from llamalift.planner.lease import within_lease
from llamalift.planner.planning import StackPlanner
from llamalift.planner.preflight import before_renting
from llamalift.project import keys, records
from llamalift.project.project import DEFAULT_NAME
from llamalift.provision.convert.request import EarlyRequest
from llamalift.provision.deploy import make_models
from llamalift.spec.load import at_lines, load_spec
from llamalift.spec.stack import Spec
from llamalift.targets.front_link import FrontLink
from llamalift.targets.kinds import traits_of
from llamalift.values.console import Console
from llamalift.values.intent import Intent
from llamalift.values.machine import replica_name, split_replica_name
from llamalift.workflows.billing import mentioning_bills, warn_of_orphans
from llamalift.workflows.changes import compare_hooks, compare_secrets, is_set_up
from llamalift.workflows.reap import timer
from llamalift.workflows.serving.connect import open_tunnel
from llamalift.workflows.stack import Stack
from llamalift.workflows.up.consent import Consent
from llamalift.workflows.up.head_start import HeadStart, starting_ahead
from llamalift.workflows.up.ownership import take_over
from llamalift.workflows.up.permit import PermitQuestion
from llamalift.workflows.up.proposal import propose_changes
from llamalift.workflows.up.pulumi_run import PulumiRun
from llamalift.workflows.up.replicas import choose_for_stack, stop_surplus
from llamalift.workflows.up.result import UpResult, describe_result


def up(
    stack: Stack,
    intent: Intent,
    console: Console,
    *,
    connect: bool = False,
    head_start: HeadStart | None = None,
    on_apply: Callable[[], None] = lambda: None,
) -> UpResult:
    """Create the stack's servers, or repair them, and return what is then proven to be up.

    Nothing is rented or erased before the user has agreed to it. Whatever fails, the error names
    each machine that is still billing. With `connect`, a tunnel to the first server is left open.
    `head_start` is for a caller that could start it sooner. `on_apply` is called before anything is
    changed.
    """
    started = time.time()
    project = stack.project
    # A price or an agreement from the variables is for plain Pulumi. Here the user is asked.
    intent = intent.having(agreed_price=None, agreement=None)
    consent = Consent(stack, intent, console)

    with mentioning_bills(stack, intent), at_lines(project.stack_file(stack.name)):
        spec = load_spec(project.stack_file(stack.name))
        spec = within_lease(spec, project, stack.name, intent)
        starting = nullcontext(head_start) if head_start else starting_ahead(project, stack.name)
        with starting as ahead, _as_only_up(stack, spec, console) as has_waited:
            wanted_keys = keys.wanted(project, spec, rotate=intent.rotate)
            warn_of_orphans(console)

            with _saying_if_nothing_was_rented(stack, spec):
                # Check: refuse what cannot work, and fetch Pulumi if this computer has none.
                _refuse_unusable_settings(stack, spec)
                export = None if has_waited else ahead.export
                pulumi = PulumiRun.prepare(stack, spec, console, export)

                # Plan: resolve the models and the engine, and write the lock file. A Pulumi
                # program of the user's own may declare more servers than the stack file's.
                with pulumi.reading_state():
                    plan = _plan_stack_file(stack, spec, consent)
                if not (intent.replicas and intent.replicas.stack == stack.name):
                    intent = intent.having(replicas=choose_for_stack(stack, spec, intent))
                plans = pulumi.list_declared_servers(plan, intent)

                # Decide: keep, start, create or replace each server's machine.
                # What differs from a server that runs is shown, with its cost.
                unplanned = _compare_unplanned(stack, spec, wanted_keys)
                proposal = propose_changes(stack, plans, consent, unplanned)

                # Confirm: one question covers every machine, and what the front may rent later.
                permit = PermitQuestion.for_up(stack, spec, intent, console)
                agreement = consent.confirm([*proposal.actions, *permit.phrases], proposal.launches)
                if any(split_replica_name(name)[0] == DEFAULT_NAME for name in proposal.launches):
                    _make_models_for_successor(stack, next(iter(plans.values())), intent, console)

            # Apply: Pulumi rents what was agreed to and no more, sets it up, and proves it.
            on_apply()
            take_over(stack, intent, console)
            stop_surplus(stack, proposal.surplus, intent, console)
            front = FrontLink(project, stack.name)
            # Prices may have moved while the user read the question.
            listing = proposal.listing if intent.yes else None
            agreed = intent.having(agreement=agreement, listing=listing)
            try:
                run = pulumi.apply(proposal, agreed, wanted_keys, ahead.sidecar)
            except LlamaliftError:
                front.announce_change(wait=False)
                raise
            permit.settle()
            front.announce_change(wait=run.changed)
        result = describe_result(pulumi.read_stack_after(run), started, changed=run.changed)
        result = replace(result, changes=proposal.changes)

    if connect and result.plan.base_url:
        return _add_connection(result, stack, intent, console)
    return result


@contextmanager
def _as_only_up(stack: Stack, spec: Spec, console: Console) -> Iterator[bool]:
    """Wait for any other `up` of the stack, and yield whether there was one."""
    has_to_wait = is_locked(up_file(stack.project, stack.name))
    if has_to_wait:
        console.note(f"Waiting for another `up` of the stack {stack.name} to end.")
    # The timer must run before a set-up that may fail, and leave a machine for it to stop.
    if traits_of(spec).billed and (news := timer.revive()):
        console.note(news)
    with running_up(stack.project, stack.name):
        yield has_to_wait


def _saying_if_nothing_was_rented(stack: Stack, spec: Spec) -> AbstractContextManager[None]:
    """Return a block whose errors say that nothing was rented, if the stack has no machine yet."""
    if traits_of(spec).billed and not records.load(stack.project, stack.name):
        return before_renting()
    return nullcontext()


def _refuse_unusable_settings(stack: Stack, spec: Spec) -> None:
    """Refuse Pulumi settings that would be ignored, and credentials that would prompt."""
    refuse_unread_config(stack.project, stack.name)
    for cloud in spec.machine.cloud_rows:
        open_cloud(cloud.name).require_unattended_credentials()


def _plan_stack_file(stack: Stack, spec: Spec, consent: Consent) -> Plan:
    """Return the plan of the stack file's server. Fitting a model to a GPU may wait for stock."""
    report = consent.console.report("models")
    planner = StackPlanner(stack.project, consent.intent, commit=True, report=report)
    lock_file = stack.project.lock_file(stack.name)
    return consent.run_when_in_stock(
        lambda: planner.plan_server(spec, stack=stack.name, name=DEFAULT_NAME, lock_file=lock_file),
        [replica_name(DEFAULT_NAME, index + 1) for index in range(max(spec.replicas.min, 1))],
        spec,
    )


def _compare_unplanned(stack: Stack, spec: Spec, wanted_keys: keys.Wanted) -> list[KeyChange]:
    """Return the changes to secrets and hooks, unless the program may set them otherwise."""
    if not (stack.state().deployments and is_standard(stack.project)):
        return []
    server = next(filter(is_set_up, stack.replicas().values()), None)
    if server is None:
        return []
    return [*compare_secrets(server, spec, wanted_keys), *compare_hooks(server, spec)]


def _make_models_for_successor(stack: Stack, plan: Plan, intent: Intent, console: Console) -> None:
    """Convert what this computer converts while the machine that is to be replaced still serves.

    The provider would do it before it rents, but by then Pulumi has ended the old machine.
    """
    if not (traits_of(plan).billed and records.load(stack.project, stack.name)):
        return
    request = EarlyRequest(
        plan=plan,
        lock_file=stack.project.lock_file(stack.name),
        locked=intent.locked,
        report=console.report("models"),
    )
    with console.working():
        for text in make_models(request):
            console.note(f"models: {text}")


def _add_connection(result: UpResult, stack: Stack, intent: Intent, console: Console) -> UpResult:
    """Open the tunnel. A failure is returned, so that the user still hears of the ready stack."""
    try:
        with mentioning_bills(stack, intent):
            return replace(result, connection=open_tunnel(stack, intent, console))
    except LlamaliftError as error:
        return replace(result, connect_failure=error)
    except OSError as error:
        return replace(result, connect_failure=LlamaliftError(str(error)))
    except KeyboardInterrupt:
        return replace(result, connect_failure=Cancelled())
