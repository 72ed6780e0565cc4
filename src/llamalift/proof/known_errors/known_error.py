"""One known error: how a log shows it, its cause and its remedy."""

import re
from dataclasses import dataclass, replace
from typing import Literal

_LONGEST_DETAIL = 200


@dataclass(frozen=True)
class KnownError:
    """An error that `pattern` finds in a log."""

    pattern: str
    cause: str
    """`{}` in it stands for the text of the pattern's named group."""
    remedy: str
    means: Literal["failed", "none"] = "failed"
    """`none` where llama.cpp only warns, and goes on with the CPU."""
    blames: Literal["engine", "build's age", "host"] | None = None
    """Whether another route may do better (`engine`), only a newer one, or none (`host`)."""
    also: str = ""
    """A second pattern that the log must have."""

    def find_in(self, log: str) -> "KnownError | None":
        """Return this error with the log's details in its cause, if the log shows it."""
        match = re.search(self.pattern, log, re.MULTILINE)
        if not (match and re.search(self.also, log, re.MULTILINE)):
            return None
        if "{}" not in self.cause:
            return self
        detail = next(filter(None, match.groupdict().values()), "")
        return replace(self, cause=self.cause.format(detail[:_LONGEST_DETAIL].rstrip(". ")))
