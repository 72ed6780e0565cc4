"""From an entry of `models` to its plan: the files found, and `auto` and `max` decided."""

import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

from llamalift.errors import BadInput
from llamalift.files import fingerprint
from llamalift.models.adapters.finding import find_adapters
from llamalift.models.convert.imatrix import with_imatrix
from llamalift.models.drafts import find_head, mismatch
from llamalift.models.finder import Finder, list_auto_choices, open_repository
from llamalift.models.gguf.shapes import PROJECTOR
from llamalift.models.sources import s3, web
from llamalift.plan.drafts import NoHead
from llamalift.plan.model import ModelPlan, plan_model
from llamalift.plan.part import Part
from llamalift.plan.sizing.fitting import fit_to
from llamalift.spec.fields import following
from llamalift.spec.sections.model import ModelSpec
from llamalift.spec.sections.parts import DraftSpec, LoraSpec, VisionSpec
from llamalift.spec.source import HubSource, PathSource, parse_source, without_secrets
from llamalift.values.facts import Capacity
from llamalift.values.lock import Fitted, LockedModel

T = TypeVar("T", ModelSpec, DraftSpec, VisionSpec, LoraSpec)


@dataclass(frozen=True)
class FitTarget:
    """What `auto` and `max` are fitted to."""

    name: str
    """What the stack asks for. While it stays the same, the lock's room stands."""
    room: Callable[[], Capacity]
    """Called only when needed, since it may ask the cloud."""


class Resolver(Finder):
    """Turns an entry of `models` into its plan."""

    def resolve(
        self,
        spec: ModelSpec,
        locks: Sequence[LockedModel],
        target: FitTarget | None = None,
        *,
        bindings: bool = False,
    ) -> ModelPlan:
        """Return a model's plan, with its other parts, fitted to `target` where it asks.

        What is locked is taken as it stands, with no request to the Hub or the cloud.
        """
        spec = self._with_paths(spec, locks)
        name = without_secrets(spec.source)
        source = parse_source(spec.source)
        settings = _fitting_digest(spec, bindings=bindings)
        named = [each for each in locks if each.source == name]
        named.sort(key=lambda each: (each.quantize != spec.quantize, _matrix(each) != spec.imatrix))
        # Two entries may share a source and differ in what was fitted.
        exact = (each for each in named if each.fitted and each.fitted.settings == settings)
        locked = next(exact, named[0] if named else None)
        found: dict[object, list[Part]] = {}

        def planned(main: Part) -> ModelPlan:
            # Only a head that is left to llamalift depends on which of the files was chosen.
            key = main.locked.files if _seeks_head(spec) else main.locked.commit
            if key not in found:
                found[key] = self._companions(spec, main, [*named, *locks])
            return plan_model(spec, _require_matching([main, *found[key]]), bindings=bindings)

        automatic = isinstance(source, HubSource) and source.automatic
        if not (automatic or spec.context == "max"):
            return planned(self._find_main(spec, locked))
        if target is None:
            raise BadInput("`:auto` and a context of max need a GPU to fit to. Name one.")
        fitted = locked.fitted if locked else None
        if fitted and fitted.machine != target.name:
            fitted = None
        if fitted and fitted.settings == settings:
            main = self._find_main(spec, locked)
            if main.locked == locked:
                return planned(main).with_fitted(fitted)
        room = fitted.room if fitted else target.room()
        mains: Iterable[Part]
        if isinstance(source, HubSource) and automatic:
            mains = list_auto_choices(name, source, locked)
        else:
            mains = [self._find_main(spec, locked)]
        model = fit_to(_with_heads(planned, mains), room, longest=spec.context == "max")
        return model.with_fitted(
            Fitted(machine=target.name, room=room, settings=settings, context=model.context)
        )

    def around(self, spec: ModelSpec, main: Part) -> ModelPlan:
        """Return the plan of a main part that is already found."""
        return plan_model(spec, _require_matching([main, *self._companions(spec, main, ())]))

    def _find_main(self, spec: ModelSpec, locked: LockedModel | None) -> Part:
        with following(spec.source):
            part = self.find("main", spec.source, spec.sha256, locked, quantize=spec.quantize)
        return with_imatrix(part, spec.imatrix, self.base, self.report)

    def _with_paths(self, spec: ModelSpec, locks: Sequence[LockedModel]) -> ModelSpec:
        """Take OWNER/REPO/FILE.gguf for a path if that file is here, unless it is locked as is."""
        parts = (part for each in locks for part in (each, each.draft, each.vision, *each.lora))
        locked = {part.source for part in parts if part}

        def with_path(part: T) -> T:
            text = part.source
            on_hub = text.lower().endswith(".gguf") and isinstance(parse_source(text), HubSource)
            if on_hub and text not in locked and os.path.isfile(self.base / text):
                return part.model_copy(update={"source": f"./{text}"})
            return part

        draft = with_path(spec.draft) if spec.draft else None
        vision = with_path(spec.vision) if spec.vision else None
        lora = tuple(map(with_path, spec.lora))
        return with_path(spec).model_copy(update={"draft": draft, "vision": vision, "lora": lora})

    def _companions(self, spec: ModelSpec, main: Part, locks: Sequence[LockedModel]) -> list[Part]:
        """Return the model's draft, vision projector and adapters, where it has them."""
        parts = []
        if draft := self._draft(spec, main, locks):
            parts.append(draft)
        if vision := spec.vision:
            text, commit = vision.source, None
            if vision.source == "auto":
                text, commit = self._home(spec.source), main.locked.commit
            locked = _locked(text, (each.vision for each in locks))
            with following(vision.source):
                parts.append(self.find("vision", text, vision.sha256, locked, commit))
        return [*parts, *find_adapters(self, spec.lora, main, locks)]

    def _draft(self, spec: ModelSpec, main: Part, locks: Sequence[LockedModel]) -> Part | None:
        """Return the draft's file, where it has one."""
        if not (draft := spec.draft):
            return None
        if _seeks_head(spec):
            own = (each.draft for each in locks if each.source == main.locked.source)
            return find_head(self, draft, main, own)
        if not draft.has_source:
            return None
        locked = _locked(draft.source, (each.draft for each in locks))
        with following(draft.source):
            return self.find("draft", draft.source, draft.sha256, locked)

    def _home(self, text: str) -> str:
        """Return the repository or folder that a model lies in."""
        source = parse_source(text)
        if isinstance(source, HubSource):
            return source.repo
        if not isinstance(source, PathSource):
            raise BadInput(
                "vision: auto cannot look beside a URL or on a cluster. Name its source."
            )
        is_folder = (self.base / Path(os.path.expanduser(source.path))).is_dir()
        folder = source.path if is_folder else os.path.dirname(source.path)
        return folder if folder.startswith(("/", "./", "../", "~")) else f"./{folder}"


def check_access(part: Part) -> None:
    """Ask for a byte of each file, so that a missing token shows before anything is rented."""
    locked = part.locked
    source = parse_source(locked.source)
    if part.origin == "s3":
        s3.require_unchanged(part)
    for file, location in zip(locked.files, part.locations, strict=True):
        if part.origin == "url":
            web.read_url(location, 0, 1)
        elif part.origin == "hub" and isinstance(source, HubSource) and locked.commit:
            open_repository(source, locked).read(file.path, 0, 1)


def _with_heads(planned: Callable[[Part], ModelPlan], mains: Iterable[Part]) -> Iterator[ModelPlan]:
    """Yield each file's plan, passing over editions that lack the head, unless all of them do."""
    refusal = None
    found = False
    for main in mains:
        try:
            yield planned(main)
            found = True
        except NoHead as error:
            refusal = refusal or error
    if refusal and not found:
        raise refusal


def _matrix(locked: LockedModel) -> str | None:
    return locked.recipe.imatrix.source if locked.recipe and locked.recipe.imatrix else None


def _seeks_head(spec: ModelSpec) -> bool:
    """Return whether the draft is a head that the stack leaves to llamalift to find."""
    if not (draft := spec.draft) or draft.type in ("model", "ngram"):
        return False
    # People name the model again, as in `-md MODEL --spec-type draft-mtp`.
    return not draft.has_source or (draft.source == spec.source and draft.type != "auto")


def _locked(text: str, locks: Iterable[LockedModel | None]) -> LockedModel | None:
    return next((each for each in locks if each and each.source == without_secrets(text)), None)


def _fitting_digest(spec: ModelSpec, *, bindings: bool) -> str:
    """Return a digest of the settings that a fitted quantisation or context depends on."""
    keys = {"context", "parallel", "kv", "kv_type", "gpu_layers", "cpu_experts"}
    others = [without_secrets(part.source) if part else None for part in (spec.draft, spec.vision)]
    if spec.draft and (spec.draft.type != "auto" or not spec.draft.has_source):
        others.append(f"{spec.draft.type} {spec.draft.tokens}")
    if spec.quantize:
        others.append(spec.quantize)
    others += [without_secrets(adapter.source) for adapter in spec.lora]
    if spec.rerank:
        others.append("rerank")
    return fingerprint([spec.model_dump(include=keys), others, spec.tuning.plain(), bindings], 8)


def _require_matching(parts: list[Part]) -> list[Part]:
    """Return the parts, after checking that each suits its role and the main model."""
    for part in parts:
        name, shape = part.locked.source, part.locked.shape
        if part.role == "vision" and shape.architecture != PROJECTOR:
            raise BadInput(f"vision: {name} is not a vision projector. Name the mmproj file.")
        if part.role != "vision" and shape.architecture == PROJECTOR:
            raise BadInput(
                f"{name} is a vision projector, not a language model. Give it as vision, beside "
                "the model's main file."
            )
        if part.role == "draft" and (reason := mismatch(parts[0].locked, part.locked)):
            raise BadInput(reason)
    return parts
