"""A model as the lock holds it."""

from llamalift.values.base import Value
from llamalift.values.shape import Shape


class ModelFile(Value):
    path: str
    """Within the repository for the Hub, otherwise the file's name."""
    size: int
    sha256: str


class LockedModel(Value):
    source: str
    """As in the stack file, less a URL's password and query."""
    commit: str | None = None
    needs_token: bool = False
    converted: bool = False
    """The files are made on the user's computer from safetensors."""
    files: tuple[ModelFile, ...]
    shape: Shape
