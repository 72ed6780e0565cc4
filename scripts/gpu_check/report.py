"""What the check prints and writes, with no secret in either."""

import json
import os
import re
import time
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any, Literal

from llamalift.files import write_whole

Result = Literal["passed", "failed", "skipped"]

_SECRET_VARIABLE = re.compile(r"(?i)KEY|TOKEN|SECRET|PASSWORD|PASSPHRASE|CREDENTIAL")
_SHORTEST_SECRET = 8
# A URL's login and query, and the end of the key, which the server logs.
_SECRET_TEXT = re.compile(r"(?<=://)[^/\s]+(?=@)|(?<=api_keys: )\S+")
_QUERY = re.compile(r"(://[^\s?]+\?)\S+")
_HIDDEN = "[hidden]"


class Report:
    """The results of the checks, on the terminal and in a file."""

    def __init__(self, path: Path, names: Iterable[str], secrets: Iterable[str]) -> None:
        """Begin with each of the checks in `names` not run."""
        self.path = path
        named = [value for name, value in os.environ.items() if _SECRET_VARIABLE.search(name)]
        long_enough = [each for each in (*secrets, *named) if len(each) >= _SHORTEST_SECRET]
        self._secrets = sorted(long_enough, key=len, reverse=True)
        self._started = time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime())
        self._checks: dict[str, dict[str, Any]] = {
            name: {"outcome": "skipped", "summary": "the run ended before it"} for name in names
        }
        self._write()

    @property
    def passed(self) -> bool:
        """Whether each check has passed."""
        return all(check["outcome"] == "passed" for check in self._checks.values())

    def record(self, name: str, result: Result, summary: str, seen: dict[str, Any]) -> None:
        """Write a check down at once, so that a run that is cut short still leaves its findings."""
        self._checks[name] = {"outcome": result, "summary": summary, **seen}
        self._write()
        self.say(f"{result:<8} {name:<8} {summary}")

    def say(self, line: str) -> None:
        """Print a line."""
        # A terminal that has closed must not keep the server from being stopped.
        with suppress(OSError):
            print(self._without_secrets(line), flush=True)

    def _write(self) -> None:
        checks = [{"name": name, **check} for name, check in self._checks.items()]
        whole = {"format": 1, "started": self._started, "passed": self.passed, "checks": checks}
        write_whole(self.path, json.dumps(self._without_secrets(whole), indent=2) + "\n")

    def _without_secrets(self, value: Any) -> Any:
        if isinstance(value, dict):
            return {key: self._without_secrets(each) for key, each in value.items()}
        if isinstance(value, list | tuple):
            return [self._without_secrets(each) for each in value]
        if not isinstance(value, str):
            return value
        for secret in self._secrets:
            value = value.replace(secret, _HIDDEN)
        return _QUERY.sub(rf"\1{_HIDDEN}", _SECRET_TEXT.sub(_HIDDEN, value))
