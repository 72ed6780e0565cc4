"""The agent's calls for the guard."""

from collections.abc import Callable
from typing import Any

CALLS: dict[str, Callable[..., Any]] = {}
