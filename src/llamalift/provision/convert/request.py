"""What is asked of the work on models that comes before a machine is paid for."""

import threading
from dataclasses import dataclass, field
from pathlib import Path

from llamalift.plan.plan import Plan
from llamalift.values.progress import Report


@dataclass(frozen=True, kw_only=True)
class EarlyRequest:
    """All that it takes to make or fetch a plan's models ahead of the set-up."""

    plan: Plan
    lock_file: Path | None
    locked: bool
    """Refuse any departure from the lock file."""
    report: Report
    cancel: threading.Event = field(default_factory=threading.Event)
