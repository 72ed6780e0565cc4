"""Steps that wait for the host to settle, and look at it."""

from collections import Counter

from llamalift.onhost.install.debian.upgrades import settle_upgrades, turn_off_upgrades
from llamalift.onhost.system.facts import await_cloud_init
from llamalift.plan.backend import device_sizes
from llamalift.plan.routes.choice import server_ram_mib
from llamalift.plan.sizing.fitting import require_capacity
from llamalift.provision.context import Outcome, StepContext
from llamalift.provision.engine.builds import finished_build
from llamalift.values.facts import Facts
from llamalift.values.progress import Report


def await_boot(context: StepContext, report: Report) -> Outcome:
    """Wait for cloud-init and for automatic upgrades, which may be changing the driver."""
    agent = context.agent
    kind = context.plan.machine.kind
    timeouts = context.plan.timeouts
    if agent.host.is_local:
        return Outcome(changed=False, text="this computer is running")
    if kind.is_on_cluster:
        return Outcome(changed=False, text="the job is running")
    # A host of one's own keeps its settings.
    turned_off = False
    if kind.is_disposable:
        turned_off = agent.call(turn_off_upgrades)
    status = agent.call_with_progress(await_cloud_init, report)(timeout=timeouts.cloud_init)
    if kind.is_disposable:
        agent.call_with_progress(settle_upgrades, report)(timeout=timeouts.apt_lock)
    text = "the host has no cloud-init" if status is None else f"cloud-init says {status}"
    if turned_off:
        text += "; turned automatic upgrades off"
    return Outcome(changed=turned_off, text=text)


def check_facts(context: StepContext, report: Report) -> Outcome:
    """Read the system and its GPUs, check that they suit the stack, and choose the route."""
    context.load_facts()
    route = _describe_route(context)
    backend = _describe_backend(context)
    _require_room(context)
    # Looked for once, before the steps that run side by side ask for it.
    finished_build(context)
    text = f"{_describe_host(context.facts)}; {backend}; {route}"
    if context.strict and context.locked.install is None:
        text += "; warning: the lock file has no packages or image yet for --locked to hold to"
    return Outcome(
        changed=True,
        text=text,
        observed={"install": context.route.name, "backend": context.backend},
    )


def _describe_host(facts: Facts) -> str:
    cores = f"{facts.cores} cores"
    if facts.cores < (facts.host_cores or 0):
        cores = f"{facts.cores} of {facts.host_cores} cores"
    words = [f"{facts.system} {facts.system_version} on {facts.arch}", cores]
    for gpu, count in Counter(facts.driver.gpus).items():
        words.append(f"{count} x {gpu.name} (compute capability {gpu.capability or 'unknown'})")
    words += [f"{count} x {gpu.name}" for gpu, count in Counter(facts.amd).items()]
    if facts.driver.version:
        words.append(f"driver {facts.driver.version}")
    return ", ".join(words)


def _describe_route(context: StepContext) -> str:
    text = f"install {context.route.name}"
    if context.plan.engine.install != "auto":
        return text
    locked = context.locked.install
    if locked not in (None, context.route.name):
        text = context.allow_departure(f"{text} in place of the locked {locked}")
    return f"{text}, since {context.choice.why}"


def _describe_backend(context: StepContext) -> str:
    text = f"backend {context.backend}"
    locked = context.locked.backend
    if context.plan.engine.backend == "auto" and locked not in (None, context.backend):
        return context.allow_departure(f"{text} in place of the locked {locked}")
    return text


def _require_room(context: StepContext) -> None:
    """Raise unless the models fit.

    An offer's figures are the cloud's word, and of a host of one's own nothing was known.
    """
    facts = context.facts
    in_place = 0
    if context.agent.host.is_local:
        parts = context.plan.parts
        own = (part for part in parts if part.origin == "file" and not part.locked.recipe)
        in_place = sum(part.size for part in own)
    devices = device_sizes(context.plan, context.backend, facts)
    require_capacity(
        context.plan, devices, server_ram_mib(context.plan, facts), facts.disk_bytes, in_place
    )
