"""What the stack's clouds have in stock, and waiting until they have it."""

import os
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

from llamalift.clouds import open_cloud
from llamalift.clouds.protocol import Cloud, NoAnswer, Refused
from llamalift.errors import BadInput
from llamalift.plan.offers import NoStock
from llamalift.spec.sections.machine import MachineSpec
from llamalift.targets.polling import ticks
from llamalift.values.machine import Offer
from llamalift.values.progress import Progress, Report, duration

T = TypeVar("T")

WAIT_VARIABLE = "LLAMALIFT_WAIT"
_LONGEST_PAUSE = 60


def usable(wanted: MachineSpec) -> dict[str, Cloud]:
    """Of a list, the clouds that have credentials. One alone may show its offers without."""
    clouds = {name: open_cloud(name) for name in wanted.clouds}
    keyed = {name: c for name, c in clouds.items() if len(clouds) == 1 or c.has_key()}
    if not keyed:
        names = "; ".join(f"{cloud.key_name} for {name}" for name, cloud in clouds.items())
        raise BadInput(f"None of the stack's clouds has credentials. Set one of: {names}.")
    return keyed


def in_stock(
    wanted: MachineSpec, check_keys: bool = False, warn: Callable[[str], None] | None = None
) -> list[Offer]:
    """A cloud that is down or cannot rent is passed over while another answers."""

    def ask(cloud: Cloud) -> list[Offer]:
        if check_keys:
            cloud.account()
        return cloud.offers(wanted)

    clouds = usable(wanted)
    with ThreadPoolExecutor(len(clouds)) as pool:
        asked = {name: pool.submit(ask, cloud) for name, cloud in clouds.items()}
    offers, failures = [], []
    notes = [f"{n} is left out: it has no credentials." for n in wanted.clouds if n not in clouds]
    for name, answer in asked.items():
        try:
            offers += answer.result()
        except (NoAnswer, Refused) as error:
            failures.append(error)
            notes.append(f"{name} is left out. {error}")
    if len(failures) == len(clouds):
        failures[0].args = ("\n".join(map(str, failures)),)
        raise failures[0]
    if warn and notes:
        warn(" ".join(notes))
    return offers


def is_waiting() -> bool:
    """`--wait`. As a variable it also reaches Pulumi's plugin."""
    return os.environ.get(WAIT_VARIABLE) == "1"


def when_in_stock(
    attempt: Callable[[], T], limit: float, report: Report, cancel: threading.Event | None = None
) -> T:
    """With --wait, try again for as long as only the stock is lacking."""
    failure: NoStock | NoAnswer | None = None
    for waited in ticks(limit if is_waiting() else 0, _LONGEST_PAUSE, cancel, first=2):
        try:
            return attempt()
        except NoStock as error:
            failure = error
        except NoAnswer as error:
            # An outage in the course of a long wait does not end it.
            if failure is None:
                raise
            failure = error
        if is_waiting():
            report(Progress(f"waiting for stock, {duration(waited)}"))
    assert failure is not None
    raise failure
