"""`Workspace`: what llamalift asks of Pulumi about one project's stacks."""

import json
import os
import tempfile
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Any

from llamalift.debug import suppress
from llamalift.infra.driver.backend import backend_variables, describe_damage
from llamalift.infra.driver.checkpoint import read_checkpoint
from llamalift.infra.driver.command_plugin import plugin_variables, require_plugins_of_state
from llamalift.infra.driver.events import (
    Busy,
    EventReader,
    NoSuchStack,
    OnMessage,
    PulumiFailed,
    RunSummary,
    StackExists,
    explain_failure,
    strip_decoration,
)
from llamalift.infra.driver.install.installer import find_pulumi, has_pulumi, write_launchers
from llamalift.infra.driver.install.python_command import write_python_command
from llamalift.infra.driver.install.toolchain import pin_toolchain
from llamalift.infra.driver.locks import clear_half_written, read_holders
from llamalift.infra.driver.process import PulumiRunner, Variables
from llamalift.infra.driver.program import NO_PORTS, SURVEY_VARIABLE, Ports, read_declared
from llamalift.project.project import Project
from llamalift.values.progress import Report, ignore

if TYPE_CHECKING:
    from llamalift.plan.plan import Plan
    from llamalift.values.intent import Intent

Export = Future[dict[str, Any]]
"""A stack's state, while Pulumi is still exporting it."""

_UNASKED = ("--yes", "--skip-preview")
_SPARE_OPERATIONS = 8


class Workspace:
    """The Pulumi CLI, set up for one project. Making one fetches Pulumi if there is none.

    A run takes an `Intent`, and hands it to the program and the plugin as their variables.
    """

    def __init__(
        self, project: Project, mirror: str | None = None, report: Report = ignore
    ) -> None:
        self.project = project
        backend = backend_variables(project)
        clear_half_written(project)
        self.pulumi = find_pulumi(mirror, report)
        launchers = write_launchers()
        self.variables: Variables = {
            "PATH": _extend_path(launchers, self.pulumi.program.parent),
            "PULUMI_PYTHON_CMD": write_python_command(launchers),
            "PULUMI_SKIP_UPDATE_CHECK": "true",
            **plugin_variables(),
            **backend,
        }
        """What Pulumi needs in this project, as `llamalift env` prints it."""

    def open_runner(self, folder: Path, intent: "Intent", pid_file: Path) -> PulumiRunner:
        """Return a runner for another Pulumi project that shares this one's backend."""
        variables = {**self.variables, **intent.as_variables()}
        return PulumiRunner(self.pulumi.program, folder, variables, pid_file)

    def stacks(self) -> dict[str, int]:
        """Return the number of resources in each stack, by the stack's name."""
        try:
            listing = json.loads(self._capture("stack", "ls", "--json"))
        except PulumiFailed as error:
            # One damaged stack spoils the whole list, and Pulumi does not say which it is.
            raise PulumiFailed(describe_damage(self.project) or str(error)) from None
        return {each["name"].rpartition("/")[2]: each.get("resourceCount") or 0 for each in listing}

    def create_stacks(self, names: list[str]) -> dict[str, int]:
        """Create those that are missing, and return the stacks that there were before."""
        existing = self.stacks()
        for name in names:
            if name not in existing:
                # One left over from a lost state holds the salt of another passphrase.
                self._config_file(name).unlink(missing_ok=True)
                self._capture("stack", "init", name, "--no-select")
        return existing

    def create_stack(self, name: str) -> None:
        """Create a stack that seems to be missing. As a rule, that takes no list of the stacks."""
        if self._config_file(name).exists():
            self.create_stacks([name])
            return
        with suppress(StackExists):
            self._capture("stack", "init", name, "--no-select")

    def deployment(self, stack: str) -> dict[str, Any]:
        """Return the stack's state, secrets included. A stack that does not exist has none."""
        with suppress(NoSuchStack):
            exported = self._capture("stack", "export", "--stack", stack, "--show-secrets")
            return dict(json.loads(exported).get("deployment") or {})
        return {}

    def require_plugins(self, stack: str) -> None:
        """Install the hooks' plugin if the stack's state needs it."""
        deployment = read_deployment(self.project, stack, self)
        require_plugins_of_state(self.pulumi.program, self.project, stack, deployment)

    def pin_toolchain(self) -> str | None:
        """Keep Pulumi on llamalift's Python. Return a note if that changed Pulumi.yaml."""
        return pin_toolchain(self.project.root, self.pulumi)

    def recover(self, stack: str, *, pending: bool = False) -> None:
        """Clear up after a killed Pulumi, and refuse to go on beside a live one.

        `pending` says that the state has unfinished operations, even if no lock is left. A machine
        that was being created is then adopted from its launch record.
        """
        holders = read_holders(self.project, stack)
        for holder in holders:
            if holder.is_dead():
                continue
            remedy = "Wait for it to end."
            if not holder.is_local():
                remedy += f" If it was killed, run `pulumi cancel -s {stack}`."
            raise Busy(
                f"Another Pulumi ({holder.user} on {holder.computer}) is changing the stack "
                f"{stack}.",
                remedy=remedy,
            )
        if holders:
            self._capture("cancel", "--yes", "--stack", stack)
        if holders or pending:
            # Not by a refresh, which would wait for a host that may be dead.
            self.edit_state(stack, lambda deployment: deployment.pop("pending_operations", None))

    def up(
        self,
        stack: str,
        intent: "Intent",
        on_message: OnMessage,
        *,
        refresh: bool,
        replicas: Mapping[str, str] | None = None,
        targets: Sequence[str] = (),
        ports: Ports = NO_PORTS,
    ) -> RunSummary:
        """Run `pulumi up`. A state that holds resources other than llamalift's needs `refresh`.

        `replicas` gives the label of each one's messages, by its name. They all run side by side,
        and one that fails keeps no other from being set up. `targets` limits the run to those URNs.
        """
        self.recover(stack)
        arguments = ["up", "--stack", stack, *_UNASKED, *ports.as_arguments()]
        if refresh:
            self.require_plugins(stack)
        else:
            arguments.append("--refresh=false")
        for urn in targets:
            arguments += ["--target", urn]
        if replicas:
            arguments += [f"--parallel={len(replicas) + _SPARE_OPERATIONS}", "--continue-on-error"]
        variables = {**intent.as_variables(), **ports.as_variables()}
        return self._stream(arguments, variables, on_message, replicas)

    def survey(self, stack: str, intent: "Intent", on_message: OnMessage) -> "dict[str, Plan]":
        """Return the plan of each server that the program declares, by the server's name.

        It runs `pulumi preview`, which changes nothing and asks no cloud.
        """
        with tempfile.TemporaryDirectory() as folder:
            variables = {
                **intent.as_variables(),
                SURVEY_VARIABLE: folder,
                "PULUMI_ENABLE_STREAMING_JSON_PREVIEW": "true",
            }
            self._stream(["preview", "--stack", stack, "--refresh=false"], variables, on_message)
            return read_declared(Path(folder))

    def destroy(
        self, stack: str, intent: "Intent", on_message: OnMessage, *, targets: Sequence[str] | None
    ) -> None:
        """Destroy the resources of those URNs and what depends on them; with None, everything."""
        self.recover(stack)
        self.require_plugins(stack)
        # A refresh would only wait for a host that may be dead.
        arguments = ["destroy", "--stack", stack, "--refresh=false", *_UNASKED]
        if targets:
            for urn in targets:
                arguments += ["--target", urn]
            arguments.append("--target-dependents")
        self._stream(arguments, intent.as_variables(), on_message)

    def forget(self, stack: str, urn: str) -> None:
        """Drop a resource and its dependents from the state, and do nothing to them."""
        self._capture("state", "delete", urn, "--stack", stack, "--target-dependents", "--yes")

    def unprotect(self, stack: str, urn: str) -> None:
        """Let Pulumi delete a resource that was protected."""
        self._capture("state", "unprotect", urn, "--stack", stack, "--yes")

    def edit_state(self, stack: str, edit: Callable[[dict[str, Any]], object]) -> None:
        """Let a function change the stack's state in place. Its secrets stay sealed."""
        exported = self._capture("stack", "export", "--stack", stack)
        state = json.loads(exported)
        # A stack that was never updated has null there.
        edit(state.get("deployment") or {})
        if state != json.loads(exported):
            with tempfile.NamedTemporaryFile("w", suffix=".json") as file:
                json.dump(state, file)
                file.flush()
                self._capture("stack", "import", "--stack", stack, "--file", file.name)

    def _config_file(self, stack: str) -> Path:
        return self.project.private / "config" / f"Pulumi.{stack}.yaml"

    def _runner(self) -> PulumiRunner:
        return PulumiRunner(self.pulumi.program, self.project.root, self.variables)

    def _capture(self, *arguments: str) -> str:
        done = self._runner().capture(arguments)
        if done.returncode:
            raise explain_failure(done.stderr or done.stdout)
        return done.stdout

    def _stream(
        self,
        arguments: list[str],
        variables: Variables,
        on_message: OnMessage,
        labels: Mapping[str, str] | None = None,
    ) -> RunSummary:
        events = EventReader(on_message, labels or {})
        if note := self.pin_toolchain():
            events.take_diagnostic("info", note, ephemeral=False)
        runner = self._runner()
        done = runner.stream([*arguments, "--json"], variables, events.take_line)
        if not done.returncode:
            return events.summary
        reason = events.describe_errors() or strip_decoration(done.stderr)
        if "is currently locked" in reason:
            raise Busy(reason)
        # Between two of the provider's calls, nothing is cut short that would tell of it.
        if runner.was_signalled:
            reason = reason or "Interrupted."
        error = PulumiFailed(reason or f"Pulumi exited with {done.returncode}, and gave no reason.")
        error.resources = frozenset(events.failed)
        raise error


def read_deployment(
    project: Project, stack: str, workspace: Workspace | None = None
) -> dict[str, Any]:
    """Return a stack's state, secrets included. Pulumi is run only if its file cannot be read."""
    deployment = read_checkpoint(project, stack)
    if deployment is None:
        return (workspace or Workspace(project)).deployment(stack)
    return deployment


def export_ahead(project: Project, stack: str) -> Export | None:
    """Start reading a stack's state in the background, unless Pulumi would have to be fetched.

    The key of its secrets takes 0.15 s to derive, and an export by Pulumi 0.5 s. Called before
    a command's imports, this runs beside them, so this module must stay quick to import.
    """
    if not (project.known_id() and has_pulumi()):
        return None
    # Here, since two threads that import it at once can each wait for the other.
    import_module("ruamel.yaml")
    pool = ThreadPoolExecutor(1)
    export = pool.submit(read_deployment, project, stack)
    pool.shutdown(wait=False)
    return export


def _extend_path(launchers: Path, pulumi_folder: Path) -> str:
    """Return PATH with llamalift's launchers first, and with Pulumi's folder somewhere."""
    folders = os.environ.get("PATH", os.defpath).split(os.pathsep)
    if str(pulumi_folder) not in folders:
        folders.insert(0, str(pulumi_folder))
    return os.pathsep.join(dict.fromkeys([str(launchers), *folders]))
