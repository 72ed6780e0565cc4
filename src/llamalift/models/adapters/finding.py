"""From the entries of `lora` to their files, each checked against the model."""

import os
from collections.abc import Sequence
from dataclasses import dataclass

from llamalift.debug import suppress
from llamalift.errors import BadInput
from llamalift.models.adapters.folders import SourceFolder, local_path, open_folder
from llamalift.models.adapters.matching import AdaptedModel
from llamalift.models.adapters.peft import WEIGHTS, PeftAdapter
from llamalift.models.convert.recipes import name_result
from llamalift.models.finder import Finder
from llamalift.models.gguf.adapters import PEFT_CONFIG, read_updates
from llamalift.models.sources.headers import read_headers
from llamalift.models.sources.hub import file_url
from llamalift.plan.part import Part
from llamalift.spec.fields import following
from llamalift.spec.sections.parts import LoraSpec
from llamalift.spec.source import (
    HubSource,
    PathSource,
    canonical_source,
    parse_source,
    without_secrets,
)
from llamalift.values.lock import LockedFile, LockedModel, ModelFile, Recipe

_BASE_CONFIG = "config.json"
_SET_BASE = (
    "Beside the adapter's source, set base to a repository or folder with the config.json of the "
    "model that it was trained on."
)
# PyTorch itself, and the adapter as it is read, as 32-bit values and as it is written.
_SCRIPT_BYTES = 1 << 30
_COPIES = 3


def find_adapters(
    finder: Finder, specs: Sequence[LoraSpec], main: Part, locks: Sequence[LockedModel]
) -> list[Part]:
    """Return a model's adapters. One that is locked with these very files needs no request."""
    own = (main.locked.source, main.locked.files)
    checked = [each for lock in locks if (lock.source, lock.files) == own for each in lock.lora]
    known = [*checked, *(each for lock in locks for each in lock.lora)]
    adapters = _AdapterFinder(finder, AdaptedModel(main, finder.base, finder.cluster), checked)
    parts = []
    for spec in specs:
        name = without_secrets(spec.source)
        locked = next((each for each in known if each.source == name), None)
        with following(spec.source):
            parts.append(adapters.find(spec, locked))
    _require_distinct(parts)
    return parts


@dataclass(frozen=True)
class _AdapterFinder:
    finder: Finder
    model: AdaptedModel
    checked: Sequence[LockedModel]
    """The adapters that the lock holds for this model, and that therefore suit it."""

    def find(self, spec: LoraSpec, locked: LockedModel | None) -> Part:
        source = parse_source(spec.source)
        if locked and self._is_lock_current(spec, locked):
            return self._converted_part(spec, locked)
        may_be_peft = isinstance(source, PathSource)
        if isinstance(source, HubSource):
            is_locked_as_gguf = locked and not locked.recipe
            may_be_peft = not (source.tag or is_locked_as_gguf)
        if not may_be_peft or spec.source.lower().endswith(".gguf"):
            return self._find_gguf(spec, locked)
        folder = open_folder(spec.source, self.finder.base, locked)
        # A GGUF file beside PEFT's own may be from before the last training.
        if PEFT_CONFIG in folder.checkpoint.sizes:
            return self._converted_part(spec, self._plan_conversion(spec, folder, locked))
        _require_no_other_peft(folder)
        return self._find_gguf(spec, None if locked and locked.recipe else locked, folder.commit)

    def _find_gguf(
        self, spec: LoraSpec, locked: LockedModel | None, commit: str | None = None
    ) -> Part:
        part = self.finder.find("lora", spec.source, spec.sha256, locked, commit)
        name = part.locked.source
        if not part.locked.shape.adapter:
            raise BadInput(
                f"lora: {name} is not a LoRA adapter.",
                remedy="A whole model goes in source, even one with an adapter merged into it.",
            )
        if spec.base:
            raise BadInput(
                f"lora: {name} is a GGUF file, and base is only for converting a PEFT adapter.",
                remedy="Remove base. The model that it is put on is the entry's own source.",
            )
        if part.locked not in self.checked:
            header = read_headers(part, self.finder.cluster)[0]
            self.model.require_takes(name, part.locked.shape, read_updates(name, header))
        return part

    def _is_lock_current(self, spec: LoraSpec, locked: LockedModel) -> bool:
        """Return whether a locked conversion is the one that would be planned anew."""
        config = locked.base_config
        if not (config and locked in self.checked and self.finder.scripts.allows(locked.scripts)):
            return False
        if config.source != self._name_base(spec, locked.shape.trained_on):
            return False
        if not (locked.commit or self._is_unchanged(locked.source, locked.files)):
            return False
        return bool(config.commit) or self._is_unchanged(config.source, (config.file,))

    def _is_unchanged(self, source: str, files: tuple[ModelFile, ...]) -> bool:
        """Return whether a folder on this computer still holds these very files."""
        with suppress(OSError):
            folder = open_folder(source, self.finder.base)
            return folder.lock([file.path for file in files], self.finder.report) == files
        return False

    def _plan_conversion(
        self, spec: LoraSpec, folder: SourceFolder, locked: LockedModel | None
    ) -> LockedModel:
        name = spec.source
        report = self.finder.report
        adapter = PeftAdapter(folder.checkpoint)
        adapter.require_convertible()
        base_source, base = self._open_base(spec, adapter.trained_on, locked)
        scripts, architecture = self.finder.scripts.choose(base.checkpoint, report)
        self.model.require_described_by(name, base_source, base.checkpoint.config, architecture)
        shape = adapter.shape(self.model.part.locked.shape.architecture)
        self.model.require_takes(name, shape, adapter.plain_updates())
        recipe = Recipe(
            kind="adapter",
            result=name_result(os.path.normpath(folder.checkpoint.name)),
            scripts=scripts,
            base_config=LockedFile(
                source=base_source,
                commit=base.commit,
                needs_token=base.needs_token,
                file=base.lock([_BASE_CONFIG], report)[0],
            ),
            ram_bytes=_SCRIPT_BYTES + _COPIES * shape.tensor_bytes,
        )
        return LockedModel(
            source=name,
            commit=folder.commit,
            needs_token=folder.needs_token,
            converted=True,
            files=folder.lock([PEFT_CONFIG, WEIGHTS], report),
            shape=shape,
            recipe=recipe,
        )

    def _name_base(self, spec: LoraSpec, trained_on: str) -> str | None:
        """Return the source of the config.json that the script is given, if any is known."""
        if spec.base:
            return spec.base
        if self.model.part.locked.is_safetensors:
            return self.model.part.locked.source
        # Only an adapter of the user's own may point at a folder of theirs.
        is_own = isinstance(parse_source(spec.source), PathSource)
        if is_own and trained_on and os.path.isfile(self.finder.base / trained_on / _BASE_CONFIG):
            return trained_on if trained_on.startswith(("/", "./", "../")) else f"./{trained_on}"
        with suppress(ValueError):
            if isinstance(parse_source(trained_on), HubSource):
                return canonical_source(trained_on)
        return None

    def _open_base(
        self, spec: LoraSpec, trained_on: str, locked: LockedModel | None
    ) -> tuple[str, SourceFolder]:
        """Return the source of the base's config.json, and where that lies."""
        needs = f"Converting the adapter {spec.source} takes the config.json of its base"
        if not (text := self._name_base(spec, trained_on)):
            named = f"{trained_on} is not to be found here" if trained_on else "it names none"
            raise BadInput(f"{needs}, and {named}.", remedy=_SET_BASE)
        earlier = locked.base_config if locked else None
        pins = (self.model.part.locked, earlier)
        pinned = next((each for each in pins if each and each.source == text), None)
        try:
            folder = open_folder(text, self.finder.base, pinned)
            is_readable = _BASE_CONFIG in folder.checkpoint.sizes and folder.checkpoint.config
        except BadInput as error:
            raise BadInput(f"{needs}. {error}", remedy=_SET_BASE) from None
        if not is_readable:
            raise BadInput(f"{needs}, and {text} has none.", remedy=_SET_BASE)
        return text, folder

    def _converted_part(self, spec: LoraSpec, locked: LockedModel) -> Part:
        found = locked.files[-1].sha256
        if spec.sha256 not in ((), (found,)):
            raise BadInput(
                f"{WEIGHTS} of {locked.source} has SHA-256 {found}, not the one in the stack file.",
                remedy="Correct the source, or the sha256.",
            )
        config = locked.base_config
        return Part(
            role="lora",
            locked=locked,
            origin="hub" if locked.commit else "file",
            locations=tuple(self._locate(locked, file.path) for file in locked.files),
            extra_location=self._locate(config, config.file.path) if config else None,
        )

    def _locate(self, locked: LockedModel | LockedFile, path: str) -> str:
        """Return the address of a locked file on the Hub, or its path on this computer."""
        source = parse_source(locked.source)
        if isinstance(source, HubSource):
            return file_url(source.repo, str(locked.commit), path)
        folder = source if isinstance(source, PathSource) else PathSource(locked.source)
        return str(local_path(folder, self.finder.base) / path)


def _require_no_other_peft(folder: SourceFolder) -> None:
    """Refuse a folder whose adapters lie further down, or that holds only part of one."""
    checkpoint = folder.checkpoint
    if any(path.lower().endswith(".gguf") for path in checkpoint.sizes):
        return
    if below := [
        os.path.dirname(path) for path in checkpoint.sizes if path.endswith(f"/{PEFT_CONFIG}")
    ]:
        raise BadInput(
            f"{checkpoint.name} holds no adapter itself.",
            remedy=f"Name one of its folders: {', '.join(below)}.",
        )
    if WEIGHTS in checkpoint.sizes:
        raise BadInput(
            f"{checkpoint.name} lacks {PEFT_CONFIG}.", remedy=f"Put it beside {WEIGHTS}."
        )


def _require_distinct(parts: Sequence[Part]) -> None:
    """Refuse one file under two sources, since the server tells its adapters apart by path."""
    sources: dict[str, str] = {}
    for part in parts:
        name = part.locked.source
        other = sources.setdefault(part.path_on_host, name)
        if other != name and all(file.sha256 for file in part.locked.files):
            raise BadInput(
                f"lora: {other} and {name} are the same file.",
                remedy="List it once, with the scales added up.",
            )
