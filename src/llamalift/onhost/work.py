"""The agent's calls for the user's own work on the host."""

from collections.abc import Callable
from typing import Any

CALLS: dict[str, Callable[..., Any]] = {}
JOBS: dict[str, Callable[..., Any]] = {}
