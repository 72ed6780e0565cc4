"""A set-up's use of the volume that keeps the models and the engine."""

from pathlib import PurePosixPath

from llamalift.errors import LlamaliftError
from llamalift.onhost.runtime.wire import HostError
from llamalift.onhost.volume.engines import pack_engine
from llamalift.onhost.volume.models import check_models, make_room
from llamalift.onhost.volume.mount import link_volume, mount_disk
from llamalift.provision.context import Outcome, StepContext
from llamalift.provision.engine.chosen import chosen_engine
from llamalift.values.clouds import CLOUDS
from llamalift.values.machine import Volume
from llamalift.values.progress import Report, size


def mount_volume(context: StepContext, volume: Volume, report: Report) -> str:
    """Make the volume the place of the models, or raise. Return the words for what was done.

    It comes before the steps, so that none that runs alone fills the machine's own disk.
    """
    agent = context.agent
    info = CLOUDS[volume.cloud]
    folder = info.volume_folder.format(name=volume.name)
    timeout = context.plan.timeouts.ssh
    text = f"{volume.name} is mounted at {folder}"
    limit = volume.size_gb * 10**9 if volume.size_gb else None
    if info.volume_device:
        device = info.volume_device.format(id=volume.id.replace("-", ""))
        limit = None  # its own file system knows
        if agent.call_with_progress(mount_disk, report)(device, folder, timeout):
            text = f"{volume.name} is formatted, and mounted at {folder}"
    with agent.reusing_processes():
        agent.call_with_progress(link_volume, report)(folder, limit, timeout)
        lacking = agent.call(make_room, _folder_sizes(context))
    if lacking:
        raise LlamaliftError(
            f"The volume {volume.name} is {size(lacking)} too small for the models.",
            remedy="Run `llamalift down`, enlarge it in the cloud's console, and run `up`. Or run "
            "`llamalift down --purge`, after which `up` makes another.",
        )
    return text


def check_kept_models(context: StepContext, report: Report) -> list[Outcome]:
    """Hash the models that an earlier machine left on the volume, and delete damaged files."""
    if not context.volume:
        return []
    check = context.agent.start(check_models, name="check", report=report)
    verdicts = check(folders=sorted(_folder_sizes(context)))
    if damaged := [PurePosixPath(path).name for path, sound in verdicts.items() if not sound]:
        text = f"warning: the volume's copy of {', '.join(damaged)} was damaged"
        return [Outcome(changed=True, text=text)]
    if verdicts:
        return [Outcome(changed=True, text="checked the SHA-256 of the volume's files")]
    return []


def has_volume(context: StepContext) -> bool:
    """Return whether the machine has a volume."""
    return context.volume is not None


def keep_engine(context: StepContext, report: Report) -> Outcome:
    """Put the engine on the volume, so that the next machine fetches and compiles nothing."""
    agent = context.agent
    engine = chosen_engine(context)
    path = PurePosixPath(engine["path"])
    if engine["kind"] == "image":
        return Outcome(changed=False, text="it keeps no Docker image, so each machine pulls that")
    if not path.is_relative_to(f"{agent.root}/engines"):
        return Outcome(changed=False, text="the engine comes with the machine")
    folder = "/".join(path.relative_to(agent.root).parts[:2])
    try:
        packed = agent.start(pack_engine, name="volume", report=report)(folder=folder)
    except HostError as error:
        warning = f"warning: the engine is not kept, so the next machine installs it too. {error}"
        return Outcome(changed=True, text=warning)
    if packed:
        return Outcome(changed=True, text=f"kept the engine, {size(packed)}")
    return Outcome(changed=False, text="it has the engine")


def _folder_sizes(context: StepContext) -> dict[str, int]:
    """Return the folder of each of the plan's parts, with its bytes."""
    return {str(PurePosixPath(part.path_on_host).parent): part.size for part in context.plan.parts}
