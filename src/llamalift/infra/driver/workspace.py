"""Driving the real Pulumi CLI for one project."""

import json
import os
import re
import signal
import subprocess
import tempfile
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, field
from typing import Any

from llamalift.debug import suppress
from llamalift.errors import LlamaliftError
from llamalift.infra.driver.backend import backend_variables, describe_damage
from llamalift.infra.driver.command_plugin import plugin_variables, require_plugins_of_state
from llamalift.infra.driver.install.installer import find_pulumi, has_pulumi, launchers
from llamalift.infra.driver.install.python_command import python_command
from llamalift.infra.driver.install.toolchain import pin_toolchain
from llamalift.infra.driver.locks import clear_half_written, holders
from llamalift.infra.driver.watchdog import supervised
from llamalift.project.project import Project
from llamalift.signals import handling_stop_signals
from llamalift.values.progress import Report, ignore

Export = Future[dict[str, Any]]
OnMessage = Callable[[str, bool], None]
"""Takes a message, and whether it is progress that the next one replaces."""

# Pulumi's own remarks, which say nothing that ours do not.
_NOISE = re.compile(r"from \$PATH at |^(update|preview|destroy) (failed|canceled)$")


class PulumiFailed(LlamaliftError):
    pass


class Busy(PulumiFailed):
    """Another Pulumi holds the stack's lock."""


@dataclass
class Outcome:
    changed: bool = False
    resources: dict[str, dict[str, Any]] = field(default_factory=dict)
    """Each as the run left it, by URN, with its secrets masked."""

    def take(self, event: dict[str, Any]) -> None:
        counts = event.get("summaryEvent", {}).get("resourceChanges") or {}
        self.changed |= any(n for kind, n in counts.items() if kind not in ("same", "refresh"))
        if new := event.get("resOutputsEvent", {}).get("metadata", {}).get("new"):
            self.resources[new["urn"]] = new


class Workspace:
    def __init__(
        self, project: Project, mirror: str | None = None, report: Report = ignore
    ) -> None:
        self.project = project
        backend = backend_variables(project)
        clear_half_written(project)
        self.pulumi = find_pulumi(mirror, report)
        folder = self.pulumi.program.parent
        path = os.environ.get("PATH", os.defpath).split(os.pathsep)
        own = launchers()
        ours = [str(own), *([] if str(folder) in path else [str(folder)])]
        self.variables: dict[str, str | None] = {
            "PATH": os.pathsep.join(dict.fromkeys([*ours, *path])),
            "PULUMI_PYTHON_CMD": python_command(own),
            "PULUMI_SKIP_UPDATE_CHECK": "true",
            **plugin_variables(),
            **backend,
        }

    def stacks(self) -> dict[str, int]:
        """Return the number of resources in each stack, by the stack's name."""
        try:
            listing = json.loads(self._output("stack", "ls", "--json"))
        except PulumiFailed as error:
            # One damaged stack spoils the whole list, and Pulumi does not say which it is.
            raise PulumiFailed(describe_damage(self.project) or str(error)) from None
        return {each["name"].rpartition("/")[2]: each.get("resourceCount") or 0 for each in listing}

    def create_stacks(self, names: list[str]) -> dict[str, int]:
        """Create those that are missing, and return the stacks that there were before."""
        existing = self.stacks()
        for name in (name for name in names if name not in existing):
            # One left over from a lost state holds the salt of another passphrase.
            (self.project.private / "config" / f"Pulumi.{name}.yaml").unlink(missing_ok=True)
            self._output("stack", "init", name, "--no-select")
        return existing

    def deployment(self, stack: str) -> dict[str, Any]:
        """The stack's state, secrets included."""
        try:
            exported = self._output("stack", "export", "--stack", stack, "--show-secrets")
        except PulumiFailed as error:
            if "no stack named" in str(error):
                return {}
            raise
        return dict(json.loads(exported).get("deployment") or {})

    def require_plugins(self, stack: str) -> None:
        """Install the hooks' plugin if the stack's state needs it."""
        require_plugins_of_state(self.pulumi.program, self.project, stack, self.deployment(stack))

    def is_busy(self, stack: str) -> bool:
        """Whether another Pulumi, alive as far as we can tell, is changing the stack."""
        return any(not holder.dead for holder in holders(self.project, stack))

    def recover(self, stack: str, pending: bool = False) -> None:
        """After a killed Pulumi. A machine that it was creating is adopted from its record."""
        held = holders(self.project, stack)
        for holder in (holder for holder in held if not holder.dead):
            remedy = "" if holder.here else f" If it was killed, run `pulumi cancel -s {stack}`."
            raise Busy(
                f"Another Pulumi ({holder.user} on {holder.computer}) is changing the stack "
                f"{stack}. Wait for it to end.{remedy}"
            )
        if held:
            self._output("cancel", "--yes", "--stack", stack)
        if held or pending:
            # Not by a refresh, which would wait for a host that may be dead.
            self.edit_state(stack, lambda deployment: deployment.pop("pending_operations", None))

    def up(self, stack: str, on_message: OnMessage, refresh: bool = True) -> Outcome:
        """Run `pulumi up`. A state that holds resources other than llamalift's needs `refresh`."""
        self.recover(stack)
        if not refresh:
            return self._stream(["up", "--stack", stack, "--refresh=false"], on_message)
        self.require_plugins(stack)
        return self._stream(["up", "--stack", stack], on_message)

    def preview(self, stack: str, on_message: OnMessage, variables: dict[str, str]) -> None:
        """Run `pulumi preview` with more variables. It changes nothing, and asks no cloud."""
        streaming = {"PULUMI_ENABLE_STREAMING_JSON_PREVIEW": "true", **variables}
        self._stream(["preview", "--stack", stack, "--refresh=false"], on_message, streaming)

    def destroy(self, stack: str, targets: list[str] | None, on_message: OnMessage) -> None:
        """Destroy the targets and what depends on them; with None, everything."""
        self.recover(stack)
        self.require_plugins(stack)
        chosen = [word for urn in targets or () for word in ("--target", urn)]
        chosen += ["--target-dependents"] if chosen else []
        # A refresh would only wait for a host that may be dead.
        self._stream(["destroy", "--stack", stack, "--refresh=false", *chosen], on_message)

    def forget(self, stack: str, urn: str) -> None:
        """Drop a resource and its dependents from the state, and do nothing to them."""
        self._output("state", "delete", urn, "--stack", stack, "--target-dependents", "--yes")

    def unprotect(self, stack: str, urn: str) -> None:
        self._output("state", "unprotect", urn, "--stack", stack, "--yes")

    def edit_state(self, stack: str, edit: Callable[[dict[str, Any]], object]) -> None:
        """Let a function change the stack's state in place. Its secrets stay sealed."""
        exported = self._output("stack", "export", "--stack", stack)
        state = json.loads(exported)
        # A stack that was never updated has null there.
        edit(state.get("deployment") or {})
        if state != json.loads(exported):
            with tempfile.NamedTemporaryFile("w", suffix=".json") as file:
                json.dump(state, file)
                file.flush()
                self._output("stack", "import", "--stack", stack, "--file", file.name)

    def _start(
        self, arguments: list[str], variables: dict[str, str] | None = None, **streams: Any
    ) -> "subprocess.Popen[str]":
        merged = {**os.environ, **self.variables, **(variables or {})}
        return subprocess.Popen(
            [str(self.pulumi.program), "--non-interactive", "--color=never", *arguments],
            cwd=self.project.root,
            env={name: value for name, value in merged.items() if value is not None},
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            text=True,
            errors="replace",
            **streams,
        )

    def _output(self, *arguments: str) -> str:
        process = self._start(list(arguments), stderr=subprocess.PIPE)
        output, errors = process.communicate()
        if process.returncode:
            raise PulumiFailed(f"Pulumi failed: {_clean(errors or output)}")
        return output

    def _stream(
        self, arguments: list[str], on_message: OnMessage, variables: dict[str, str] | None = None
    ) -> Outcome:
        if note := pin_toolchain(self.project.root, self.pulumi):
            on_message(note, False)
        errors: list[str] = []
        outcome = Outcome()
        command = [*arguments, "--json"]
        if arguments[0] != "preview":
            command += ["--yes", "--skip-preview"]
        # In a session of its own it gets each signal once, from us, and always as the SIGINT
        # that lets it save its state.
        with tempfile.TemporaryFile("w+", errors="replace") as stderr:
            with (
                self._start(command, variables, stderr=stderr, start_new_session=True) as process,
                handling_stop_signals(lambda *_: process.send_signal(signal.SIGINT)),
                supervised(process),
            ):
                for line in process.stdout or ():
                    event = _parse(line)
                    outcome.take(event)
                    told = event.get("diagnosticEvent", {})
                    message = _clean(told.get("message", ""))
                    if not message or _NOISE.search(message) or told["severity"] == "debug":
                        continue
                    if told["severity"] == "error":
                        errors.append(message)
                    else:
                        # A terminal that has gone must not keep Pulumi from saving its state.
                        with suppress(OSError):
                            on_message(message, bool(told.get("ephemeral")))
            if process.returncode:
                stderr.seek(0)
                said = "\n".join(dict.fromkeys(errors)) or _clean(stderr.read())
                raise (Busy if "is currently locked" in said else PulumiFailed)(said)
        return outcome


def export_ahead(project: Project, stack: str) -> Export | None:
    """Start reading the state, which takes Pulumi about as long as our imports take Python."""
    if not (project.known_id() and has_pulumi()):
        return None
    pool = ThreadPoolExecutor(1)
    export = pool.submit(lambda: Workspace(project).deployment(stack))
    pool.shutdown(wait=False)
    return export


def _parse(line: str) -> dict[str, Any]:
    with suppress(ValueError):
        if isinstance(event := json.loads(line), dict):
            return event
    return {}


def _clean(message: str) -> str:
    message = re.sub(r"<\{%.*?%\}>|1 error occurred:\s+\* ", "", message)
    return re.sub(r"(?m)^error: ", "", message).strip()
