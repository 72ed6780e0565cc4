"""Comparing two plans in the stack file's own keys.

A plan is all that Pulumi's state holds of a stack file, so the values are those that were decided:
a `context` of max shows as its number.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, TypeVar

from pydantic import BaseModel

from llamalift.plan.changes.model_keys import fields_of, model_values, pair_models, part_of
from llamalift.plan.part import Part
from llamalift.plan.plan import Plan
from llamalift.plan.routes import prebuilt
from llamalift.spec.fields import Section, section_in

M = TypeVar("M", bound=BaseModel)


@dataclass(frozen=True)
class Difference:
    """A key that differs between two plans."""

    key: str
    before: object
    after: object
    alone: Plan
    """The old plan with only this change, and what cannot be had without it."""
    parts: tuple[Part, ...] = ()
    """The files that the new value names."""


def list_differences(old: Plan, new: Plan) -> list[Difference]:
    """Return each key that differs, in the order of the plan's sections."""
    found: list[Difference] = []
    before = _plan_values(old)
    after = _plan_values(new)
    if before["mirrors.prebuilt"] is None and _follows_the_hub(after["mirrors.prebuilt"]):
        # The planner takes it from HF_ENDPOINT, and the first release did not.
        after["mirrors.prebuilt"] = None
    if not (old.engine.version or new.engine.version):
        versions = _default_version(old), _default_version(new)
        if all(versions):  # only `lock` moves it
            before["engine.version"], after["engine.version"] = versions
    for key in before:
        if before[key] != after[key]:
            found.append(Difference(key, before[key], after[key], _with_key(old, new, key)))
    return [*_model_differences(old, new), *found]


def _plan_values(plan: Plan) -> dict[str, object]:
    """Return the value of each key but the models'."""
    values: dict[str, object] = {}
    for name, field in Plan.model_fields.items():
        if section := section_in(field.annotation):
            values |= _section_values(section, getattr(plan, name), name)
    if plan.job and plan.job.random_port:
        values["server.port"] = None
    return {**values, "packages": plan.packages, "keep": plan.keep.folders if plan.keep else ()}


def _section_values(kind: type[Section], section: Any, prefix: str) -> Iterator[tuple[str, object]]:
    """Yield a section's keys and values. A section that is left out has its defaults."""
    for name, field in kind.model_fields.items():
        if field.exclude:  # a secret, which no stored plan has
            continue
        default = None if field.is_required() else field.get_default(call_default_factory=True)
        value = getattr(section, name, default)
        if inner := section_in(field.annotation):
            yield from _section_values(inner, value, f"{prefix}.{name}")
        else:
            yield f"{prefix}.{name}", value


def _follows_the_hub(mirror: object) -> bool:
    return str(mirror).endswith(f"/{prebuilt.BUCKET}")


def _default_version(plan: Plan) -> str | None:
    locked = plan.source or plan.release
    return locked.version if locked else None


def _with_key(old: Plan, new: Plan, key: str) -> Plan:
    """Return the old plan with the new one's value of a key, and with what follows from that."""
    section, _, rest = key.partition(".")
    if section == "engine":
        # Its keys choose a route and a version together.
        return _taking(old, new, "engine", "source", "release")
    if not rest:
        return _taking(old, new, section)
    name = rest.partition(".")[0]
    changed = _taking(getattr(old, section), getattr(new, section), name)
    plan = old.model_copy(update={section: changed})
    if key in ("cache.bucket", "cache.keep_minutes") and old.keep and new.keep:
        keep = _taking(new.keep, old.keep, "folders")
        return plan.model_copy(update={"keep": keep})
    if key == "server.max_loaded":
        at_once = min(new.server.max_loaded or len(old.models), len(old.models))
        models = [each.changed(at_once=at_once) if each.at_once else each for each in old.models]
        return plan.model_copy(update={"models": tuple(models)})
    return _with_job_key(plan, new, key)


def _with_job_key(plan: Plan, new: Plan, key: str) -> Plan:
    """Return the plan with what a key means for its Slurm job, if it has one."""
    job = plan.job
    if not (job and new.job):
        return plan
    name = key.rpartition(".")[2]
    if key == "server.port":
        job = _taking(job, new.job, "random_port")
    elif key == "machine.slurm.ssh_to_nodes":
        job = _taking(job, new.job, "exposed")
    elif key.startswith("machine.") and name in type(job.allocation).model_fields:
        allocation = _taking(job.allocation, new.job.allocation, name)
        job = job.model_copy(update={"allocation": allocation})
    return plan.model_copy(update={"job": job})


def _model_differences(old: Plan, new: Plan) -> Iterator[Difference]:
    pairs = pair_models(old.models, new.models)
    models = list(old.models)

    def serving(*served: Any) -> Plan:
        return old.model_copy(update={"models": served})

    for index, model in enumerate(new.models):
        if (was := pairs.get(index)) is None:
            key = f"models[{index}].source"
            yield Difference(
                key, None, model.locked.source, serving(*models, model), (*model.parts,)
            )
            continue
        before, after = model_values(models[was], model)
        for key in before:
            if before[key] != after[key]:
                changed = models[was].changed(**fields_of(key, models[was], model))
                alone = serving(*models[:was], changed, *models[was + 1 :])
                name = f"models[{index}].{key}"
                yield Difference(name, before[key], after[key], alone, part_of(key, model))
    for index, model in enumerate(models):
        if index not in pairs.values():
            rest = serving(*models[:index], *models[index + 1 :])
            yield Difference(f"models[{index}].source", model.locked.source, None, rest)
    order = [pairs[index] for index in sorted(pairs)]
    if order != sorted(order):
        aliases = [[model.alias for model in plan.models] for plan in (old, new)]
        yield Difference("models", aliases[0], aliases[1], serving(*(models[n] for n in order)))


def _taking(value: M, other: M, *names: str) -> M:
    """Return a copy of a value with those fields of another."""
    return value.model_copy(update={name: getattr(other, name) for name in names})
