"""What Pulumi tells of a run: its messages, what it changed, and why it failed."""

import json
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Protocol

from llamalift.debug import suppress
from llamalift.errors import LlamaliftError
from llamalift.values.progress import SEPARATOR

# Pulumi's own remarks, which say nothing that llamalift's do not.
_NOISE = re.compile(r"from \$PATH at |^(update|preview|destroy) (failed|canceled)$")
_UNCHANGED = ("same", "refresh")
_MOST_IN_VIEW = 8


class OnMessage(Protocol):
    """Shows the messages of a run."""

    def __call__(self, text: str, /, *, ephemeral: bool) -> None:
        """Show a message. An ephemeral one is progress, which the next one replaces."""


class PulumiFailed(LlamaliftError):
    """The Pulumi CLI ended with an error."""

    resources: frozenset[str] = frozenset()
    """The names of those that failed, as far as Pulumi told."""


class Busy(PulumiFailed):
    """Another Pulumi holds the stack's lock."""


class NoSuchStack(PulumiFailed):
    """Pulumi's backend has no stack of that name."""


class StackExists(PulumiFailed):
    """Pulumi's backend has a stack of that name already."""


@dataclass
class RunSummary:
    """What one run of Pulumi did."""

    changed: bool = False
    resources: dict[str, dict[str, Any]] = field(default_factory=dict)
    """Each as the run left it, by URN, with its secrets masked."""


@dataclass
class EventReader:
    """Follows one run. It passes messages on as they come, and holds errors back for the end."""

    on_message: OnMessage
    labels: Mapping[str, str] = field(default_factory=dict)
    """What goes before the messages of resources that run side by side, by their names."""
    summary: RunSummary = field(default_factory=RunSummary)
    failed: set[str] = field(default_factory=set)
    """The names of the resources that had an error."""
    _errors: dict[str, list[str]] = field(default_factory=dict)
    """Each with the labels of those that had it."""
    _progress: dict[str, str] = field(default_factory=dict)
    _warned: set[str] = field(default_factory=set)

    def take_line(self, line: str) -> None:
        """Take one line of what Pulumi prints with --json."""
        event = _parse_event(line)
        counts = event.get("summaryEvent", {}).get("resourceChanges") or {}
        if any(count for kind, count in counts.items() if kind not in _UNCHANGED):
            self.summary.changed = True
        if resource := event.get("resOutputsEvent", {}).get("metadata", {}).get("new"):
            self.summary.resources[resource["urn"]] = resource
        for ended in ("resOutputsEvent", "resOpFailedEvent"):
            self._progress.pop(_name_in(event.get(ended, {}).get("metadata", {})), None)
        if diagnostic := event.get("diagnosticEvent"):
            self.take_diagnostic(
                diagnostic.get("severity", ""),
                diagnostic.get("message", ""),
                ephemeral=bool(diagnostic.get("ephemeral")),
                name=_name_in(diagnostic),
            )

    def take_diagnostic(
        self, severity: str, message: str, *, ephemeral: bool, name: str = ""
    ) -> None:
        """Take one message of Pulumi, the program or a plugin, about the resource of that name."""
        message = strip_decoration(message)
        if not message or severity == "debug" or _NOISE.search(message):
            return
        label = self.labels.get(name)
        if severity == "error":
            self.failed.add(name)
            self._errors.setdefault(message, []).extend([label] if label else [])
            return
        if label and ephemeral:
            message = self._join_progress(name, message)
        elif label and message.startswith("warning:"):
            if message in self._warned:
                return
            self._warned.add(message)
        elif label:
            message = f"[{label}] {message}"
        # A terminal that has gone must not keep Pulumi from saving its state.
        with suppress(OSError):
            self.on_message(message, ephemeral=ephemeral)

    def describe_errors(self) -> str:
        """Return the run's errors, each once, or nothing if it told of none."""
        lines = []
        for error, labels in self._errors.items():
            whose = ", ".join(each for each in self.labels.values() if each in labels)
            lines.append(f"[{whose}] {error}" if whose else error)
        return "\n".join(lines)

    def _join_progress(self, name: str, line: str) -> str:
        """Return one status for all that are at work, with this one's latest."""
        label = self.labels[name]
        self._progress[name] = SEPARATOR.join(f"[{label}] {step}" for step in line.split(SEPARATOR))
        lines = [self._progress[each] for each in self.labels if each in self._progress]
        if len(lines) > _MOST_IN_VIEW:
            lines[_MOST_IN_VIEW:] = [f"others: {len(lines) - _MOST_IN_VIEW} more are at work"]
        return SEPARATOR.join(lines)


def explain_failure(printed: str) -> PulumiFailed:
    """Return the error for a command of Pulumi's that failed, from what it printed."""
    message = f"Pulumi failed: {strip_decoration(printed)}"
    if "no stack named" in printed:
        return NoSuchStack(message)
    if re.search(r"stack '.*' already exists", printed):
        return StackExists(message)
    return PulumiFailed(message)


def strip_decoration(message: str) -> str:
    """Return a message without the colours and the prefixes that Pulumi adds."""
    message = re.sub(r"<\{%.*?%\}>|1 error occurred:\s+\* ", "", message)
    return re.sub(r"(?m)^error: ", "", message).strip()


def _name_in(part: dict[str, Any]) -> str:
    """Return the name of the resource that a part of an event is about, if any."""
    return str(part.get("urn", "")).split("::", 3)[-1]


def _parse_event(line: str) -> dict[str, Any]:
    with suppress(ValueError):
        if isinstance(event := json.loads(line), dict):
            return event
    return {}
