"""Finding a stack's volumes in its clouds' lists."""

import time
from collections.abc import Iterable
from dataclasses import dataclass, field

from llamalift.clouds import open_cloud
from llamalift.debug import log_swallowed, suppress
from llamalift.errors import BadInput, LlamaliftError
from llamalift.project.project import Project
from llamalift.spec.fields import Section
from llamalift.spec.load import load_sections, names_setting
from llamalift.spec.sections.machine import MachineSpec
from llamalift.targets.errors import OtherAccount
from llamalift.targets.volumes import records
from llamalift.targets.volumes.names import is_of_stack, shorten_stack, stack_named_in
from llamalift.values.machine import Volume


@dataclass(frozen=True)
class FoundVolumes:
    """What is known of a stack's volumes."""

    own: list[Volume] = field(default_factory=list)
    namesakes: list[Volume] = field(default_factory=list)
    """Those of another project's stack of the same name, such as a second clone's."""
    problem: LlamaliftError | None = None
    """Why a cloud could not tell. `own` is then what the records say."""


class _MachineSection(Section):
    machine: MachineSpec


def find_volumes(project: Project, stack: str, wanted: MachineSpec | None) -> FoundVolumes:
    """Ask wherever a record or `machine.volume` says that the stack may have a volume.

    The records are brought in line with the answers.
    """
    recorded = records.load(project, stack)
    places: set[tuple[str, str | None]] = {(r.volume.cloud, r.volume.region) for r in recorded}
    if wanted and wanted.volume:
        # A record's region spares asking all the others.
        unrecorded = set(clouds_with_volumes(wanted)) - {cloud for cloud, _ in places}
        places |= {(cloud, None) for cloud in unrecorded if open_cloud(cloud).has_key()}
    listed = {
        volume.id: volume
        for cloud, region in sorted(places, key=str)
        for volume in open_cloud(cloud, region).volumes()
    }.values()
    names = {record.volume.name for record in recorded}
    own = [each for each in listed if each.name in names or is_of_stack(each, project, stack)]
    remember(project, stack, own)
    for record in recorded:
        if record.volume.name not in {volume.name for volume in own}:
            _forget_if_gone(project, record)
    alike = [volume for volume in listed if stack_named_in(volume) == shorten_stack(stack)]
    return FoundVolumes(own, [volume for volume in alike if volume not in own])


def survey_volumes(project: Project, stack: str) -> FoundVolumes:
    """Find a stack's volumes, whatever has become of its file. A failure is returned."""
    try:
        return find_volumes(project, stack, _read_wanted(project, stack))
    except LlamaliftError as error:
        log_swallowed(error)
        return FoundVolumes(records.recorded_volumes(project, stack), problem=error)


def remember(project: Project, stack: str, listed: Iterable[Volume]) -> None:
    """Record the stack's volumes that a cloud has listed, unless the records say just that."""
    known = {record.volume.name: record for record in records.load(project, stack)}
    for volume in listed:
        record = known.get(volume.name)
        if record is None:
            account = open_cloud(volume.cloud, volume.region).account()
            record = records.VolumeRecord(stack=stack, volume=volume, account=account)
            records.save(project, record)
        elif record.volume != volume or record.listed_by:
            records.save(project, record.model_copy(update={"volume": volume, "listed_by": 0}))


def clouds_with_volumes(wanted: MachineSpec) -> tuple[str, ...]:
    """Return those of the stack's clouds that have volumes."""
    return tuple(row.name for row in wanted.cloud_rows if "volume" in row.keys)


def _forget_if_gone(project: Project, record: records.VolumeRecord) -> None:
    """Drop the record of a volume that is not listed, if the list is late enough and its own."""
    volume = record.volume
    if time.time() < record.listed_by:
        return
    account = open_cloud(volume.cloud, volume.region).account()
    if set(record.account.split()).isdisjoint(account.split()):
        raise OtherAccount(
            f"The volume {volume} was made by another {volume.cloud} account than this key's, and "
            "may still be billing.",
            remedy="Use that account's key. If you know that it is deleted, run "
            f"`llamalift down -s {record.stack} --forget`.",
        )
    records.forget(project, volume)


def _read_wanted(project: Project, stack: str) -> MachineSpec | None:
    """Return the stack file's `machine`, if that asks for a volume and can be read."""
    with suppress(BadInput):
        path = project.stack_file(stack)
        if names_setting(path, "machine.volume"):
            return load_sections(_MachineSection, path).machine
    return None
