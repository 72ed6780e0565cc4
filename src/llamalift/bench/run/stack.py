"""One machine's ephemeral Pulumi stack, through the Automation API."""

import json
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import pulumi
from pulumi import automation

from llamalift.bench.run.command import Command, end_orphan
from llamalift.bench.run.journal import Journal, Lease
from llamalift.debug import suppress
from llamalift.files import write_whole
from llamalift.infra.component import BareMachine
from llamalift.infra.driver.workspace import OnMessage, PulumiFailed, Workspace
from llamalift.plan.plan import Plan
from llamalift.planner.preflight import PRICE_VARIABLE
from llamalift.project.lockfile import LOCKED_VARIABLE, read_lock, write_lock
from llamalift.project.project import DEFAULT_NAME
from llamalift.targets.rented.stock import WAIT_VARIABLE
from llamalift.values.lock import Lock
from llamalift.values.machine import Machine

# A Pulumi project of its own, so that none of the user's resources or selected stack is touched.
_SETTINGS = {"name": "llamalift-bench", "runtime": "python"}
_DECORATION = re.compile(r"(?m)^error: |1 error occurred:\s+\* ")


class Throwaway:
    def __init__(self, journal: Journal, lease: Lease) -> None:
        self._journal, self._name = journal, lease.stack
        self._mark, self._lock_file = mark_of(journal, lease), journal.folder / f"{self._name}.json"
        agreed = {PRICE_VARIABLE: str(lease.price), WAIT_VARIABLE: None, LOCKED_VARIABLE: None}
        self._command = Command({**Workspace(journal.project).variables, **agreed}, self._mark)
        # The plugin takes the nearest folder with a Pulumi.yaml for the project. That must remain
        # the user's, whose records `reap` reads, so this file has Pulumi's other form.
        folder = journal.project.private / "bench"
        write_whole(folder / "Pulumi.json", json.dumps(_SETTINGS))
        self._space = automation.LocalWorkspace(str(folder), pulumi_command=self._command)
        self._stack: automation.Stack | None = None

    def create(self) -> None:
        with _explained([]):
            self._stack = automation.Stack.create(self._name, self._space)

    def up(self, plan: Plan, on_message: OnMessage) -> tuple[str, str]:
        """Get the machine. Returns the API key and the SSH key."""
        assert self._stack is not None
        own = read_lock(self._journal.project.lock_file(self._journal.stack))
        write_lock(self._lock_file, Lock(machine_images=own.machine_images))
        errors: list[str] = []

        def program() -> None:
            machine = BareMachine(DEFAULT_NAME, plan, self._lock_file)
            pulumi.export("keys", pulumi.Output.secret([machine.api_key, machine.ssh_key]))

        def on_event(event: automation.EngineEvent) -> None:
            told = event.diagnostic_event
            if told and told.severity != "debug" and "from $PATH" not in told.message:
                text = _DECORATION.sub("", told.message).strip()
                if told.severity == "error":
                    errors.append(text)
                elif text:
                    on_message(text, bool(told.ephemeral))

        with _explained(errors):
            done = self._stack.up(
                program=program, on_event=on_event, color="never", show_secrets=False
            )
        api_key, ssh_key = done.outputs["keys"].value
        return api_key, ssh_key

    def image_of(self, machine: Machine) -> str | None:
        """What it was started from, where the cloud has a choice."""
        images, offer = read_lock(self._lock_file).machine_images, machine.offer
        return images.get(f"{offer.cloud}/{offer.region}") if offer else None

    def interrupt(self) -> None:
        self._command.interrupt_up()

    def destroy(self) -> None:
        if self._stack:
            with _explained([]):
                self._stack.destroy(show_secrets=False)

    def remove(self) -> None:
        """Only once no machine is left, since it drops whatever the state still names."""
        with _explained([]), suppress(automation.StackNotFoundError):
            try:
                self._space.remove_stack(self._name, force=True)
            except automation.ConcurrentUpdateError:
                # The lock of a Pulumi that was killed.
                end_orphan(self._mark)
                automation.Stack.select(self._name, self._space).cancel()
                self._space.remove_stack(self._name, force=True)
        for path in (self._mark, self._lock_file):
            path.unlink(missing_ok=True)


def mark_of(journal: Journal, lease: Lease) -> Path:
    return journal.folder / f"{lease.stack}.pid"


@contextmanager
def _explained(errors: list[str]) -> Iterator[None]:
    try:
        yield
    except automation.CommandError as error:
        said = [each for each in dict.fromkeys(errors) if each != "update failed"]
        last = _DECORATION.sub("", str(error).rpartition("stderr:")[2].strip())
        raise PulumiFailed("\n".join(said) or f"Pulumi failed: {last}") from None
