"""Refusing Pulumi configuration that nothing reads, since the stack file is the one truth.

Only `up` and the program make this check. A destroy runs neither, so it never blocks a stop.
"""

import os
import re
import shlex
from collections.abc import Iterator
from pathlib import Path

from llamalift.debug import suppress
from llamalift.errors import BadInput
from llamalift.infra.driver.program import is_standard, program_path, read_settings, read_yaml
from llamalift.project.project import Project
from llamalift.spec.stack import Spec


def refuse_unread_config(project: Project, stack: str) -> None:
    """Raise if `pulumi config set` gave the stack a value that would be ignored."""
    settings = read_settings(project)
    folder = project.root / str(settings.get("stackConfigDir") or ".")
    config = read_yaml(folder / f"Pulumi.{stack}.yaml").get("config")
    if not isinstance(config, dict):
        return
    own = str(settings.get("name"))
    keys = [str(key) for key in config if not str(key).startswith("pulumi:")]
    if keys and not is_standard(project):
        keys = _meant_for_stack_file(project, keys, own)
    if not keys:
        return
    names = [key.removeprefix(f"{own}:") for key in keys]
    removals = "; ".join(f"pulumi config rm -s {stack} {shlex.quote(name)}" for name in names)
    raise BadInput(
        f"Pulumi's configuration sets {', '.join(names)}, which has no effect: llamalift takes its "
        f"settings from {project.stack_file(stack).relative_to(project.root)}, and keys from the "
        "environment.",
        remedy=f'Set it there, and run `eval "$(llamalift env)"; {removals}`.',
    )


def _meant_for_stack_file(project: Project, keys: list[str], own: str) -> list[str]:
    """Return the keys that are named as in a stack file, and that the program never mentions.

    A program of the user's own may read any other, perhaps through a library.
    """
    schema = Spec.model_json_schema()
    sections = [schema, *schema["$defs"].values()]
    known = {_folded(key) for section in sections for key in section.get("properties", ())}
    source = "\n".join(_sources(program_path(project)))
    found = []
    for key in keys:
        namespace, _, name = key.rpartition(":")
        words = {_folded(re.split(r"[.\[]", name)[0]), namespace}
        is_llamalifts = namespace in ("", own, "llamalift", *Spec.model_fields)
        is_read = re.search(rf"""["':]{re.escape(name)}["']""", source)
        if is_llamalifts and words & known and not is_read:
            found.append(key)
    return found


def _folded(key: str) -> str:
    """Make maxPrice, max-price and max_price one word."""
    return re.sub(r"[-_]", "", key).lower()


def _sources(program: Path) -> Iterator[str]:
    """Yield the text of the program's Python files, but not of an environment beside them."""
    for folder, folders, files in os.walk(program.parent if program.is_file() else program):
        folders[:] = [
            name
            for name in folders
            if not name.startswith(".") and not Path(folder, name, "pyvenv.cfg").exists()
        ]
        for name in (name for name in files if name.endswith(".py")):
            with suppress(OSError):
                yield Path(folder, name).read_text(errors="replace")
