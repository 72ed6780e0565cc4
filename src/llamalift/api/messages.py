"""What the user's program and its keeper send each other."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from llamalift.errors import LlamaliftError


@dataclass(frozen=True, kw_only=True)
class BlockOrder:
    """The program's first message. Its second, whatever it holds, says that it has left."""

    stack: str | None
    settings: Mapping[str, object] | None = field(default=None, repr=False)
    """For `serve`, keys of the stack file. For `up`, None."""
    flags: Mapping[str, object] = field(repr=False)
    wait: bool
    project: Path | None
    working_folder: str


@dataclass(frozen=True)
class Starting:
    """The keeper is about to start a stack."""

    down_command: str
    """Takes it down, should the keeper be killed."""


@dataclass(frozen=True)
class SentError:
    """An error on its way to the program. Pickle cannot rebuild most of them by itself."""

    kind: type[LlamaliftError]
    message: str
    remedy: str
    notes: list[str]

    def rebuild(self) -> LlamaliftError:
        """Return the error, of its own class."""
        error = self.kind.__new__(self.kind)
        LlamaliftError.__init__(error, self.message, remedy=self.remedy)
        error.notes = self.notes
        return error


@dataclass(frozen=True)
class Left:
    """The keeper's last message."""

    failure: SentError | None
    """Why something is still running that should not be."""
