"""From safetensors to a part: one with a recipe, or the file that the small converter makes."""

from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from llamalift.errors import BadInput
from llamalift.models.convert import safetensors
from llamalift.models.convert.recipes import plan_conversion
from llamalift.models.convert.script_choice import ScriptChoice
from llamalift.models.estimate.results import estimate_conversion
from llamalift.models.gguf.adapters import PEFT_CONFIG, name_base, no_model_but_adapter
from llamalift.models.sources import hub
from llamalift.models.sources.checkpoint import Checkpoint
from llamalift.models.sources.checksums import lock_files
from llamalift.models.sources.local import read_local
from llamalift.plan.part import Part, Role
from llamalift.values.lock import LockedModel, ModelFile
from llamalift.values.progress import Report

MAX_SMALL_UPLOAD = 1 << 30
"""A larger Llama on the Hub is converted by its machine, and not uploaded to it."""


@dataclass(frozen=True, kw_only=True)
class CheckpointFinder:
    """Decides how safetensors become GGUF. The small converter runs at once, a recipe later."""

    is_preview: bool
    """Convert nothing, and hash no large file that is new."""
    is_remote: bool
    """The machine is another computer, which could convert what it downloads itself."""
    stall: float
    report: Report
    scripts: ScriptChoice
    stay_small: Collection[str]
    """The sources that the small converter is to go on converting, whatever their size."""

    def find_converted(
        self, role: Role, repository: hub.Repository, locked: LockedModel
    ) -> Part | None:
        """Return the small converter's file of a locked repository, if the cache has it."""
        target = _converted_path(repository)
        if not target.exists():
            return None
        return self._read_converted(role, locked.source, target, locked, _origin(repository))

    def on_hub(
        self,
        role: Role,
        name: str,
        repository: hub.Repository,
        files: dict[str, hub.HubFile],
        locked: LockedModel | None,
        quantize: str | None,
    ) -> Part:
        """Return the part for a repository. `locked` is the small converter's entry, if any."""
        checkpoint = Checkpoint.on_hub(repository, files)
        size = sum(checkpoint.sizes[path] for path in checkpoint.weights)
        is_new = not locked and name not in self.stay_small
        spares_upload = self.is_remote and size > MAX_SMALL_UPLOAD and is_new
        origin = _origin(repository)
        if not spares_upload and _is_plain_llama(checkpoint, locked, quantize):
            target = _converted_path(repository)
            if self.is_preview and not target.exists():
                return _unconverted(role, name, target, checkpoint, locked, origin)
            safetensors.convert_repository(repository, files, target, self.stall, self.report)
            return self._read_converted(role, name, target, locked, origin)
        recipe, shape = plan_conversion(checkpoint, quantize, self.scripts, self.report)
        sources = repository.lock_files(files, checkpoint.list_model_files())
        locked = LockedModel(
            source=name, converted=True, files=sources, shape=shape, recipe=recipe, **origin
        )
        return hub.on_hub(role, repository, locked)

    def in_folder(
        self,
        role: Role,
        name: str,
        folder: Path,
        checkpoint: Checkpoint,
        locked: LockedModel | None,
        quantize: str | None,
    ) -> Part:
        """Return the part for a folder. While its files are the locked ones, the lock stands."""
        if _is_plain_llama(checkpoint, locked, quantize):
            target = safetensors.converted_path(folder.name, safetensors.folder_identity(folder))
            if self.is_preview and not target.exists():
                return _unconverted(role, name, target, checkpoint, locked, {})
            safetensors.convert_folder(folder, target, self.report)
            return self._read_converted(role, name, target, locked, {})
        paths = {path: folder / path for path in checkpoint.list_model_files()}

        def hash_files() -> tuple[ModelFile, ...]:
            return lock_files(paths, locked, self.report, is_preview=self.is_preview)

        if not (locked and locked.recipe and locked.files == hash_files()):
            # This comes first, so that a wrong folder is refused before gigabytes are hashed.
            recipe, shape = plan_conversion(checkpoint, quantize, self.scripts, self.report)
            locked = LockedModel(
                source=name, converted=True, files=hash_files(), shape=shape, recipe=recipe
            )
        locations = tuple(map(str, paths.values()))
        return Part(role=role, locked=locked, origin="file", locations=locations)

    def _read_converted(
        self, role: Role, name: str, path: Path, locked: LockedModel | None, origin: dict[str, Any]
    ) -> Part:
        part = read_local(role, name, locked, self.report, [path], is_preview=self.is_preview)
        converted = part.locked.model_copy(update={"converted": True, **origin})
        return part.model_copy(update={"locked": converted})


def require_no_pickles(checkpoint: Checkpoint) -> None:
    """Refuse a model whose only weights are PyTorch's pickles, which may hold code."""
    has_pickles = any(path.startswith("pytorch_model") for path in checkpoint.sizes)
    if has_pickles and not any(path.lower().endswith(".gguf") for path in checkpoint.sizes):
        raise BadInput(
            f"{checkpoint.name} holds its weights as pickles (pytorch_model.bin), which may run "
            "code when they are read.",
            remedy="If you trust it, load it with transformers and save it again as safetensors.",
        )


def require_no_peft(checkpoint: Checkpoint, folder: str | None = None) -> None:
    """Refuse an adapter of PEFT's where a model is wanted. `folder` lies within a repository."""
    config = checkpoint.read_json(f"{folder}/{PEFT_CONFIG}" if folder else PEFT_CONFIG)
    if isinstance(config, dict):
        raise no_model_but_adapter(checkpoint.name, name_base(config))


def _is_plain_llama(
    checkpoint: Checkpoint, locked: LockedModel | None, quantize: str | None
) -> bool:
    """Return whether the small converter is to convert a model."""
    if quantize or (locked and locked.recipe):
        return False
    return safetensors.can_convert(checkpoint, is_locked=bool(locked and locked.converted))


def _origin(repository: hub.Repository) -> dict[str, Any]:
    return {"commit": repository.commit, "needs_token": repository.needs_token}


def _converted_path(repository: hub.Repository) -> Path:
    return safetensors.converted_path(repository.name, [repository.name, repository.commit])


def _unconverted(
    role: Role,
    name: str,
    target: Path,
    checkpoint: Checkpoint,
    locked: LockedModel | None,
    origin: dict[str, Any],
) -> Part:
    """Return the part that the small converter will make, for a plan that must not run it."""
    if not locked:
        shape = estimate_conversion(checkpoint, "llama", checkpoint.weights, None).shape
        file = ModelFile(path=target.name, size=shape.tensor_bytes, sha256="")
        locked = LockedModel(source=name, converted=True, files=(file,), shape=shape, **origin)
    return Part(role=role, locked=locked, origin="file", locations=(str(target),))
