"""`down --machine ID`, which needs only the cloud's key."""

import re

from llamalift.cli.billing import show_the_rest
from llamalift.cli.down import describe_ending
from llamalift.cli.render.output import Output
from llamalift.clouds import NAMES, open_cloud
from llamalift.clouds.protocol import STACK_TAG, Listed
from llamalift.debug import suppress
from llamalift.errors import BadInput, LlamaliftError
from llamalift.infra.driver.backend import own_stacks_in_use, shared_backend
from llamalift.infra.driver.ended import tell_pulumi
from llamalift.project import records
from llamalift.project.project import Abandoned, Project, all_projects
from llamalift.targets.final_copy import last_copy
from llamalift.targets.rented.release import Ending, end_machine, has_ended, stop, tidy
from llamalift.values.machine import Machine
from llamalift.workflows.stack import StackState


def stop_by_id(output: Output, machine_id: str, yes: bool, unprotect: bool) -> None:
    """Stop one machine, Slurm job or server, whether or not anything here has heard of it."""
    if not (machine_id := machine_id.strip()):
        raise BadInput("--machine is empty. Give a machine's id; `llamalift reap` lists them.")
    project, record = _look_up(machine_id)
    if record and record.protect and not unprotect:
        raise BadInput(f"{record} is protected, so it was not stopped. To go on, add --unprotect.")
    if project and record and not record.offer:
        ending = _release(output, project, record)
        if ending.outcome == "unreachable":
            raise LlamaliftError(describe_ending(ending))
        output.say(describe_ending(ending))
        _result(output, record, [])
        return
    with output.working():
        name, listed = _find(machine_id, record)
    if listed:
        output.confirm(f"Stop {machine_id} on {name}? That erases its disk.", yes)
    label = listed.tags.get(STACK_TAG, "") if listed else ""
    machine = Machine(stack="", name="", label=label, cloud=name, id=machine_id)
    region, report = listed.region if listed else None, output.report("machine")
    if project and record:
        _release(output, project, record)
    elif listed:
        with output.working():
            stop(machine, report, open_cloud(name, region))
            if label:
                tidy(machine, report, open_cloud(name, region))
    said = f"Stopped {machine_id}" if listed else f"{machine_id} was stopped already"
    output.say(f"{said}; {name} confirms that it has ended.")
    _result(output, machine, show_the_rest(output, {(name, region)}))


def _look_up(machine_id: str) -> tuple[Project, Machine] | tuple[None, None]:
    """Return the machine of that id and its project, from a record or else from Pulumi's state."""
    projects = all_projects()
    recorded = {project: records.load(project) for project in projects}
    for project, machines in recorded.items():
        for machine in (each for each in machines if each.id == machine_id):
            return project, machine
    places = [
        (project, stack)
        for project, machines in recorded.items()
        for stack in own_stacks_in_use(project)
        if not isinstance(project, Abandoned)
        and (records.damaged(project, stack) or all(each.stack != stack for each in machines))
    ]
    with suppress(BadInput, OSError):
        if shared_backend():
            here = Project.find()
            places += [(here, stack) for stack in here.stacks()]
    for project, stack in places:
        for machine in StackState.load(project, stack).machines.values():
            if machine.id == machine_id:
                return project, machine
    return None, None


def _release(output: Output, project: Project, machine: Machine) -> Ending:
    report = output.report("machine")
    with output.working():
        if kept := last_copy(project, machine, None, has_ended, report):
            output.note(kept)
        ending = end_machine(project, machine, report, "it was taken down", None)
        ending.warn(tell_pulumi(project, machine.stack, [str(machine.id)]))
    for warning in ending.warnings:
        output.note(warning)
    return ending


def _result(output: Output, machine: Machine, billing: list[str]) -> None:
    result = {"stopped": [machine.summary()], "still_billing": billing}
    output.result({"stack": None, "state": "absent", **result})


def _find(machine_id: str, record: Machine | None) -> tuple[str, Listed | None]:
    """Its cloud; and unless it has ended, its entry in that cloud's list."""
    likely = record.cloud if record else _by_form(machine_id)
    keyed = [name for name in NAMES if name != likely and name != "aws"]
    names = [likely, *(name for name in keyed if open_cloud(name).has_key())]
    if len(names) > 1 and not open_cloud(likely).has_key():
        names.remove(likely)
    billing: list[str] = []
    for name in names:
        cloud = open_cloud(name, record.offer.region if record and record.offer else None)
        listed = {each.id: each for each in cloud.billing()}
        if machine_id in listed:
            return name, listed[machine_id]
        if status := cloud.status(machine_id):
            return name, None if status.state == "gone" else Listed(machine_id, status)
        billing += listed
    raise BadInput(
        f"This {' or '.join(names)} account has no machine {machine_id}. Billing now: "
        f"{', '.join(billing) or 'none'}."
    )


def _by_form(machine_id: str) -> str:
    if machine_id.startswith("i-"):
        return "aws"
    return "lambda" if re.fullmatch(r"[0-9a-f]{32}", machine_id) else "quantacloud"
