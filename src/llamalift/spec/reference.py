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

A stack file, `stacks/NAME.yaml`, describes one server: the machine, the engine and the models.
This page lists every key. Only `machine.cloud` and one model's source are required.

```yaml
# stacks/eval.yaml
machine: {cloud: quantacloud}
models: [{source: HuggingFaceTB/SmolLM2-135M-Instruct, context: 2048}]
guard: {max_hours: 8, enforce: host}
```

```console
$ llamalift plan -s eval
Stack eval
  Machine   1 x RTX A6000 on quantacloud in us-east-1, $0.48 an hour
...
  Model     smollm2-135m-instruct, 269.1 MB from HuggingFaceTB/SmolLM2-135M-Instruct
  Memory    420 MiB at 2,048 tokens: 257 of weights, 45 of KV cache, 118 to compute
...
  Cost      $0.48 an hour
...
```

llamalift reports all of a file's mistakes at once, each with its line. An unknown or repeated key
is a mistake. [Input and its limits](input.md) says how the file is read, and
[Environments that share](environments.md) explains `extends` and `${NAME}`. `up` pins what the
file's names resolve to in a [lock file](rebuilds.md#the-lock-file).

For completion in an editor, save the [JSON Schema](../stack.schema.json) with
`llamalift schema > stack.schema.json`, and begin each stack file with
`# yaml-language-server: $schema=../stack.schema.json`.

## Sections

In each table, a key is optional unless it is marked as required.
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
        return "the official address"
    return f"`{value}`" if isinstance(value, str | int | float) else ""
