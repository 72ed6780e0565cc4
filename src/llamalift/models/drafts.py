"""The head that `draft: auto` means, and the heads that a model's repository offers."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from llamalift.debug import log_swallowed
from llamalift.errors import BadInput, LlamaliftError
from llamalift.models.finder import Finder, hub_contents, open_repository, read_from_hub
from llamalift.models.gguf.header import VOCABULARY_SLACK
from llamalift.models.sources.contents import Head
from llamalift.models.sources.file_names import quantisation, shard_names
from llamalift.plan.drafts import HeadType, has_own_head, head_type, no_head, type_of_kind
from llamalift.plan.model import ModelPlan
from llamalift.plan.part import Part
from llamalift.spec.sections.parts import DraftSpec
from llamalift.spec.source import HubSource, parse_source
from llamalift.values.lock import LockedModel
from llamalift.values.shape import head_architecture


@dataclass(frozen=True)
class OfferedDraft:
    """A draft head that a model could have, as `plan` and `fit` suggest it."""

    type: HeadType
    source: str | None = None
    """Of the file that holds the head, unless that is the model's own."""
    size: int = 0
    is_edition: bool = False
    """The file is the whole model again, with the head inside."""


def find_head(
    finder: Finder, spec: DraftSpec, main: Part, locked: Iterable[LockedModel | None]
) -> Part | None:
    """Return the head beside a model, or None where the model's own layers are the head.

    `locked` are the drafts that the lock holds for this model.
    """
    shape, commit = main.locked.shape, main.locked.commit
    # Asked for by name, such layers are left to a check of the build, which may be a newer one.
    if (spec.type == "auto" and has_own_head(shape)) or (spec.type == "mtp" and shape.idle_bytes):
        return None
    earlier = [each for each in locked if each and _is_wanted(head_type(each.shape), spec)]
    for each in earlier:
        if commit and each.commit == commit and not mismatch(main.locked, each):
            return finder.find("draft", each.source, (), each)
    heads = finder.heads(main)
    reasons = []
    known = {each.source: each for each in earlier}
    for head in sorted(heads, key=lambda head: head.source not in known):
        if _is_wanted(type_of_kind(head.kind), spec):
            part = finder.find("draft", head.source, (), known.get(head.source), commit)
            if not (reason := mismatch(main.locked, part.locked)):
                return part
            reasons.append(reason)
    if reasons:
        raise BadInput(reasons[0])
    raise no_head(spec, main.locked, _suggest_instead(finder, main, heads))


def mismatch(main: LockedModel, draft: LockedModel) -> str | None:
    """Return why llama.cpp cannot draft for a model with this file, with the remedy."""
    ours, theirs = main.shape, draft.shape
    remedy = "Choose a smaller model of the same family, or remove draft."
    if head_type(theirs):
        remedy = "Choose the head that was made for this model, or remove draft."
        if not head_architecture(theirs.architecture) and theirs.architecture != ours.architecture:
            return (
                f"The head {draft.source} is for architecture {theirs.architecture}, and "
                f"{main.source} has {ours.architecture}. {remedy}"
            )
        if ours.width and theirs.width and ours.width != theirs.width:
            return (
                f"The head {draft.source} reads hidden states of {theirs.width:,} values, and "
                f"{main.source} gives {ours.width:,}. {remedy}"
            )
    if abs(ours.vocabulary - theirs.vocabulary) > VOCABULARY_SLACK:
        difference = f"{theirs.vocabulary:,} tokens against {ours.vocabulary:,}"
    elif head_type(theirs):
        # llama.cpp hands a head the model's token numbers, and never reads its tokenizer.
        return None
    elif any(ours.tokenizer.get(mark, value) != value for mark, value in theirs.tokenizer.items()):
        difference = "their tokens differ"
    else:
        return None
    return (
        f"The draft {draft.source} has another vocabulary than {main.source} ({difference}), so "
        f"llama.cpp cannot use it. {remedy}"
    )


def offered_drafts(finder: Finder, model: ModelPlan, *, ask_hub: bool = True) -> list[OfferedDraft]:
    """Return the best head of each type that a model with no draft could have, best first."""
    if model.draft_type or model.embedding or model.bindings:
        return []
    offers = [OfferedDraft("mtp")] if has_own_head(model.locked.shape) else []
    if model.origin == "hub" and not ask_hub:
        return offers
    try:
        for head in _usable(finder, model.main, finder.heads(model.main)):
            if (kind := type_of_kind(head.kind)) not in (offer.type for offer in offers):
                offers.append(OfferedDraft(kind, head.source, head.size))
        if not offers and (edition := _edition_with_head(model.main)):
            offers.append(OfferedDraft("mtp", edition.locked.source, edition.size, is_edition=True))
    except (LlamaliftError, OSError) as error:
        # This is only advice, so a plan does not fail with it.
        log_swallowed(error)
    return offers


def _is_wanted(kind: HeadType | None, spec: DraftSpec) -> bool:
    return kind is not None and spec.type in ("auto", kind)


def _usable(finder: Finder, main: Part, heads: list[Head]) -> Iterator[Head]:
    """Yield the best head of each type that suits the model. Others may lie beside it too."""
    types = set()
    for head in heads:
        if (kind := type_of_kind(head.kind)) not in types:
            part = finder.find("draft", head.source, (), None, main.locked.commit)
            if not mismatch(main.locked, part.locked):
                types.add(kind)
                yield head


def _suggest_instead(finder: Finder, main: Part, heads: list[Head]) -> str:
    """Return a remedy that names what is offered in place of the head that was asked for."""
    if has_own_head(main.locked.shape):
        return "Set draft: mtp, for the head inside its file."
    if head := next(_usable(finder, main, heads), None):
        return f"Set draft: {type_of_kind(head.kind)}, for {head.path}."
    if edition := _edition_with_head(main):
        return f"Set source: {edition.locked.source}, which has an mtp head inside."
    return ""


def _edition_with_head(main: Part) -> Part | None:
    """Return the repository's file of the same quantisation that has prediction layers, if any."""
    source = parse_source(main.locked.source)
    path = main.locked.files[0].path
    if main.origin != "hub" or not isinstance(source, HubSource):
        return None
    repository = open_repository(source, main.locked)
    files = repository.files()
    contents = hub_contents(repository, files)
    for first in contents.firsts:
        alike = first != path and quantisation(first) == quantisation(path)
        if alike and re.search("(?i)mtp", first) and contents.is_model(first):
            name = f"{source.repo}/{first}"
            part = read_from_hub("main", name, repository, files, shard_names(first))
            if has_own_head(part.locked.shape):
                return part
    return None
