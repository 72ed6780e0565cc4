"""What `down` returns: what it stopped, what failed, and what else bills on the same accounts."""

from collections.abc import Callable, Collection
from dataclasses import dataclass, field
from typing import NamedTuple

from llamalift.clouds import open_cloud
from llamalift.clouds.protocol import ListedMachine
from llamalift.errors import LlamaliftError
from llamalift.project.project import all_project_states
from llamalift.targets.errors import NotKept
from llamalift.targets.rented.accounts import describe_remnant
from llamalift.targets.volumes.records import recorded_volumes
from llamalift.values.machine import Machine, Volume

Tell = Callable[[str], None]
"""Takes each outcome's summary as soon as it is known, since slower work follows."""


class AccountRegion(NamedTuple):
    """The part of a cloud account in which a machine was stopped."""

    cloud: str
    region: str | None


@dataclass(frozen=True)
class StopOutcome:
    """What came of stopping one machine."""

    machine: Machine
    summary: str
    """A sentence that says what was done, and no more than is known."""
    is_stopped: bool
    """False for a host that could not be reached, and for a launch that left no machine."""


@dataclass(frozen=True)
class StillBillingList:
    """What bills on the accounts in which machines were stopped."""

    items: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    """One for each cloud that could not be asked."""


@dataclass(frozen=True)
class DownResult:
    """What came of a `down`."""

    stack: str | None
    """None if no stack was running, or if a machine was named by its id."""
    outcomes: list[StopOutcome] = field(default_factory=list)
    still_billing: StillBillingList = field(default_factory=StillBillingList)
    failures: list[LlamaliftError] = field(default_factory=list)
    others_may_run: bool = False
    """No stack was running, but the user was warned of something else that may be."""
    kept_volumes: list[Volume] = field(default_factory=list)
    deleted_volumes: list[Volume] = field(default_factory=list)

    @property
    def failure(self) -> LlamaliftError | None:
        """The failure that matters most: a copy that failed, since `run --then down` acts on it."""
        not_kept = [each for each in self.failures if isinstance(each, NotKept)]
        return next(iter(not_kept or self.failures), None)


def list_still_billing(
    accounts: Collection[AccountRegion], told: Collection[Volume] = ()
) -> StillBillingList:
    """Ask each account what else bills, whoever made it, apart from the volumes already `told`.

    llamalift's own volumes are taken from their records, which spares a call.
    """
    found = StillBillingList()
    for name, region in sorted(accounts, key=str):
        try:
            cloud = open_cloud(name, region)
            found.items.extend(f"{name}: {_describe(each)}" for each in cloud.billing())
            found.items.extend(f"{name}: {cost}" for cost in cloud.other_costs())
        except LlamaliftError as error:
            found.warnings.append(f"warning: cannot tell what else bills on {name}. {error}")
    for cloud_name in sorted({account.cloud for account in accounts}):
        found.items.extend(
            f"{cloud_name}: the volume {volume}"
            for project in all_project_states()
            for volume in recorded_volumes(project)
            if volume.cloud == cloud_name and volume.name not in {each.name for each in told}
        )
    return found


def _describe(listed: ListedMachine) -> str:
    details = [listed.kind, listed.status.detail]
    if listed.status.state == "remnant":
        details = [listed.kind, describe_remnant(listed.status)]
    elif listed.price:
        details.append(f"${listed.price:.2f} an hour")
    return f"{listed.id} ({', '.join(each for each in details if each)})"
