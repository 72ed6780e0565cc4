"""`status --watch`: a server's GPUs, slots, speed and spend, read again and again."""

import threading
import time
from collections.abc import Iterator
from dataclasses import dataclass

from llamalift.debug import suppress
from llamalift.errors import LlamaliftError
from llamalift.infra.state import PulumiState
from llamalift.onhost.server.checks.metrics import take_sample
from llamalift.plan.watch import WatchSummary, summarise_readings
from llamalift.project import records
from llamalift.provision.prove import VENDORS
from llamalift.values.intent import Intent
from llamalift.values.machine import History, Machine
from llamalift.workflows.stack import Server, Stack
from llamalift.workflows.status.replicas import read_wanted

_INTERVAL = 2


@dataclass(frozen=True)
class WatchReading:
    """A server and its machine at one moment."""

    server: WatchSummary
    spend: float
    """USD so far."""
    price: float | None
    """USD an hour, if the machine is rented."""
    replica: int = 1


def has_several_replicas(stack: Stack) -> bool:
    """Return whether `watch_replicas` suits the stack: it has several, or their number changes."""
    if stack.replica is not None:
        return False
    wanted = read_wanted(stack)
    if not stack.replicas():
        return wanted.min == 0 and not stack.servers()
    return len(stack.replicas()) > 1 or wanted.scales or wanted.max > 1


def watch_replicas(stack: Stack, intent: Intent) -> Iterator[list[WatchReading]]:
    """Yield the latest reading of each replica every two seconds, as replicas come and go."""
    latest: dict[int, WatchReading] = {}
    watchers: dict[int, threading.Thread] = {}
    known: dict[int, Machine] = {}

    def watch(own: Stack, number: int) -> None:
        with suppress(LlamaliftError):  # its machine has ended, or was taken down
            for reading in watch_server(own.at_replica(number), intent):
                latest[number] = reading
        latest.pop(number, None)

    def is_watched(number: int) -> bool:
        return number in watchers and watchers[number].is_alive()

    def watch_new(listing: Stack, own: Stack) -> None:
        machines = {number: server.machine for number, server in listing.replicas().items()}
        for number, machine in machines.items():
            if machine != known.get(number) and not is_watched(number):
                watchers[number] = threading.Thread(target=watch, args=[own, number], daemon=True)
                watchers[number].start()
        known.clear()
        known.update(machines)

    watch_new(stack, stack)
    while any(is_watched(number) and number not in latest for number in watchers):
        time.sleep(0.05)
    while True:
        yield [reading for _, reading in sorted(latest.copy().items())]
        time.sleep(_INTERVAL)
        # A launch shows in the records, so only its watcher has to ask Pulumi.
        watch_new(Stack(stack.project, stack.name, PulumiState()), Stack(stack.project, stack.name))


def watch_server(stack: Stack, intent: Intent) -> Iterator[WatchReading]:
    """Yield a reading of the stack's first server every two seconds, until its machine ends."""
    while True:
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
            if stack.state().busy and server.deployment is None:
                silent = WatchSummary(state="starting", gpus=[], models=[], warnings=[])
            yield _add_spend(silent, history)
            time.sleep(_INTERVAL)
        # After each break `up` may have changed the server or the machine.
        stack.reload()


def _read_host(server: Server, intent: Intent) -> Iterator[WatchSummary]:
    """Yield readings over one connection, until the server is set up anew or taken down."""
    stack = server.stack
    deployment = server.require_deployment()
    proof = deployment.proof
    # On other backends the driver's figures are not those of the server's device.
    vendor = VENDORS.get(proof.backend)
    with stack.target(server.machine, intent).open(server.machine) as agent:
        if not agent.install(create=False):
            raise LlamaliftError("llamalift's folder on the host is gone")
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
    return WatchReading(
        reading, round(history.spend(), 4), offer.price if offer else None, history.machine.replica
    )
