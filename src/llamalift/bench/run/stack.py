"""One machine's throwaway Pulumi stack, through the Automation API on top of the driver."""

import json
import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field

import pulumi
from pulumi import automation
from pulumi.automation.errors import create_command_error
from semver import Version

from llamalift.bench.run.journal import Journal
from llamalift.debug import hide, log_swallowed, suppress
from llamalift.files import write_whole
from llamalift.infra.driver.events import EventReader, OnMessage, PulumiFailed, explain_failure
from llamalift.infra.driver.process import PulumiRunner, end_orphan
from llamalift.infra.driver.workspace import Workspace
from llamalift.infra.resources import BareMachine
from llamalift.plan.plan import Plan
from llamalift.project.bench_leases import Lease
from llamalift.project.lockfile import read_lock, write_lock
from llamalift.project.project import DEFAULT_NAME
from llamalift.values.intent import Intent
from llamalift.values.lock import Lock
from llamalift.values.machine import Machine

# A Pulumi project of its own, so that none of the user's resources or selected stack is touched.
_SETTINGS = {"name": "llamalift-bench", "runtime": "python"}


@dataclass(frozen=True)
class MachineKeys:
    """The secrets of a throwaway stack."""

    api_key: str = field(repr=False)
    ssh_key: str = field(repr=False)


class AutomationCommand(automation.PulumiCommand):
    """Has the Automation API run Pulumi through llamalift's driver.

    Its own way cannot unset a variable, nor be interrupted, nor be found after a kill.
    """

    def __init__(self, runner: PulumiRunner, version: str | None) -> None:
        self._runner = runner
        self.command = str(runner.program)
        self.version = Version.parse(version) if version else None

    def run(
        self,
        args: list[str],
        cwd: str,
        additional_env: Mapping[str, str],
        on_output: object = None,
        on_error: object = None,
    ) -> automation.CommandResult:
        """Run one command in the runner's folder, and raise the API's own error if it fails."""
        done = self._runner.capture(args, additional_env)
        result = automation.CommandResult(done.stdout, done.stderr, done.returncode)
        if result.code:
            raise create_command_error(result)
        return result


class ThrowawayStack:
    """The stack of one lease: a machine and its keys, with no server."""

    def __init__(self, journal: Journal, lease: Lease, intent: Intent) -> None:
        self._journal = journal
        self._name = lease.stack
        self._pid_file = journal.pid_file(lease)
        self._lock_file = journal.folder / f"{lease.stack}.json"
        self._stack: automation.Stack | None = None
        # The plugin takes the nearest folder with a Pulumi.yaml for the project. That must remain
        # the user's, whose records `reap` reads, so this file has Pulumi's other form.
        folder = journal.project.private / "bench"
        workspace = Workspace(journal.project)
        write_whole(folder / "Pulumi.json", json.dumps(_SETTINGS))
        # A wait for stock would use up the lease, and the lock file is the stack's own.
        intent = intent.having(agreed_price=lease.price, wait=False, locked=False)
        self._runner = workspace.open_runner(folder, intent, self._pid_file)
        command = AutomationCommand(self._runner, workspace.pulumi.version)
        self._workspace = automation.LocalWorkspace(str(folder), pulumi_command=command)

    def create(self) -> None:
        """Create the stack, still empty."""
        with _explaining_failure():
            self._stack = automation.Stack.create(self._name, self._workspace)

    def up(self, plan: Plan, on_message: OnMessage) -> MachineKeys:
        """Get the plan's machine, and return its keys."""
        assert self._stack is not None
        own = read_lock(self._journal.project.lock_file(self._journal.stack))
        write_lock(self._lock_file, Lock(machine_images=own.machine_images))
        events = EventReader(on_message)
        sys.unraisablehook = _pass_over_abandoned_program

        def program() -> None:
            machine = BareMachine(DEFAULT_NAME, plan, self._lock_file)
            pulumi.export("keys", pulumi.Output.secret([machine.api_key, machine.ssh_key]))

        def on_event(event: automation.EngineEvent) -> None:
            if told := event.diagnostic_event:
                events.take_diagnostic(told.severity, told.message, ephemeral=bool(told.ephemeral))

        with _explaining_failure(events):
            done = self._stack.up(
                program=program, on_event=on_event, color="never", show_secrets=False
            )
        api_key, ssh_key = done.outputs["keys"].value
        return MachineKeys(hide(api_key), hide(ssh_key))

    def image_of(self, machine: Machine) -> str | None:
        """Return the image that the machine was started from, where its cloud has a choice."""
        if machine.offer is None:
            return None
        if machine.container:
            return str(machine.container)
        images = read_lock(self._lock_file).machine_images
        return images.get(f"{machine.offer.cloud}/{machine.offer.region}")

    def interrupt(self) -> None:
        """Interrupt `up` from another thread. Call it again until that has returned."""
        self._runner.interrupt_up()

    def destroy(self) -> None:
        """Have Pulumi delete the machine and its keys."""
        if self._stack:
            with _explaining_failure():
                self._stack.destroy(show_secrets=False)

    def remove(self) -> None:
        """Delete the stack and whatever its state still names. No machine may be left by then."""
        with _explaining_failure(), suppress(automation.StackNotFoundError):
            try:
                self._workspace.remove_stack(self._name, force=True)
            except automation.ConcurrentUpdateError:
                # The lock of a Pulumi that was killed.
                end_orphan(self._pid_file)
                automation.Stack.select(self._name, self._workspace).cancel()
                self._workspace.remove_stack(self._name, force=True)
        for path in (self._pid_file, self._lock_file):
            path.unlink(missing_ok=True)


def _pass_over_abandoned_program(unraisable: "sys.UnraisableHookArgs") -> None:
    """Keep a failed program's traceback off the terminal.

    Pulumi's SDK leaves its coroutine unfinished, which then fails whenever it is collected.
    """
    if getattr(unraisable.object, "__name__", "") != "run_in_stack":
        sys.__unraisablehook__(unraisable)
    elif unraisable.exc_value:
        log_swallowed(unraisable.exc_value)


@contextmanager
def _explaining_failure(events: EventReader | None = None) -> Iterator[None]:
    try:
        yield
    except automation.CommandError as error:
        if events and (told := events.describe_errors()):
            raise PulumiFailed(told) from None
        raise explain_failure(str(error).rpartition("stderr:")[2].strip()) from None
