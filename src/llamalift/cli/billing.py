"""Reminders of machines that bill."""

from llamalift.cli.hints import adapt
from llamalift.cli.output import Output
from llamalift.project import records
from llamalift.project.project import Project
from llamalift.project.release import billing_notice, has_ended


def notices(project: Project, stack: str) -> list[str]:
    rented = [machine for machine in records.load(project, stack) if machine.offer and machine.id]
    return [billing_notice(machine) for machine in rented if not has_ended(machine)]


def warn_of_orphans(output: Output) -> None:
    for machine in (machine for machine in records.orphans() if not has_ended(machine)):
        warning = (
            f"warning: {machine} may still be billing, for a project whose folder was moved or "
            f"deleted. `llamalift down --machine {machine.id}` stops it."
        )
        output.note(adapt(warning, None))
