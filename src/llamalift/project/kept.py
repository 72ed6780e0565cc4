"""Which folders a stack keeps, and where."""

from llamalift.plan.work import KeepPlan
from llamalift.project.project import DEFAULT_NAME, Project
from llamalift.spec.stack import KeepSections, Spec


def keeping_of(
    project: Project, stack: str, name: str, folders: tuple[str, ...], bucket: str | None
) -> KeepPlan:
    """Return where the server of this name keeps those folders."""
    place = stack if name == DEFAULT_NAME else f"{stack}.{name.replace('/', '-')}"
    here = str(project.root / "kept" / place)
    return KeepPlan(folders=folders, name=place, here=here, bucket=bucket)


def plan_keeping(
    project: Project, stack: str, name: str, spec: Spec | KeepSections
) -> KeepPlan | None:
    """Return what the stack file asks to keep, where and how often, if it keeps anything."""
    if not spec.keep:
        return None
    keeping = keeping_of(project, stack, name, spec.keep, spec.cache.bucket)
    # Pulumi's state gives it back as a float, and a digest tells 600 from 600.0.
    return keeping.model_copy(update={"seconds": spec.cache.keep_minutes * 60.0})
