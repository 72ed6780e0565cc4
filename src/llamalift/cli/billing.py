"""Reminders of machines that bill."""

import time
from collections.abc import Iterable

from llamalift.bench.run.cleanup import left_billing
from llamalift.cli.render.hints import adapt
from llamalift.cli.render.output import Output
from llamalift.clouds import open_cloud
from llamalift.errors import LlamaliftError
from llamalift.onhost.server import strays
from llamalift.project import records
from llamalift.project.project import Abandoned, Project, all_projects
from llamalift.targets.rented.release import billing_notice, has_ended
from llamalift.values.machine import Machine


def notices(project: Project, stack: str) -> list[str]:
    rented = [machine for machine in records.load(project, stack) if machine.metered and machine.id]
    return [billing_notice(machine) for machine in rented if not has_ended(machine)]


def doubts(project: Project, stack: str) -> list[str]:
    return [
        f"A launch of {machine.offer or machine} got no answer, so it may be billing. "
        f"`llamalift up -s {stack}` and `llamalift down -s {stack}` both look for it."
        for machine in records.load(project, stack)
        if machine.unanswered
    ]


def warn_of_orphans(output: Output) -> bool:
    """Name what may still run for projects whose checkout is gone. Return whether there is any."""
    warnings = [_describe_orphan(each) for each in records.orphans() if _may_run(each)]
    for project in (each for each in all_projects() if isinstance(each, Abandoned)):
        remedy = "`llamalift reap` lists what is billing. Then delete that file."
        warnings += [f"{record} {remedy}" for record in records.damaged(project)]
    warnings += [str(left) for project in all_projects() for left in left_billing(project)]
    for warning in warnings:
        output.note(adapt(f"warning: {warning}", None))
    return bool(warnings)


def _describe_orphan(machine: Machine) -> str:
    what = f"{machine} may still be billing"
    if not machine.metered:
        what = f"the server of the stack {machine.stack} may still run on {machine}"
    remedy = f"down --machine {machine.id}` stops it" if machine.id else "reap` lists what is"
    return f"{what}, for a project whose folder was moved or deleted. `llamalift {remedy}."


def _may_run(machine: Machine) -> bool:
    """A cluster may be out of reach, and its job ends at its time limit, or with no server."""
    if machine.cloud == "local":
        return bool(strays.find(machine.label))
    if machine.job and not (machine.id and time.time() < (machine.job.ends_at or 0)):
        return False
    return not has_ended(machine)


def show_the_rest(output: Output, places: Iterable[tuple[str, str | None]]) -> list[str]:
    """What else bills on the accounts, each a cloud and a region, where a machine was stopped."""
    found = []
    for name, region in sorted(places, key=str):
        cloud = open_cloud(name, region)
        try:
            for each in cloud.billing():
                price = f"${each.price:.2f} an hour" if each.price else None
                details = ", ".join(filter(None, [each.kind, each.status.detail, price]))
                found.append(f"{name}: {each.id} ({details})")
            found += [f"{name}: {cost}" for cost in cloud.other_costs()]
        except LlamaliftError as error:
            output.note(f"warning: cannot tell what else bills on {name}. {error}")
    if found:
        output.say("Still billing on that account:\n  " + "\n  ".join(found))
    return found
