"""Getting a result to a machine: from a cache, from this computer, or as a source to convert."""

from llamalift.errors import LlamaliftError
from llamalift.plan.part import Part, is_made_on_machine
from llamalift.provision.context import Outcome, StepContext
from llamalift.provision.convert.here import make_here
from llamalift.provision.convert.results import (
    accept_result,
    find_on_host,
    restore_result,
)
from llamalift.provision.convert.sources import bring_inputs
from llamalift.storage.results import (
    BucketResults,
    FolderResults,
    result_store,
)
from llamalift.values.progress import Report, size


def bring_result(context: StepContext, name: str, part: Part, report: Report) -> Outcome:
    """Put a part's result on the host, or else what the host needs to make it."""
    if manifest := find_on_host(context, part):
        warning = accept_result(context, part, manifest)
        return Outcome(changed=bool(warning), text=f"{name} is there{warning}")
    damaged = ""
    store = result_store(context.plan)
    if store and (manifest := store.find(part)):
        if restore_result(context, part, store, manifest, report):
            text = f"{name} restored from {store.name}, {size(manifest.size)}"
            return Outcome(changed=True, text=text + accept_result(context, part, manifest))
        damaged = f"\nwarning: the copy in {store.name} was damaged, so it is made again."
    if not is_made_on_machine(part, context.plan.machine):
        text = f"{name} {_upload_from_here(context, part, report)}"
    elif brought := bring_inputs(context, part, report):
        text = f"the source of {name} fetched, {size(brought)}"
    else:
        text = f"the source of {name} is there"
    return Outcome(changed=True, text=text + damaged)


def make_ahead(context: StepContext, report: Report) -> list[str]:
    """Make what is made on this computer, and put it in the bucket. Return what was done.

    It needs no machine, so that none is paid for meanwhile.
    """
    plan = context.plan
    store = result_store(plan)
    said = []
    for part in plan.made_parts:
        if store and (stored := store.find(part)):
            accept_result(context, part, stored)  # so that --locked refuses before the meter runs
            continue
        if is_made_on_machine(part, plan.machine):
            continue
        manifest, done = make_here(context, part, report)
        accept_result(context, part, manifest)
        if isinstance(store, BucketResults):
            source = FolderResults().locate(part, manifest)
            store.locate(part, manifest).upload(source, manifest.sha256, report)
            store.add(part, manifest)
            done.append(f"saved in {store.name}")
        if done:
            said.append(f"{part.locked.file_name} {' and '.join(done)}, {size(manifest.size)}")
    return said


def _upload_from_here(context: StepContext, part: Part, report: Report) -> str:
    """Upload this computer's result, made first if need be. Return the words for that."""
    # A damaged one is dropped by the first try.
    for _ in range(2):
        manifest, done = make_here(context, part, report)
        warning = accept_result(context, part, manifest)
        if restore_result(context, part, FolderResults(), manifest, report):
            made = f"{' and '.join(done)} on this computer, and " if done else ""
            return f"{made}uploaded, {size(manifest.size)}{warning}"
    raise LlamaliftError(
        f"{part.locked.file_name} was damaged twice on its way to the host.",
        remedy="Check this computer's disk.",
    )
