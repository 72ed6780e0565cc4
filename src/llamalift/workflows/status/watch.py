"""`status --watch`: a server's GPUs, slots, speed and spend, read again and again."""

import time
from collections.abc import Iterator
from dataclasses import dataclass

from llamalift.errors import LlamaliftError
from llamalift.onhost.server.checks.metrics import take_sample
from llamalift.plan.watch import WatchSummary, summarise_readings
from llamalift.project import records
from llamalift.provision.prove import VENDORS
from llamalift.values.intent import Intent
from llamalift.values.machine import History
from llamalift.workflows.stack import Server, Stack

_INTERVAL = 2


@dataclass(frozen=True)
class WatchReading:
    """A server and its machine at one moment."""

    server: WatchSummary
    spend: float
    """USD so far."""
    price: float | None
    """USD an hour, if the machine is rented."""


def watch_server(stack: Stack, intent: Intent) -> Iterator[WatchReading]:
    """Yield a reading of the stack's first server every two seconds, until its machine ends."""
    while True:
        # After each break `up` may have changed the server or the machine.
        stack.reload()
        server = stack.require_server()
        machine = server.machine
        history = records.history_of(stack.project, machine)
        try:
            for reading in _read_host(server, intent):
                yield _add_spend(reading, history)
        except LlamaliftError as error:
            if stack.target(machine, intent).has_ended(machine):
                raise LlamaliftError(f"The machine {machine} has ended.") from None
            silent = WatchSummary(state="broken", gpus=[], models=[], warnings=[str(error)])
            yield _add_spend(silent, history)
            time.sleep(_INTERVAL)


def _read_host(server: Server, intent: Intent) -> Iterator[WatchSummary]:
    """Yield readings over one connection, until the server is set up anew or taken down."""
    stack = server.stack
    deployment = server.require_deployment()
    proof = deployment.proof
    # On other backends the driver's figures are not those of the server's device.
    vendor = VENDORS.get(proof.backend)
    with stack.target(server.machine, intent).open(server.machine) as agent:
        if not agent.install(create=False):
            raise LlamaliftError("our folder on the host is gone")
        earlier = agent.call(take_sample, key=deployment.api_key, vendor=vendor)
        earlier_at = time.monotonic()
        time.sleep(_INTERVAL / 2)
        while True:
            latest = agent.call(take_sample, key=deployment.api_key, vendor=vendor)
            latest_at = time.monotonic()
            yield summarise_readings(proof, earlier, latest, latest_at - earlier_at)
            is_same_server = latest["stamp"] == proof.stamp
            if not (is_same_server and records.find(stack.project, stack.name, server.name)):
                return
            earlier = latest
            earlier_at = latest_at
            time.sleep(_INTERVAL)


def _add_spend(reading: WatchSummary, history: History) -> WatchReading:
    offer = history.machine.offer
    return WatchReading(reading, round(history.spend(), 4), offer.price if offer else None)
