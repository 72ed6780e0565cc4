"""What `reap` prints."""

from dataclasses import asdict

from llamalift.cli.render.hints import command
from llamalift.cli.render.output import Output
from llamalift.project.reap_state import timer_script
from llamalift.values.progress import duration
from llamalift.workflows.reap.reap import ReapResult
from llamalift.workflows.reap.schedulers import MINUTES
from llamalift.workflows.reap.sweep import Finding
from llamalift.workflows.reap.volumes import VolumeFinding

_TITLES = ("Machine", "Cloud", "Kind", "Age", "An hour", "Spend", "Stack", "Verdict")


def show_findings(output: Output, result: ReapResult, *, dry_run: bool) -> None:
    """Print all that bills, and then what went wrong."""
    for host in result.cleared_hosts:
        done = "Would remove" if dry_run else "Removed"
        output.say(f"{done} what a killed `bench` left on {host}.")
    if result.findings:
        output.columns(_TITLES, [_row(finding) for finding in result.findings])
    elif not result.problems:
        output.say("No machine is billing.")
    for found in result.volumes:
        output.say(f"Also billing: the volume {found.volume}. {_advise_on_volume(found)}")
    for cost in result.other_costs:
        output.say(f"Also billing on {cost}.")
    for problem in result.problems:
        output.note(f"error: {problem}")
    for warning in result.warnings:
        output.note(warning)


def show_conclusion(output: Output, result: ReapResult) -> None:
    """Print what there is to say of a new timer, and for --json the whole result."""
    if result.timer_notes is not None:
        output.say(
            f"A timer now runs `reap` every {MINUTES} minutes while this computer is awake. It "
            f"has a copy of your cloud variables in {timer_script()}, which only you can read."
        )
        for note in result.timer_notes:
            output.note(note)
    machines = [
        {**asdict(finding), "age_seconds": _whole_age(finding), "spend_usd": finding.spend()}
        for finding in result.findings
    ]
    volumes = [
        {
            **found.volume.summary(),
            "stack": found.stack,
            "project": str(found.project.last_root) if found.project else None,
        }
        for found in result.volumes
    ]
    output.result(
        {
            "machines": machines,
            "volumes": volumes,
            "other_costs": result.other_costs,
            "problems": result.problems,
        }
    )


def _advise_on_volume(found: VolumeFinding) -> str:
    if found.project and found.stack and found.has_checkout:
        return f"`{command(found.project, found.stack, 'down --purge')}` deletes it."
    return "No project here has it. If nobody needs it, delete it in the cloud's console."


def _row(finding: Finding) -> list[str]:
    age = finding.age()
    return [
        finding.id or "(no answer yet)",
        finding.cloud,
        finding.kind or "?",
        "?" if age is None else duration(age),
        _dollars(finding.price),
        _dollars(finding.spend()),
        finding.stack or "",
        f"{finding.verdict}: {finding.why}",
    ]


def _whole_age(finding: Finding) -> int | None:
    age = finding.age()
    return None if age is None else round(age)


def _dollars(usd: float | None) -> str:
    return "?" if usd is None else f"${usd:.2f}"
