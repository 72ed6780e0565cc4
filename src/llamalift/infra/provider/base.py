"""What Pulumi asks of a resource."""

import threading
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal, Protocol

from llamalift.project.project import Project
from llamalift.values.intent import Intent
from llamalift.values.progress import ProgressLine

Properties = dict[str, Any]
Change = Literal["none", "update", "replace"]


@dataclass(frozen=True)
class Call:
    """One request from Pulumi, about one resource."""

    project: Project
    stack: str
    name: str
    intent: Intent
    progress: ProgressLine
    warn: Callable[[str], None]
    cancel: threading.Event


class Resource(Protocol):
    def diff(self, call: Call, state: Properties, inputs: Properties) -> Change: ...

    def preview(self, call: Call, inputs: Properties) -> None:
        """Make the checks that creating it would make, and change nothing."""

    def apply(self, call: Call, state: Properties | None, inputs: Properties) -> Properties:
        """Create it, or update it from `state`."""

    def read(self, call: Call, state: Properties, inputs: Properties) -> Properties | None:
        """None when it is gone. An error here would abort `pulumi destroy`."""

    def delete(self, call: Call, state: Properties) -> None: ...
