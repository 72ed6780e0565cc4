"""A model as the lock holds it."""

from typing import Any

from pydantic import SerializerFunctionWrapHandler, model_serializer

from llamalift.values.base import Value
from llamalift.values.capacity import Capacity
from llamalift.values.shape import Shape


class ModelFile(Value):
    path: str
    """Within the repository for the Hub, otherwise the file's name."""
    size: int
    sha256: str
    """Empty in a plan that has not read the whole file. `up` fills it in."""


class Fitted(Value):
    """What `:auto` and `context: max` were fitted to. The files show what `:auto` chose."""

    machine: str
    """The GPUs that the stack asked for."""
    room: Capacity
    settings: str
    """A fingerprint of the keys that bear on memory. When it changes, the choice is made again."""
    context: int


class LockedModel(Value):
    source: str
    """As in the stack file, less a URL's password and query."""
    commit: str | None = None
    needs_token: bool = False
    converted: bool = False
    """The files are made on the user's computer from safetensors."""
    files: tuple[ModelFile, ...]
    shape: Shape
    fitted: Fitted | None = None
    draft: "LockedModel | None" = None
    vision: "LockedModel | None" = None

    @model_serializer(mode="wrap")
    def _without_blanks(self, serialize: SerializerFunctionWrapHandler) -> dict[str, Any]:
        data = serialize(self)
        return {k: v for k, v in data.items() if v or k not in ("fitted", "draft", "vision")}
