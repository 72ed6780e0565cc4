"""Steps that spare a later machine the compile. Neither ever fails the set-up."""

from pathlib import Path

from llamalift.debug import suppress
from llamalift.errors import Cancelled, LlamaliftError
from llamalift.onhost.download.checked_file import HostFile
from llamalift.onhost.download.downloader import download_all
from llamalift.onhost.install.archive import discard_folder, find_origins, pack_build, unpack_build
from llamalift.onhost.runtime.wire import HostError
from llamalift.plan.routes.source import Build
from llamalift.provision.context import Outcome, StepContext
from llamalift.provision.engine.builds import build_cache, finished_build
from llamalift.provision.engine.toolkits import current_build
from llamalift.storage.builds import Manifest
from llamalift.transfer.downloads import as_download
from llamalift.transfer.single_file import FileCopier
from llamalift.values.progress import Report, size

_ARCHIVES = "archives"


def needs_restore(context: StepContext) -> bool:
    """Return whether the cache has a build that the host lacks."""
    found = finished_build(context)
    return found is not None and found.manifest is not None


def restore_build(context: StepContext, report: Report) -> Outcome:
    """Put a build from the cache on the host, and check its SHA-256."""
    agent = context.agent
    found = finished_build(context)
    store = build_cache(context)
    assert found
    assert found.manifest
    assert store
    context.found.has_tried_restore = True
    file = _archive_file(found.build, found.manifest)
    source = store.archive(found.build.key, found.manifest)
    try:
        if isinstance(source, Path):
            if not source.is_file():
                raise HostError("Its archive is gone.")
            FileCopier(agent, report).copy_to_host(file, source)
        else:
            agent.start(download_all, name="restore", report=report)(
                files=[as_download(file, source.sign_download())],
                stall=context.plan.timeouts.stall,
            )
        agent.start(unpack_build, name="restore", report=report)(
            path=file["path"], folder=found.build.folder
        )
    except HostError as error:
        warning = f"warning: the cached build cannot be used, so it is compiled. {error}"
        return Outcome(changed=True, text=warning)
    finally:
        agent.call(discard_folder, folder=_ARCHIVES)
    text = f"restored the build from {store.name}, {size(found.manifest.size)}"
    return Outcome(changed=True, text=text)


def needs_save(context: StepContext) -> bool:
    """Return whether the stack keeps its builds. This computer's cache has the build itself."""
    if context.agent.host.is_local and not context.plan.cache.bucket:
        return False
    return build_cache(context) is not None


def save_build(context: StepContext, report: Report) -> Outcome:
    """Keep the build off the machine: in your cache folder, or in the team's bucket."""
    agent = context.agent
    build = current_build(context)
    store = build_cache(context)
    assert store
    origin = agent.call(find_origins, folders=[build.folder]).get(build.folder)
    if origin is None:
        raise LlamaliftError("The host has no build to save.", remedy="Run the step engine first.")
    try:
        if origin == "restored" or store.find(build.key):
            return Outcome(changed=False, text=f"{store.name} has the build")
        packed = agent.start(pack_build, name="save", report=report)(
            folder=build.folder, path=_archive_path(build)
        )
        manifest = Manifest(**packed, built_for=build.built_for)
        file = _archive_file(build, manifest)
        target = store.archive(build.key, manifest)
        copier = FileCopier(agent, report)
        if isinstance(target, Path):
            copier.copy_from_host(file, target)
        else:
            copier.copy_to_bucket(file, target, operation="save", stall=context.plan.timeouts.stall)
        store.add(build.key, manifest)
        agent.call(discard_folder, folder=_ARCHIVES)
    except Cancelled:
        raise
    except (LlamaliftError, OSError) as error:
        warning = f"warning: the build was not saved, so the next machine compiles too. {error}"
        return Outcome(changed=True, text=warning)
    return Outcome(changed=True, text=f"saved the build in {store.name}, {size(manifest.size)}")


def drop_build(context: StepContext, build: Build) -> None:
    """Forget a cached build that is of no use, so that a good one takes its place."""
    context.agent.call(discard_folder, folder=build.folder)
    context.found.finished_build = None
    with suppress(LlamaliftError, OSError):
        if store := build_cache(context):
            store.drop(build.key)


def _archive_path(build: Build) -> str:
    return f"{_ARCHIVES}/{build.key}.tar.gz"


def _archive_file(build: Build, manifest: Manifest) -> HostFile:
    return {"path": _archive_path(build), "size": manifest.size, "sha256": manifest.sha256}
