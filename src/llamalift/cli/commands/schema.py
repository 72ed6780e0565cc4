"""The `schema` command."""

import json
from typing import Annotated

import typer

from llamalift.cli.options import BaseFolder, Json, UnusedStack


def schema(
    markdown: Annotated[bool, typer.Option("--markdown", help="Print each key's meaning.")] = False,
    folder: BaseFolder = None,
    stack: UnusedStack = "local",
    as_json: Json = False,
) -> None:
    """Print the stack file's JSON Schema, for editors."""
    from llamalift.spec.reference import stack_reference
    from llamalift.spec.schema import stack_schema

    if markdown:
        page = stack_reference()
        print(json.dumps({"text": page}) if as_json else page.rstrip())
    else:
        print(json.dumps(stack_schema(), indent=None if as_json else 2))
