"""The lock: what a stack's names meant, so that a rebuild gets the same."""

from typing import Literal

from pydantic import Field

from llamalift.values.base import Value


class Shape(Value):
    """What sizing and the proof need from a GGUF header."""

    architecture: str
    layers: int
    trained_context: int
    vocabulary: int
    kv_values: int
    """Values that the KV cache holds for one token, over all layers."""
    tensor_bytes: int
    gpu_bytes: int
    """The weights that a full offload puts on GPUs."""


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


class LockedEngine(Value):
    version: str
    commit: str
    named: bool = False
    """The stack file chose this version. Otherwise it was the default at the time."""


class Resolved(Value):
    models: tuple[LockedModel, ...] = ()
    engine: LockedEngine | None = None


class Observed(Value):
    """Seen on the last proven host. It guides the next build, and never causes one."""

    cuda: str | None = None
    packages: dict[str, str] = Field(default_factory=dict)
    conda: dict[str, str] = Field(default_factory=dict)


class Lock(Value):
    format: Literal[1] = 1
    resolved: Resolved = Resolved()
    observed: Observed = Observed()
