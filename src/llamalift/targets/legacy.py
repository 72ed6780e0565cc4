"""TRANSITION: the old functions, over the targets."""

import math
import os
import threading
from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, TypeVar, cast

from llamalift.clouds.protocol import Status
from llamalift.plan.plan import Plan
from llamalift.project.project import Project
from llamalift.remote.agent import Agent
from llamalift.remote.host_keys import HostKeys
from llamalift.spec.sections.machine import MachineSpec
from llamalift.targets import decide, kinds
from llamalift.targets.access import project_host_keys
from llamalift.targets.protocol import TAKEN_DOWN, Target
from llamalift.targets.rented import guard, launch, stock
from llamalift.targets.rented import stop as stopping
from llamalift.targets.values import AcquireRequest, Released, Warn
from llamalift.values.intent import Intent
from llamalift.values.machine import History, Machine, Offer
from llamalift.values.progress import Report

T = TypeVar("T")
Key = str | None
NOWHERE = cast(Project, None)
DISCARD_VARIABLE, WAIT_VARIABLE = "LLAMALIFT_DISCARD", "LLAMALIFT_WAIT"
Ending = Released
has_moved, guess_own_host = decide.needs_reconnecting, kinds.guess_own_host
stop, tidy, note_ending = stopping.stop_machine, stopping.delete_leftovers, stopping.record_end
orders, preparation = guard.guard_digest, launch.preparation_digest


def intent() -> Intent:
    return Intent.from_variables(os.environ)


def old(p: Project, m: Machine | Plan, key: Key = None) -> Any:
    return kinds.target_for(p, m, intent(), ssh_key=key)


def t(p: Project, m: Machine | Plan, key: Key = None) -> Target:
    return cast(Target, old(p, m, key))


def host_keys(p: Project) -> HostKeys:
    return project_host_keys(p, intent())


def agent_on(p: Project, m: Machine, key: Key, seconds: float = 0) -> AbstractContextManager[Agent]:
    return t(p, m, key).open(m, seconds)


def agent_with_logs(p: Project, m: Machine, key: Key) -> AbstractContextManager[Agent]:
    return t(p, m, key).open_logs(m)


def ssh_command(p: Project, m: Machine, key: Key) -> list[str]:
    return list(old(p, m, key)._ssh_command(m))


def login_command(p: Project, m: Machine) -> list[str]:
    return list(old(p, m)._login_command(m))


def ssh_entry_path(p: Project, m: Machine) -> Path:
    return Path(old(p, m)._ssh_file(m, "entry"))


def refresh_ssh_entry(p: Project, m: Machine, key: Key) -> None:
    t(p, m, key).refresh_ssh_entry(m)


def last_copy(p: Project, m: Machine, key: Key, _: object, report: Report) -> str | None:
    return t(p, m, key).copy_kept(m, report)


def is_settled(m: Machine, plan: Plan) -> bool:
    return t(NOWHERE, m).is_settled(m, plan)


def after_failure(p: Project, m: Machine, plan: Plan, key: Key, report: Report) -> str:
    return t(p, m, key).after_failure(m, plan, report) or ""


def deadline(m: Machine, history: History) -> float | None:
    return m.deadline(history)


def arm(p: Project, m: Machine, key: str) -> Machine:
    return guard.arm_guard(t(p, m, key), m)


def extend(p: Project, m: Machine, key: str, seconds: float) -> str | None:
    return t(p, m, key).extend(m, seconds)


def host_report(p: Project, m: Machine, key: Key) -> dict[str, Any]:
    report = t(p, m, key).guard_report(m)
    return asdict(report) if report else {}


def warnings(p: Project, m: Machine, key: Key) -> list[str]:
    return t(p, m, key).guard_warnings(m)


def Request(
    project: Project,
    stack: str,
    name: str,
    plan: Plan,
    key: str,
    report: Report,
    cancel: threading.Event,
    lock_file: Path,
    warn: Warn,
) -> AcquireRequest:
    return AcquireRequest(
        project=project,
        stack=stack,
        name=name,
        plan=plan,
        intent=intent(),
        private_key=key,
        report=report,
        cancel=cancel,
        lock_file=lock_file,
        warn=warn,
    )


@dataclass
class Search:
    project: Project
    launch: Machine
    key: Key
    report: Report

    def adopt(self) -> Machine | None:
        return t(self.project, self.launch, self.key).identify(self.launch, self.report)


def in_stock(
    wanted: MachineSpec, check_keys: bool = False, warn: Warn | None = None
) -> list[Offer]:
    return stock.list_stock(wanted, warn, check_keys=check_keys)


def is_waiting() -> bool:
    return intent().wait


def when_in_stock(
    attempt: Callable[[], T], limit: float, report: Report, cancel: threading.Event | None = None
) -> T:
    return stock.await_stock(attempt, limit, report, cancel, wait=is_waiting())


def billing_notice(m: Machine) -> str:
    return t(NOWHERE, m).billing_notice(m)


def status_of(m: Machine) -> Status:
    return t(NOWHERE, m).status(m)


def has_ended(m: Machine) -> bool:
    return t(NOWHERE, m).has_ended(m)


def release(
    p: Project,
    m: Machine,
    report: Report,
    reason: str = TAKEN_DOWN,
    private_key: Key = None,
    regardless: bool = False,
) -> str | None:
    return t(p, m, private_key).release(m, report, reason, regardless=regardless).remarks


def end_machine(p: Project, m: Machine, report: Report, reason: str, key: Key) -> Released:
    return kinds.target_for(p, m, intent().having(discard=True), ssh_key=key).release(
        m, report, reason
    )


def clean_own_host(p: Project, m: Machine, report: Report) -> Released:
    return t(p, m).end(m, report)


def preflight(plan: Plan, warn: Warn | None = None, *, agreed: float = math.inf) -> list[Offer]:
    return t(NOWHERE, plan).options(plan, warn, agreed=agreed)


def checked_offers(plan: Plan) -> list[Offer]:
    return t(NOWHERE, plan).check_offers(plan)


def ranked_offers(plan: Plan, warn: Warn | None = None) -> list[Offer]:
    return t(NOWHERE, plan).rank_offers(plan, warn)


def why_replace(m: Machine, plan: Plan) -> str | None:
    return t(NOWHERE, m).why_unsuited(m, plan)


def require_consent(m: Machine, reason: str, plan: Plan) -> None:
    decide.decide(t(NOWHERE, m), m, None, plan)
