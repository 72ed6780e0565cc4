"""`down --machine ID`, which needs only the cloud's key."""

import re

from llamalift.cli.billing import show_the_rest
from llamalift.cli.output import Output
from llamalift.clouds import NAMES, open_cloud
from llamalift.clouds.protocol import STACK_TAG, Listed
from llamalift.errors import BadInput
from llamalift.project import records
from llamalift.project.project import all_projects
from llamalift.project.release import release, stop, tidy
from llamalift.values.machine import Machine


def stop_by_id(output: Output, machine_id: str, yes: bool, unprotect: bool) -> None:
    if not (machine_id := machine_id.strip()):
        raise BadInput("--machine is empty. Give a machine's id; `llamalift reap` lists them.")
    known = [(p, m) for p in all_projects() for m in records.load(p) if m.metered]
    project, record = next(((p, m) for p, m in known if m.id == machine_id), (None, None))
    if record and record.protect and not unprotect:
        raise BadInput(f"{record} is protected, so it was not stopped. To go on, add --unprotect.")
    if project and record and record.job:
        with output.working():
            if note := release(project, record, output.report("machine")):
                output.note(note)
        output.say(f"Slurm confirms that {record} has ended.")
        _result(output, record, [])
        return
    with output.working():
        name, listed = _find(machine_id, record)
    if listed:
        output.confirm(f"Stop {machine_id} on {name}? That erases its disk.", yes)
    label = listed.tags.get(STACK_TAG, "") if listed else ""
    machine = Machine(stack="", name="", label=label, cloud=name, id=machine_id)
    region, report = listed.region if listed else None, output.report("machine")
    with output.working():
        if project and record:
            if note := release(project, record, report):
                output.note(note)
        elif listed:
            stop(machine, report, open_cloud(name, region))
            if label:
                tidy(machine, report, open_cloud(name, region))
    said = f"Stopped {machine_id}" if listed else f"{machine_id} was stopped already"
    output.say(f"{said}; {name} confirms that it has ended.")
    _result(output, machine, show_the_rest(output, {(name, region)}))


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
