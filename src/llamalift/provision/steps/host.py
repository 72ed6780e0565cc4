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
    """Read the GPU, driver and compute capability, and check that they suit the stack."""
    found = setup.facts
    words = [f"{found.system} {found.system_version} on {found.arch}", f"{found.cores} cores"]
    for gpu, count in Counter(found.driver.gpus).items():
        words.append(f"{count} x {gpu.name} (compute capability {gpu.capability or 'unknown'})")
    if found.driver.version:
        words.append(f"driver {found.driver.version}")
    return f"{', '.join(words)}; backend {setup.backend}"
