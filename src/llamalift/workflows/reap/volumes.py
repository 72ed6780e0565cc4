"""The volumes that `reap` lists. It never deletes one."""

from dataclasses import dataclass

from llamalift.clouds import open_cloud
from llamalift.project.project import Abandoned, Project
from llamalift.targets.volumes import records
from llamalift.targets.volumes.finding import remember
from llamalift.targets.volumes.names import is_of_stack, stack_named_in
from llamalift.values.machine import Volume


@dataclass(frozen=True)
class VolumeFinding:
    """One of llamalift's volumes, and whose it is if a project on this computer has it."""

    volume: Volume
    stack: str | None = None
    project: Project | None = None

    @property
    def has_checkout(self) -> bool:
        """Whether there is a project in which `down --purge` can be run."""
        return self.project is not None and not isinstance(self.project, Abandoned)


def list_volumes(cloud: str, projects: list[Project]) -> list[VolumeFinding]:
    """Return the volumes on an account that llamalift made, for whichever project."""
    volumes = [each for each in open_cloud(cloud).volumes() if each.name.startswith("llamalift-")]
    return [_find_owner(volume, projects) for volume in volumes]


def _find_owner(volume: Volume, projects: list[Project]) -> VolumeFinding:
    named = stack_named_in(volume)
    for project in projects:
        for record in records.load(project):
            if record.volume.name == volume.name:
                return VolumeFinding(volume, record.stack, project)
        for stack in filter(None, [named, *project.stacks()]):
            if is_of_stack(volume, project, stack):
                remember(project, stack, [volume])  # so that `down --purge` asks for it
                return VolumeFinding(volume, stack, project)
    return VolumeFinding(volume)
