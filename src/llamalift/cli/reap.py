"""`reap` and `extend`."""

import time

from llamalift.bench.run.cleanup import KILLED, Sweep
from llamalift.cli.render.output import Output
from llamalift.errors import BadInput, LlamaliftError
from llamalift.infra.driver.ended import tell_pulumi
from llamalift.project import records
from llamalift.project.logins import known_key
from llamalift.project.project import Project, all_projects
from llamalift.project.reap_state import note_success, timer_script
from llamalift.targets.rented import guard
from llamalift.targets.rented.release import has_ended
from llamalift.values.machine import Machine
from llamalift.values.progress import duration, parse_duration
from llamalift.workflows.reap import timer
from llamalift.workflows.reap.sweep import Finding, Reaping
from llamalift.workflows.stack import StackState

_LONGEST_EXTENSION = 31 * 86400


def reap(output: Output, project: Project | None, dry_run: bool, install: bool) -> bool:
    """Returns whether everything could be asked and done."""
    if install and dry_run:
        raise BadInput("--install stops overdue machines from then on. Leave --dry-run out.")
    # Asking for the id makes a team's fresh checkout one of this computer's projects.
    here = {project.ensure_id(): project} if project and project.known_id() else {}
    projects = list(({each.ensure_id(): each for each in all_projects()} | here).values())
    reaping = Reaping(projects, _key_of, output.report("machine"), dry_run, state_of=_state_of)
    sweep = Sweep(reaping.report, dry_run)
    with output.working():
        for each in projects:
            sweep.project(each)
        reaping.run()
        for each, machine in reaping.ended:
            if warning := tell_pulumi(each, machine.stack, [str(machine.id)], outputs_only=True):
                reaping.warnings.append(warning)
    _add_swept(output, reaping, sweep)
    if reaping.findings:
        titles = ["Machine", "Cloud", "Kind", "Age", "An hour", "Spend", "Stack", "Verdict"]
        output.columns(titles, [_row(finding) for finding in reaping.findings])
    elif not reaping.problems:
        output.say("No machine is billing.")
    for cost in reaping.other_costs:
        output.say(f"Also billing on {cost}.")
    for problem in reaping.problems:
        output.note(f"error: {problem}")
    if not (reaping.blind or dry_run) and (warning := note_success(projects)):
        reaping.warnings.append(warning)
    for warning in reaping.warnings:
        output.note(warning)
    if install:
        _install(output, ready=not reaping.blind)
    output.result(
        {
            "machines": [finding.plain() for finding in reaping.findings],
            "other_costs": reaping.other_costs,
            "problems": reaping.problems,
        }
    )
    return not reaping.problems


def uninstall(output: Output) -> None:
    removed = timer.uninstall()
    output.say("Removed the timer, and its copy of your keys." if removed else "There is no timer.")
    output.result({"removed": removed})


def extend(output: Output, project: Project, stack: str | None, length: str) -> None:
    try:
        seconds = parse_duration(length)
    except ValueError as error:
        raise BadInput(str(error)) from None
    if not 0 < seconds <= _LONGEST_EXTENSION:
        raise BadInput(f"{length} is out of range. Extend by more than nothing, and up to 31d.")
    state = StackState.load(project, stack or _only_guarded(project))
    machine = state.require_machine()
    if has_ended(machine):
        raise LlamaliftError(f"{machine} has ended. Run `llamalift up -s {state.stack}`.")
    with output.working():
        if warning := guard.extend(project, machine, state.keys.get("ssh_key", ""), seconds):
            output.note(f"warning: {warning}")
    history = records.history_of(project, machine)
    end = guard.deadline(machine, history)
    left = (end or history.held_until) - time.time()
    words = "is stopped in" if end else "does not count as idle for"
    output.say(f"The machine of {state.stack} now {words} {duration(left)}.")
    output.result({"stack": state.stack, "deadline": end, "seconds_left": left})


def _add_swept(output: Output, reaping: Reaping, sweep: Sweep) -> None:
    """What a killed `bench` left is overdue, whatever its deadline."""
    reaping.problems += sweep.problems
    for overrun in sweep.overruns:
        output.note(f"warning: {overrun}")
    for project, machine in sweep.machines:
        if not machine.offer:
            done = "Would remove" if sweep.dry_run else "Removed"
            output.say(f"{done} what a killed `bench` left on {machine}.")
            continue
        found = Finding.of(project, machine, "overdue" if sweep.dry_run else "stopped", KILLED)
        others = [f for f in reaping.findings if (f.cloud, f.id) != (found.cloud, found.id)]
        reaping.findings = [found, *others]


def _install(output: Output, ready: bool) -> None:
    if not ready:
        output.note("error: the timer was not installed, since it would fail in the same way.")
        return
    with output.working():
        output.status("timer: waiting for its first run")
        notes = timer.install()
    output.say(
        f"A timer now runs `reap` every {timer.MINUTES} minutes while this computer is awake. It "
        f"has a copy of your cloud variables in {timer_script()}, which only you can read."
    )
    for note in notes:
        output.note(note)


def _only_guarded(project: Project) -> str:
    stacks = sorted({machine.stack for machine in records.load(project) if machine.limits})
    if len(stacks) != 1:
        raise BadInput(
            f"Name a stack with -s. Those that have a guard: {', '.join(stacks) or 'none'}."
        )
    return stacks[0]


def _key_of(project: Project, machine: Machine) -> str | None:
    key = known_key(project, machine)
    return key or StackState.load(project, machine.stack).ssh_key_of(machine)


def _state_of(project: Project, stack: str) -> list[Machine]:
    return list(StackState.load(project, stack).machines.values())


def _row(finding: Finding) -> list[str]:
    plain = finding.plain()
    return [
        finding.id or "(no answer yet)",
        finding.cloud,
        finding.kind or "?",
        "?" if plain["age_seconds"] is None else duration(plain["age_seconds"]),
        *("?" if usd is None else f"${usd:.2f}" for usd in (finding.price, plain["spend_usd"])),
        finding.stack or "",
        f"{finding.verdict}: {finding.why}",
    ]
