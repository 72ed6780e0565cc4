"""One model of a plan."""

import re
from pathlib import PurePosixPath
from typing import Any, Literal

from llamalift.errors import BadInput
from llamalift.files import fingerprint
from llamalift.spec.model import KvType, ModelSpec
from llamalift.spec.source import HubSource, parse_source
from llamalift.values.base import Value
from llamalift.values.model import LockedModel

LONGEST_DEFAULT_CONTEXT = 32768


class ModelPlan(Value):
    locked: LockedModel
    origin: Literal["hub", "url", "file"]
    locations: tuple[str, ...]
    """For each locked file, its address, or its path on the user's computer."""
    alias: str
    context: int
    parallel: int
    kv: Literal["shared", "per_slot"]
    kv_type: KvType
    gpu_layers: Literal["all"] | int = "all"
    cpu_experts: Literal["all"] | int = 0
    max_tokens: int | None
    extra_args: tuple[str, ...]

    @property
    def size(self) -> int:
        return sum(file.size for file in self.locked.files)

    def summary(self) -> dict[str, Any]:
        """As outputs and JSON show it."""
        settings = self.model_dump(include={"alias", "context", "parallel"})
        return {**settings, "source": self.locked.source, "bytes": self.size}

    def host_files(self) -> list[dict[str, Any]]:
        """The files in our folder on the host: shards together, under their own names."""
        folder = f"models/{fingerprint([file.sha256 for file in self.locked.files], 12)}"
        return [
            {**file.plain(), "path": f"{folder}/{PurePosixPath(file.path).name}"}
            for file in self.locked.files
        ]


def plan_model(
    spec: ModelSpec,
    locked: LockedModel,
    origin: Literal["hub", "url", "file"],
    locations: tuple[str, ...],
) -> ModelPlan:
    trained = locked.shape.trained_context
    context = spec.context or min(trained, LONGEST_DEFAULT_CONTEXT)
    stretched = any(re.match("--(rope|yarn|override.kv)", word) for word in spec.extra_args)
    if context > trained and not stretched:
        raise BadInput(
            f"{locked.source} was trained on {trained:,} tokens, and llama-server grants no more, "
            f"so context {context:,} cannot work. Lower it to {trained}."
        )
    return ModelPlan(
        locked=locked,
        origin=origin,
        locations=locations,
        alias=spec.alias or _default_alias(spec, locked),
        context=context,
        **spec.model_dump(exclude={"source", "sha256", "alias", "context"}),
    )


def _default_alias(spec: ModelSpec, locked: LockedModel) -> str:
    source = parse_source(spec.source)
    name = source.repo if isinstance(source, HubSource) else locked.files[0].path
    name = re.sub(r"(?i)(-\d{5}-of-\d{5})?[-_.]gguf$", "", PurePosixPath(name).name)
    return re.sub(r"[^\w.-]+", "-", name).lower()
