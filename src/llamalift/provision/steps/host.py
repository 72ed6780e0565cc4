"""Steps that wait for the host to settle, and look at it."""

from collections import Counter

from llamalift.plan.backend import gpus_of, gpus_to_use
from llamalift.plan.sizing.fitting import require_room
from llamalift.provision.builds import finished_build
from llamalift.provision.context import StepContext
from llamalift.values.progress import Report


def boot(setup: StepContext, report: Report) -> str:
    """Wait for cloud-init and for automatic upgrades, which may be changing the driver."""
    if setup.agent.host.is_local:
        return "this computer is running"
    if setup.plan.job:
        return "the job is running"
    agent, timeouts = setup.agent, setup.plan.timeouts
    # A host of one's own keeps its settings.
    turned_off = setup.plan.machine.rented and agent.call("turn_off_upgrades")
    status = agent.call("cloud_init", report, timeout=timeouts.cloud_init)
    outcome = "the host has no cloud-init" if status is None else f"cloud-init says {status}"
    if setup.plan.machine.rented:
        agent.call("settle_upgrades", report, timeout=timeouts.apt_lock)
    return f"{outcome}; turned automatic upgrades off" if turned_off else outcome


def facts(setup: StepContext, report: Report) -> str:
    """Read the system and its GPUs, check that they suit the stack, and choose the route."""
    found = setup.facts
    words = [f"{found.system} {found.system_version} on {found.arch}", f"{found.cores} cores"]
    for gpu, count in Counter(found.driver.gpus).items():
        words.append(f"{count} x {gpu.name} (compute capability {gpu.capability or 'unknown'})")
    words += [f"{count} x {gpu.name}" for gpu, count in Counter(found.amd).items()]
    if found.driver.version:
        words.append(f"driver {found.driver.version}")
    route = f"install {setup.route}"
    if setup.plan.engine.install == "auto":
        if setup.locked.install not in (None, setup.route):
            route = setup.departs(f"{route} in place of the locked {setup.locked.install}")
        route += f", since {setup.choice.why}"
    backend = f"backend {setup.backend}"
    if setup.plan.engine.backend == "auto" and setup.locked.backend not in (None, setup.backend):
        backend = setup.departs(f"{backend} in place of the locked {setup.locked.backend}")
    _require_room(setup)
    finished_build(setup)
    setup.observed |= {"install": setup.route, "backend": setup.backend}
    if setup.strict and setup.locked.install is None:
        route += "; warning: the lock file has no packages or image yet for --locked to hold to"
    return f"{', '.join(words)}; {backend}; {route}"


def _require_room(setup: StepContext) -> None:
    """An offer's figures are the cloud's word, and of a host of one's own nothing was known."""
    plan, found, backend = setup.plan, setup.facts, setup.backend
    cards = (found.driver.gpus or found.amd) if backend == "vulkan" else gpus_of(backend, found)
    wanted = gpus_to_use(plan, [gpu.memory_mib for gpu in cards])
    count = {"cpu": 0, "rpc": len(plan.engine.rpc)}.get(backend, wanted)
    # A Mac's GPU has its RAM, and no more.
    sizes = [gpu.memory_mib for gpu in cards] or [
        found.ram_mib if backend == "metal" else None
    ] * count
    largest = sorted(sizes, key=lambda mib: -(mib or 0))[:count]
    parts = [part for model in plan.models for part in model.parts]
    in_place = sum(p.size for p in parts if p.origin == "file" and setup.agent.host.is_local)
    require_room(plan, largest, found.ram_mib, found.disk_bytes, in_place)
