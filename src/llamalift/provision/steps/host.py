"""Steps that only look at the host."""

from collections import Counter

from llamalift.provision.setup import Setup
from llamalift.values.progress import Report


def boot(setup: Setup, report: Report) -> str:
    """Wait for cloud-init, which may still be installing the driver."""
    if setup.agent.host.is_local:
        return "this computer is running"
    status = setup.agent.call("cloud_init", report, timeout=setup.plan.timeouts.cloud_init)
    return "the host has no cloud-init" if status is None else f"cloud-init says {status}"


def facts(setup: Setup, report: Report) -> str:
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
    setup.observed["install"] = setup.route
    return f"{', '.join(words)}; backend {setup.backend}; {route}"
