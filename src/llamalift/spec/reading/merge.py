"""Merging a stack file over its base. docs/reference/environments.md has the rules."""

from dataclasses import replace

from llamalift.debug import suppress
from llamalift.errors import suggest
from llamalift.spec.fields import is_off
from llamalift.spec.reading.limits import Tally
from llamalift.spec.reading.tree import Entry, Key, keys_at
from llamalift.spec.sections.answers import sampling_key
from llamalift.spec.sections.server import MAX_MODELS
from llamalift.spec.source import canonical_source

_MODELS = ("models",)
_MODEL = ("models", 0)


def merge(base: Entry, own: Entry, tally: Tally, key: Key = ()) -> Entry:
    """Return `own` over `base`. `tally` counts the keys, which the rules may multiply."""
    are_both_keys = isinstance(base.value, dict) and isinstance(own.value, dict)
    if key == _MODELS and not are_both_keys:
        return _merge_models(base, own, tally)
    if not isinstance(own.value, dict):
        return own
    inherited = _as_keys(base, key)
    if not inherited:
        return own
    if own.get("source") and _source_of(own) != _source_of(base):
        inherited.pop("sha256", None)  # it is another file's
    if key[-1:] == ("sampling",):
        named = set(map(sampling_key, own.value))
        inherited = {n: each for n, each in inherited.items() if sampling_key(n) not in named}
    for _ in inherited | own.value:
        tally.add_value(len(key))
    keys = {
        name: merge(inherited[name], entry, tally, (*key, name)) if name in inherited else entry
        for name, entry in own.value.items()
    }
    return replace(own, value=inherited | keys, merged_over=(base.origin, *base.merged_over))


def _as_keys(entry: Entry, key: Key) -> dict[str, Entry]:
    """Return a section's keys, or those that its short form stands for."""
    if isinstance(entry.value, dict):
        return dict(entry.value)
    if not isinstance(entry.value, str):
        return {}
    if key == ("cache",) and is_off(entry.value):
        return {"builds": replace(entry, value="false")}
    if key == ("cache",):
        return {"bucket": entry}
    return {"source": entry} if "source" in keys_at(key) and not is_off(entry.value) else {}


def _merge_models(base: Entry, own: Entry, tally: Tally) -> Entry:
    inherited = [_as_model(each) for each in base.items()]
    changes = [_as_model(each) for each in own.items()]
    if not (inherited and changes and all(isinstance(each.value, dict) for each in changes)):
        return own
    if max(len(inherited), len(changes)) > MAX_MODELS:
        return max(base, own, key=lambda each: len(each.items()))  # to be refused at its line
    if any(map(_source_of, changes)):
        models = [_over_its_match(each, inherited, tally) for each in changes]
    else:
        models = inherited
        for change in changes:
            models = _apply(change, models, tally)
    return replace(own, value=models, merged_over=(base.origin, *base.merged_over))


def _over_its_match(model: Entry, inherited: list[Entry], tally: Tally) -> Entry:
    """Return a model over the base's of the same alias or source, and over the base's defaults."""
    alias, source = _alias_of(model), _source_of(model)
    matches = [each for each in inherited if alias and _alias_of(each) == alias]
    matches += [each for each in inherited if source and _source_of(each) == source]
    defaults = [each for each in inherited if not (_alias_of(each) or _source_of(each))]
    if alias and not (source or matches):
        return _unmatched(model, inherited)
    for base in [*matches[:1], *defaults]:
        model = merge(base, model, tally, _MODEL)
    return model


def _apply(change: Entry, models: list[Entry], tally: Tally) -> list[Entry]:
    """Return the models with a change made to the one that it names, or else to all of them."""
    alias = _alias_of(change)
    if not alias or len(models) == 1:
        return [merge(each, change, tally, _MODEL) for each in models]
    if alias not in map(_alias_of, models):
        return [*models, _unmatched(change, models)]
    return [merge(m, change, tally, _MODEL) if _alias_of(m) == alias else m for m in models]


def _unmatched(model: Entry, inherited: list[Entry]) -> Entry:
    alias = _alias_of(model)
    remedy = suggest(alias, filter(None, map(_alias_of, inherited))) or "Give it that alias there."
    return replace(model, problem=f"the base has no model with the alias {alias}. {remedy}")


def _as_model(entry: Entry) -> Entry:
    """Return a model with its keys, also where it is written as its source alone."""
    return Entry({"source": entry}, entry.origin) if isinstance(entry.value, str) else entry


def _alias_of(model: Entry) -> str:
    return model.text_of("alias")


def _source_of(section: Entry) -> str:
    """Return a section's source, in its one spelling."""
    text = section.value if isinstance(section.value, str) else section.text_of("source")
    with suppress(ValueError):
        return canonical_source(text) if text else ""
    return text
