"""What `llamalift.serve` and `llamalift.up` give to their block."""

from dataclasses import dataclass, field
from datetime import datetime
from typing import TypedDict


class _Purpose(TypedDict, total=False):
    rerank: bool
    """Only a reranker has it."""


class ModelSummary(_Purpose):
    """One model, as `llamalift connect --json` lists it."""

    alias: str
    """Its name in the API."""
    source: str
    bytes: int
    context: int
    """The tokens that one request may use."""
    parallel: int
    embedding: bool


@dataclass(frozen=True, kw_only=True)
class ServedStack:
    """A proven server, and what OpenAI's clients need to use it."""

    base_url: str
    api_key: str = field(repr=False)
    models: list[ModelSummary]
    stack: str
    """The name that commands take after -s."""
    deadline: datetime | None
    """When its machine is stopped, however busy it is. None if never."""

    @property
    def model(self) -> str:
        """The first model's name in the API."""
        return self.models[0]["alias"]
