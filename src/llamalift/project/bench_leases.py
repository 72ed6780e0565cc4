"""The machines that each `bench` has rented, which other commands warn of if it was killed."""

import json
import time
from pathlib import Path

from llamalift.debug import suppress
from llamalift.errors import LlamaliftError
from llamalift.files import is_locked
from llamalift.project import records
from llamalift.project.project import Project
from llamalift.values.base import Value

JOURNAL_FILE = "run.json"
LOCK_FILE = "lock"
"""A live `bench` holds its lock, as does a `reap` that clears up after one."""


class Lease(Value):
    """A throwaway stack. It is written down before anything is made for it."""

    omitted_at_default = ("download_cost",)

    stack: str
    price: float
    hours: float
    """Its deadline. Both are 0 on a host of the user's own."""
    started: float
    download_cost: float = 0.0
    """USD, where a host charges for the bytes."""
    spent: float | None = None
    """USD, once its machine is known to have ended."""
    cleared: bool = False
    """Nothing is left of it, in Pulumi's state either."""

    @property
    def billing(self) -> bool:
        """Whether its machine has a price, and has not been seen to end."""
        return bool(self.price) and self.spent is None

    @property
    def share(self) -> float:
        """The USD of the budget that are set aside for it."""
        return self.price * self.hours + self.download_cost


def journal_folder(project: Project, stack: str) -> Path:
    """Return the folder that holds the journal of a stack's `bench`."""
    return project.ensure_state() / "bench" / stack


def list_benched_stacks(project: Project) -> list[str]:
    """Return the stacks that have a journal."""
    if not project.known_id():
        return []
    journals = project.ensure_state().glob(f"bench/*/{JOURNAL_FILE}")
    return [path.parent.name for path in sorted(journals)]


def describe_left_billing(project: Project) -> list[str]:
    """Return a sentence for each machine that a killed `bench` left running. It asks no cloud."""
    found = []
    # `down` asks too, and nothing may stand in its way.
    with suppress(LlamaliftError, OSError, ValueError, KeyError, TypeError):
        for stack in list_benched_stacks(project):
            found += [
                f"A killed `bench` of the stack {stack} left {machine} billing: about "
                f"${lease.price * (time.time() - lease.started) / 3600:.2f} so far, of the "
                f"${lease.share:.2f} set aside for it. `llamalift reap` stops it."
                for lease in _read_unattended(journal_folder(project, stack))
                if lease.billing
                for machine in records.load(project, lease.stack)
                if machine.launched_at
            ]
    return found


def _read_unattended(folder: Path) -> list[Lease]:
    """Return a journal's leases, unless a live process looks after them."""
    if is_locked(folder / LOCK_FILE):
        return []
    run = json.loads((folder / JOURNAL_FILE).read_bytes())
    if run["format"] != 1:
        return []
    return [Lease.model_validate(each) for each in run["leases"]]
