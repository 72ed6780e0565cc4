"""The manual's page on the stack file, made from the sections' own fields."""

from collections.abc import Iterator
from typing import Any, Literal, get_args, get_origin

from pydantic.fields import FieldInfo

from llamalift.spec.fields import Section, section_in
from llamalift.spec.reading.tree import EXTENDS, EXTENDS_MEANS
from llamalift.spec.stack import Spec

_OPENING = """\
<!-- Made by `llamalift schema --markdown` from the fields in src/llamalift/spec/. -->
# The stack file

`stacks/<stack>.yaml` describes one server. Only `machine.cloud` and one model source are required.
Mistakes are reported all at once, each with its line. An unknown or repeated key is a mistake.
[Input and its limits](input.md) says how the file is read. `up` pins what it resolves
in a [lock file](rebuilds.md#the-lock-file). [Environments](environments.md)
share settings through `extends` and `${NAME}`.

For completion in an editor, `llamalift schema` prints the [JSON Schema](../stack.schema.json).
Save it as `stack.schema.json`, and begin a stack file with
`# yaml-language-server: $schema=../stack.schema.json`.
"""
# Where each section is explained.
_PAGES = {
    "machine": "[Clouds](clouds.md) and [Machines](machines.md)",
    "machine.slurm": "[Slurm](slurm.md)",
    "engine": "[Routes](routes.md)",
    "models": "[Models](models.md)",
    "models.sampling": "[Templates, sampling and reasoning](answers.md#sampling)",
    "server": "[Serving](serving.md)",
    "server.gateway": "[Team gateway](gateway.md)",
    "guard": "[Billing](billing.md#the-guard)",
    "front": "[The front](front.md)",
    "hooks": "[Your own work](work.md#hooks)",
    "bench": "[Bench](bench.md)",
    "cache": "[Rebuilds](rebuilds.md)",
}


def stack_reference() -> str:
    """Return the page as Markdown."""
    return "\n".join([_OPENING, *_tables(Spec, "", {})])


def _tables(section: type[Section], path: str, seen: dict[type[Section], str]) -> Iterator[str]:
    """Yield the section's keys, then the sections within it. One that recurs is shown once."""
    rows = [] if path else [f"| `{EXTENDS}` |  | {EXTENDS_MEANS} |\n"]
    within = []
    for key, field in section.model_fields.items():
        place = f"{path}.{key}".lstrip(".")
        meaning = field.description
        kinds = list(_parts(field.annotation))
        inner = section_in(field.annotation)
        if inner and inner not in seen:
            seen[inner] = place
            within.append((inner, place, meaning))
        words = [word for kind in kinds if get_origin(kind) is Literal for word in get_args(kind)]
        if len(words) > 1:
            meaning = f"{meaning} One of {', '.join(f'`{word}`' for word in words)}."
        name = f"[`{key}`](#{seen[inner].replace('.', '')})" if inner else f"`{key}`"
        rows.append(f"| {name} | {_default(field)} | {meaning} |\n")
    yield "".join(["| Key | Default | Means |\n|---|---|---|\n", *rows])
    for inner, place, meaning in within:
        more = f" See {_PAGES[place]}." if place in _PAGES else ""
        yield f"{'#' * min(3, place.count('.') + 2)} `{place}`\n\n{meaning}{more}\n"
        yield from _tables(inner, place, seen)


def _parts(annotation: Any) -> Iterator[Any]:
    """Yield a type, and all that it is made of."""
    yield annotation
    if get_origin(annotation) is not Literal:
        for part in get_args(annotation):
            yield from _parts(part)


def _default(field: FieldInfo) -> str:
    if field.is_required():
        return "required"
    value = field.default
    if isinstance(value, bool):
        return f"`{str(value).lower()}`"
    if isinstance(value, str) and "://" in value:
        return "the maker's"
    return f"`{value}`" if isinstance(value, str | int | float) else ""
