"""Steps that spare a later machine the compile. Neither ever fails the set-up."""

from pathlib import Path

from llamalift.debug import suppress
from llamalift.errors import Cancelled, LlamaliftError
from llamalift.onhost.runtime.wire import HostError
from llamalift.provision.builds import Build, finished_build, store_of
from llamalift.provision.context import StepContext
from llamalift.provision.routes.common import current_build
from llamalift.storage.builds import Manifest
from llamalift.transfer import single_file
from llamalift.values.progress import Report, size

_ARCHIVES = "archives"


def needs_restore(setup: StepContext) -> bool:
    found = finished_build(setup)
    return bool(found and found.manifest)


def restore(setup: StepContext, report: Report) -> str:
    """Put a build from the cache on the host, and check its SHA-256."""
    agent, found, store = setup.agent, finished_build(setup), store_of(setup)
    assert found
    assert found.manifest
    assert store
    setup.found["restored"] = True
    file, source = (
        _file(found.build, found.manifest),
        store.archive(found.build.key, found.manifest),
    )
    try:
        if isinstance(source, Path):
            if not source.is_file():
                raise HostError("Its archive is gone.")
            single_file.to_host(agent, file, source, report)
        else:
            files, stall = [{**file, "url": source.signed()}], setup.plan.timeouts.stall
            agent.job("restore", "download", report, files=files, stall=stall)
        agent.job("restore", "unpack", report, path=file["path"], folder=found.build.folder)
    except HostError as error:
        return f"warning: the cached build cannot be used, so it is compiled. {error}"
    finally:
        agent.call("discard", folder=_ARCHIVES)
    return f"restored the build from {store.name}, {size(found.manifest.size)}"


def needs_save(setup: StepContext) -> bool:
    return setup.route == "source" and store_of(setup) is not None


def save(setup: StepContext, report: Report) -> str:
    """Keep the build off the machine: in your cache folder, or in the team's bucket."""
    agent, build, store = setup.agent, current_build(setup), store_of(setup)
    assert store
    origin = agent.call("builds", folders=[build.folder]).get(build.folder)
    if origin is None:
        raise LlamaliftError("The host has no build to save. Run the step engine first.")
    try:
        if origin == "restored" or store.find(build.key):
            return f"{store.name} has the build"
        path = f"{_ARCHIVES}/{build.key}.tar.gz"
        packed = agent.job("save", "pack", report, folder=build.folder, path=path)
        manifest = Manifest(**packed, built_for=build.built_for)
        file, target = _file(build, manifest), store.archive(build.key, manifest)
        if isinstance(target, Path):
            single_file.from_host(agent, file, target, report)
        else:
            single_file.to_bucket(agent, "save", file, target, setup.plan.timeouts.stall, report)
        store.add(build.key, manifest)
        agent.call("discard", folder=_ARCHIVES)
    except Cancelled:
        raise
    except (LlamaliftError, OSError) as error:
        return f"warning: the build was not saved, so the next machine compiles too. {error}"
    return f"saved the build in {store.name}, {size(manifest.size)}"


def give_up(setup: StepContext, build: Build) -> None:
    """Forget a cached build that is of no use, so that a good one takes its place."""
    setup.agent.call("discard", folder=build.folder)
    setup.found["finished_build"] = None
    with suppress(LlamaliftError, OSError):
        if store := store_of(setup):
            store.drop(build.key)


def _file(build: Build, manifest: Manifest) -> single_file.File:
    path = f"{_ARCHIVES}/{build.key}.tar.gz"
    return {"path": path, "size": manifest.size, "sha256": manifest.sha256}
