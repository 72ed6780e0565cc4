"""What Pulumi tells of a run: its messages, what it changed, and why it failed."""

import json
import re
from dataclasses import dataclass, field
from typing import Any, Protocol

from llamalift.debug import suppress
from llamalift.errors import LlamaliftError

# Pulumi's own remarks, which say nothing that llamalift's do not.
_NOISE = re.compile(r"from \$PATH at |^(update|preview|destroy) (failed|canceled)$")
_UNCHANGED = ("same", "refresh")


class OnMessage(Protocol):
    """Shows the messages of a run."""

    def __call__(self, text: str, /, *, ephemeral: bool) -> None:
        """Show a message. An ephemeral one is progress, which the next one replaces."""


class PulumiFailed(LlamaliftError):
    """The Pulumi CLI ended with an error."""


class Busy(PulumiFailed):
    """Another Pulumi holds the stack's lock."""


class NoSuchStack(PulumiFailed):
    """Pulumi's backend has no stack of that name."""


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
    summary: RunSummary = field(default_factory=RunSummary)
    _errors: list[str] = field(default_factory=list)

    def take_line(self, line: str) -> None:
        """Take one line of what Pulumi prints with --json."""
        event = _parse_event(line)
        counts = event.get("summaryEvent", {}).get("resourceChanges") or {}
        if any(count for kind, count in counts.items() if kind not in _UNCHANGED):
            self.summary.changed = True
        if resource := event.get("resOutputsEvent", {}).get("metadata", {}).get("new"):
            self.summary.resources[resource["urn"]] = resource
        if diagnostic := event.get("diagnosticEvent"):
            self.take_diagnostic(
                diagnostic.get("severity", ""),
                diagnostic.get("message", ""),
                ephemeral=bool(diagnostic.get("ephemeral")),
            )

    def take_diagnostic(self, severity: str, message: str, *, ephemeral: bool) -> None:
        """Take one message of Pulumi, the program or a plugin."""
        message = strip_decoration(message)
        if not message or severity == "debug" or _NOISE.search(message):
            return
        if severity == "error":
            self._errors.append(message)
            return
        # A terminal that has gone must not keep Pulumi from saving its state.
        with suppress(OSError):
            self.on_message(message, ephemeral=ephemeral)

    def describe_errors(self) -> str:
        """Return the run's errors, each once, or nothing if it told of none."""
        return "\n".join(dict.fromkeys(self._errors))


def explain_failure(printed: str) -> PulumiFailed:
    """Return the error for a command of Pulumi's that failed, from what it printed."""
    message = f"Pulumi failed: {strip_decoration(printed)}"
    return NoSuchStack(message) if "no stack named" in printed else PulumiFailed(message)


def strip_decoration(message: str) -> str:
    """Return a message without the colours and the prefixes that Pulumi adds."""
    message = re.sub(r"<\{%.*?%\}>|1 error occurred:\s+\* ", "", message)
    return re.sub(r"(?m)^error: ", "", message).strip()


def _parse_event(line: str) -> dict[str, Any]:
    with suppress(ValueError):
        if isinstance(event := json.loads(line), dict):
            return event
    return {}
