"""The stack file's sections within a stored plan, which other versions of llamalift read and write.

A section refuses what it does not know, as it must in a stack file. In Pulumi's state that would
keep `status` and `down` from a machine that is billing.
"""

from typing import Any

from pydantic import ValidationError

from llamalift.debug import log_swallowed
from llamalift.spec.fields import Section, section_in
from llamalift.values.base import Value

Stored = dict[str, Any]

# The first release fails on an unknown key within a section, but passes over one beside them.
_NEW_KEYS = "new_keys"


def set_new_keys_apart(kind: type[Value], stored: Stored) -> Stored:
    """Return a dump with each section's newer keys moved to where the first release ignores them.

    Only keys that differ from their default are in a dump. A stack need not have set one itself:
    `mirrors.prebuilt` follows HF_ENDPOINT.
    """
    stored, apart = dict(stored), {}
    for name, section in _sections_of(kind, stored).items():
        keys = dict(stored[name])
        newer = {key: keys.pop(key) for key in section.omitted_at_default if key in keys}
        stored[name] = keys
        if newer:
            apart[name] = newer
    return {**stored, _NEW_KEYS: apart} if apart else stored


def read_sections(kind: type[Value], stored: Stored) -> Stored:
    """Return a dump with each of its sections read, whichever version of llamalift wrote them."""
    apart = stored.get(_NEW_KEYS, {})
    sections = {
        name: _read_section(section, stored[name] | apart.get(name, {}))
        for name, section in _sections_of(kind, stored).items()
    }
    return stored | sections


def _sections_of(kind: type[Value], stored: Stored) -> dict[str, type[Section]]:
    """Return the class of each section that the dump holds as plain data, by its key."""
    return {
        name: section
        for name, field in kind.model_fields.items()
        if isinstance(stored.get(name), dict) and (section := section_in(field.annotation))
    }


def _read_section(section: type[Section], stored: Stored) -> Section:
    known = {key: value for key, value in stored.items() if key in section.model_fields}
    keys = read_sections(section, known)
    try:
        return section.model_validate(keys)
    except ValidationError as error:
        # The version that wrote it has checked it, by rules that may since have changed.
        log_swallowed(error)
        return section.model_construct(**{key: _frozen(value) for key, value in keys.items()})


def _frozen(value: Any) -> Any:
    return tuple(value) if isinstance(value, list) else value
