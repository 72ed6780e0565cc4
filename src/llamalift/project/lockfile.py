"""Reading and writing a stack's lock file."""

import json
import os
from pathlib import Path
from typing import Any

from llamalift.debug import suppress
from llamalift.errors import BadInput
from llamalift.files import write_whole
from llamalift.values.lock import Lock, Resolved
from llamalift.values.model import LockedModel

LOCKED_VARIABLE = "LLAMALIFT_LOCKED"
MAX_BYTES = 16 << 20
MAX_DEPTH = 20
_REMEDY = "Restore it from git, or write it anew with `llamalift lock`."


def is_strict() -> bool:
    """`--locked`. As a variable it also reaches Pulumi's program and plugin, and `fab`."""
    return os.environ.get(LOCKED_VARIABLE) == "1"


def read_lock(path: Path) -> Lock:
    """Return a lock file's content, which is empty if there is no such file."""
    if not path.exists():
        return Lock()
    try:
        data = _read_json(path)
        if data["format"] > 1:
            raise BadInput(f"{path} was written by a newer llamalift. Upgrade this one.")
        return Lock.model_validate(data)
    except OSError as error:
        raise BadInput(f"Cannot read {path}: {error.strerror}. {_REMEDY}") from None
    except (ValueError, KeyError, TypeError):
        raise BadInput(f"{path} is damaged, perhaps by a merge. {_REMEDY}") from None


def _read_json(path: Path) -> Any:
    with path.open("rb") as file:
        content = file.read(MAX_BYTES + 1)
    if len(content) > MAX_BYTES:
        raise BadInput(
            f"{path} is larger than a lock file may be ({MAX_BYTES >> 20} MiB). {_REMEDY}"
        )
    with suppress(RecursionError):
        data = json.loads(content)
        if _depth(data) <= MAX_DEPTH:
            return data
    raise BadInput(f"{path} nests deeper than a lock file may ({MAX_DEPTH} levels). {_REMEDY}")


def _depth(value: object) -> int:
    if not isinstance(value, dict | list):
        return 0
    return 1 + max(map(_depth, value.values() if isinstance(value, dict) else value), default=0)


def update_lock(path: Path, **parts: object) -> None:
    """Replace `resolved` or `observed`. A file that says the same already is left alone."""
    current = read_lock(path)
    if (lock := current.model_copy(update=parts)) != current and not is_strict():
        write_lock(path, lock)


def changes(locked: Resolved, now: Resolved) -> list[str]:
    """How a plan differs from the lock, as clauses."""
    found = [
        f"{model.source} is {'not as locked' if model.source in _sources(locked) else 'new'}"
        for model in now.models
        if not any(_same(model, each) for each in locked.models)
    ]
    found += [f"{source} is gone" for source in sorted(_sources(locked) - _sources(now))]
    before, after = (each.engine.version if each.engine else None for each in (locked, now))
    if before != after:
        found.append(f"the llama.cpp to compile is {after or 'none'}, not {before or 'none'}")
    elif now.release and now.release != locked.release:
        found.append(f"the engine is {now.release.version} ({now.release.name}), which is new")
    return found


def _sources(resolved: Resolved) -> set[str]:
    return {model.source for model in resolved.models}


def _same(model: LockedModel | None, locked: LockedModel | None) -> bool:
    if model is None or locked is None or len(model.files) != len(locked.files):
        return model is locked
    # A preview does not hash a large local file.
    files = all(
        (ours.path, ours.size) == (theirs.path, theirs.size) and ours.sha256 in ("", theirs.sha256)
        for ours, theirs in zip(model.files, locked.files, strict=True)
    )
    ours, theirs = ((m.source, m.commit, m.fitted and m.fitted.context) for m in (model, locked))
    parts = _same(model.draft, locked.draft) and _same(model.vision, locked.vision)
    return files and parts and ours == theirs


def write_lock(path: Path, lock: Lock) -> None:
    write_whole(path, lock.model_dump_json(indent=2) + "\n")
