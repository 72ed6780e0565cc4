"""The guard, from this computer: arming it, moving its deadline, and hearing from it."""

import time

from llamalift.debug import log_swallowed
from llamalift.errors import BadInput, LlamaliftError
from llamalift.files import fingerprint
from llamalift.onhost.guard import install
from llamalift.onhost.guard.settings import GuardOrders, StopRequests
from llamalift.project import records
from llamalift.project.project import Project
from llamalift.remote.agent import Agent
from llamalift.spec.sections.guard import GuardSpec
from llamalift.targets.protocol import Target
from llamalift.targets.rented.accounts import cloud_of
from llamalift.targets.rented.container import is_container, warn_of_launch_limits
from llamalift.targets.values import GuardReport
from llamalift.values.machine import History, Limits, Machine
from llamalift.values.progress import duration


def limits_of(guard: GuardSpec) -> Limits | None:
    """Return the limits that a stack's guard sets, or None if nothing enforces any."""
    if (enforce := guard.enforcer) == "none":
        return None
    return Limits(max_hours=guard.max_hours, idle_minutes=guard.idle_minutes, enforce=enforce)


def require_time_left(project: Project, machine: Machine, guard: GuardSpec) -> None:
    """Refuse a new `max_hours` that has passed already, for a machine that has been used."""
    wanted = machine.model_copy(update={"limits": limits_of(guard)})
    if not machine.host_key or wanted.limits == machine.limits:
        return
    end = wanted.deadline(records.history_of(project, machine))
    if end and end < time.time():
        age = duration(time.time() - machine.launched_at)
        raise BadInput(
            f"guard.max_hours counts from the launch, {age} ago, so {guard.max_hours:g} would stop "
            "the machine at once.",
            remedy="Raise it.",
        )


def guard_digest(machine: Machine) -> str | None:
    """Return a digest of what the host should have been told. A new cloud key changes it."""
    if not machine.limits:
        return None
    return fingerprint([machine.limits.plain(), _stop_requests(machine)])


def arm_guard(target: Target, machine: Machine, history: History | None = None) -> Machine:
    """Have the host follow the machine's limits, or with none, remove its guard."""
    orders = None
    must_survive_reboot = False
    if limits := machine.limits:
        history = history or records.history_of(target.project, machine, strict=True)
        orders = _make_orders(machine, limits, history)
        # `reap` knows the deadline by itself, but only the host can tell that it is idle.
        must_survive_reboot = limits.enforce == "host" or bool(limits.idle_minutes)
    with target.open(machine, 4 * machine.connect_timeout) as agent:
        agent.install()
        agent.call(install.arm_guard, orders, must_survive_reboot=must_survive_reboot)
    return machine.model_copy(update={"armed": guard_digest(machine)})


def rearm_if_faulty(target: Target, machine: Machine, agent: Agent) -> str | None:
    """Arm the guard anew if it has stopped, failed or hangs. Return what to tell the user."""
    fault = agent.call(install.find_fault) if machine.is_guarded else None
    if not fault:
        return None
    arm_guard(target, machine)
    outcome = f"the guard {fault}, and was started again"
    end = target.ends_at(machine)
    grace = install.REVIVAL_SECONDS
    if end and end < time.time() + grace:
        outcome += (
            f"\nwarning: guard.max_hours is up within {duration(grace)}. To keep the "
            f"machine, run `llamalift extend 1h -s {machine.stack}`"
        )
    return outcome


def first_boot_script(machine: Machine) -> str | None:
    """Return a script that powers off a machine whose guard is never armed, where that ends it."""
    limits = machine.limits
    if not limits or limits.enforce != "host" or _stop_requests(machine):
        return None
    seconds = []
    if limits.max_hours:
        seconds.append(limits.max_hours * 3600)
    if limits.idle_minutes:
        seconds.append(_idle_seconds_unarmed(machine, limits.idle_minutes))
    return install.render_backstop(round(min(seconds)))


def launch_deadline(machine: Machine) -> float | None:
    """Return when a container that is launched now ends itself if its guard is never armed."""
    limits = _start_command_limits(machine)
    if limits and limits.max_hours:
        return time.time() + limits.max_hours * 3600
    idle = launch_idle_seconds(machine)
    return time.time() + idle if idle else None


def launch_idle_seconds(machine: Machine) -> float | None:
    """Return how long after its start a container with no guard armed counts as idle."""
    limits = _start_command_limits(machine)
    if limits and limits.idle_minutes:
        return _idle_seconds_unarmed(machine, limits.idle_minutes)
    return None


def extend_limits(target: Target, machine: Machine, seconds: float) -> str | None:
    """Tell the host of the extension, and then record it. Return a warning, if there is one."""
    assert machine.limits is not None
    history = records.history_of(target.project, machine, strict=True)
    now = time.time()
    if end := machine.deadline(history):
        changes = {"extended": history.extended + max(0, now - end) + seconds}
    else:
        changes = {"held_until": max(now, history.held_until) + seconds}
    warning = warn_of_launch_limits(machine) if _start_command_limits(machine) else None
    try:
        arm_guard(target, machine, history.model_copy(update=changes))
    except LlamaliftError as error:
        if machine.limits.enforce == "host":
            raise LlamaliftError(f"{error}\nThe host was not told, so nothing has moved.") from None
        log_swallowed(error)
        warning = f"The host was not told, so its warnings name the old time. {error}"
    records.update_history(target.project, machine, strict=True, **changes)
    return warning


def restart_clock(project: Project, machine: Machine) -> None:
    """Have `max_hours` count from now."""
    age = time.time() - machine.launched_at
    records.update_history(project, machine, strict=True, extended=age)


def ask_guard(target: Target, machine: Machine) -> GuardReport | None:
    """Return what the guard on the host says, or None if it is not armed."""
    with target.open(machine) as agent:
        if not (agent.install(create=False) and (state := agent.call(install.report_state))):
            return None
    return GuardReport(
        left=state["left"],
        why=state["why"] or "",
        deadline_left=state["deadline_left"],
        warning=state["warning"],
        problem=state["problem"],
    )


def _idle_seconds_unarmed(machine: Machine, idle_minutes: float) -> float:
    """Return how long a machine whose guard is never armed may run: its boot, and then idle."""
    return machine.boot_timeout + idle_minutes * 60


def _start_command_limits(machine: Machine) -> Limits | None:
    """Return the machine's limits if it is a container that enforces them itself."""
    limits = machine.limits
    if limits and limits.enforce == "host" and is_container(machine):
        return limits
    return None


def _make_orders(machine: Machine, limits: Limits, history: History) -> GuardOrders:
    """Give times as lengths, since the host's clock may differ from this computer's."""
    now = time.time()
    end = machine.deadline(history)
    return {
        "stack": machine.stack,
        "left": None if end is None else end - now,
        "idle": limits.idle_minutes * 60 if limits.idle_minutes else None,
        "hold": max(0, history.held_until - now),
        "span": limits.max_hours * 3600 if limits.max_hours else None,
        "acts": limits.enforce == "host",
        "requests": _stop_requests(machine),
    }


def _stop_requests(machine: Machine) -> StopRequests | None:
    """Return the requests by which the host ends itself, if it is to and needs any."""
    if machine.limits and machine.limits.enforce == "host":
        requests: StopRequests | None = cloud_of(machine).self_stop(str(machine.id))
        return requests
    return None
