"""`up`."""

import os
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from pathlib import Path

from llamalift.cli.billing import doubts, notices, warn_of_orphans
from llamalift.cli.consent import Consent
from llamalift.cli.ready import summarise
from llamalift.cli.render.output import Output
from llamalift.errors import LlamaliftError
from llamalift.files import is_locked
from llamalift.infra.driver.config import refuse_unread_config
from llamalift.infra.driver.locks import holders
from llamalift.infra.driver.program import SURVEY_VARIABLE, is_standard, read_declared
from llamalift.infra.driver.running import running_up, up_file
from llamalift.infra.driver.workspace import Busy, Export, Outcome, PulumiFailed, Workspace
from llamalift.plan.plan import Plan
from llamalift.planner.planning import plan_spec
from llamalift.planner.preflight import PRICE_VARIABLE, REPLACE_VARIABLE, before_renting
from llamalift.project import keys, records
from llamalift.project.project import DEFAULT_NAME, Project
from llamalift.spec.load import at_lines, load_spec
from llamalift.spec.stack import Spec
from llamalift.storage.aws_session import open_session, refuse_mfa_profile
from llamalift.targets.polling import ticks
from llamalift.targets.rented.boot import after_failure
from llamalift.targets.rented.stock import WAIT_VARIABLE
from llamalift.values.intent import AGREEMENT_VARIABLE
from llamalift.workflows.reap import timer
from llamalift.workflows.stack import StackState


def bring_up(
    output: Output,
    project: Project,
    stack: str,
    yes: bool,
    replace: bool,
    wait: bool,
    export: Export | None,
    connect: bool = False,
) -> None:
    started = time.time()
    for name, given in {REPLACE_VARIABLE: replace, WAIT_VARIABLE: wait}.items():
        if given:
            os.environ[name] = "1"
    os.environ.pop(PRICE_VARIABLE, None)  # it is for plain Pulumi, and here the question sets it
    try:
        with at_lines(project.stack_file(stack)):
            spec, turn = load_spec(project.stack_file(stack)), up_file(project, stack)
            if is_locked(turn):
                output.note(f"Waiting for another `up` of the stack {stack} to end.")
                export = None
            # Before a set-up that may fail and leave a machine for it to stop.
            if spec.machine.rented and (outcome := timer.revive()):
                output.note(outcome)
            with running_up(project, stack):
                state, changed = _bring_up(output, project, stack, spec, yes, export)
            summarise(output, state, changed, started, connect)
    except LlamaliftError as error:
        # Whatever failed, a machine that bills is mentioned.
        unsaid = [each for each in notices(project, stack) if each not in str(error)]
        unsaid += doubts(project, stack) if "got no answer" not in str(error) else []
        error.notes += unsaid
        raise


def _bring_up(
    output: Output, project: Project, stack: str, spec: Spec, yes: bool, export: Export | None
) -> tuple[StackState, bool]:
    secrets = keys.wanted(project, spec.server)
    warn_of_orphans(output)
    fresh = spec.machine.rented and not records.load(project, stack)
    consent, report = Consent(output, project, yes), output.report("models")
    with ThreadPoolExecutor(1) as beside:
        with before_renting() if fresh else nullcontext():
            refuse_unread_config(project, stack)
            if "aws" in spec.machine.clouds:
                refuse_mfa_profile(open_session())
            with output.working():
                workspace = Workspace(project, spec.mirrors.conda, output.report("pulumi"))
                if _await_pulumi(output, project, stack):
                    export = None
            loading = beside.submit(StackState.load, project, stack, workspace, export)
            plan = consent.once_in_stock(
                lambda: plan_spec(project, spec, project.lock_file(stack), True, report),
                DEFAULT_NAME,
                spec,
            )
            with output.working():
                if not (state := loading.result()).exists:
                    workspace.create_stacks([stack])
                standard = is_standard(project)
                plans = {DEFAULT_NAME: plan} if standard else _survey(output, workspace, stack)
            agreement, kept = consent.settle(plans, state)
            workspace.variables[AGREEMENT_VARIABLE] = agreement.model_dump_json()
        with output.working():
            output.status("pulumi: comparing the stack with its machine")
            if state.pending:
                workspace.recover(stack, pending=True)
            # A refresh would ask the cloud what we just have. The host is asked side by side.
            same = kept and list(plans) == [DEFAULT_NAME] and state.serves(plans[DEFAULT_NAME])
            same = same and keys.are_current(state.keys, secrets)
            checking = beside.submit(state.still_proven) if same else None
            refresh = not checking and bool(state.machines or state.foreign or state.unreadable)
            outcome = _run(output, workspace, stack, plans, refresh=refresh)
            if checking and not checking.result():
                outcome = _run(output, workspace, stack, plans, refresh=True)
    return state.after(outcome, workspace), outcome.changed


def _survey(output: Output, workspace: Workspace, stack: str) -> dict[str, Plan]:
    """Return the plan of each server that a program of the user's own declares, by its name."""

    def show_progress(message: str, ephemeral: bool) -> None:
        # The real run says the rest again.
        if ephemeral:
            output.status(message)

    output.status("pulumi: finding the machines that the program declares")
    with tempfile.TemporaryDirectory() as folder:
        workspace.preview(stack, show_progress, {SURVEY_VARIABLE: folder})
        return read_declared(Path(folder))


def _await_pulumi(output: Output, project: Project, stack: str) -> bool:
    """Wait for one that runs on this computer. Returns whether there was one."""
    waited = False
    for _ in ticks(float("inf"), 1):
        if not any(holder.here and not holder.dead for holder in holders(project, stack)):
            break
        waited = True
        output.status("pulumi: waiting for another Pulumi that is changing this stack")
    return waited


def _run(
    output: Output, workspace: Workspace, stack: str, plans: dict[str, Plan], *, refresh: bool
) -> Outcome:
    try:
        return workspace.up(stack, output.message, refresh)
    except PulumiFailed as error:
        # Also when what failed is a resource of the user's own, or Pulumi itself.
        if not isinstance(error, Busy):
            said = _stop_after_failure(output, workspace.project, stack, plans)
            error.notes += said
        raise


def _stop_after_failure(
    output: Output, project: Project, stack: str, plans: dict[str, Plan]
) -> list[str]:
    """Stop each machine whose own guard has `on_failure: destroy`, and say how that went."""
    names = [name for name, plan in plans.items() if plan.guard.on_failure == "destroy"]
    said = []
    for machine in records.load(project, stack):
        if machine.name in names and machine.metered and machine.id:
            key = StackState.load(project, stack).ssh_key_of(machine)
            report = output.report("machine")
            said.append(after_failure(project, machine, plans[machine.name], key, report))
    return said
