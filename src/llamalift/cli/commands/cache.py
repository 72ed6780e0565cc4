"""The `cache` command."""

from pathlib import Path
from typing import Annotated

import typer

from llamalift.cli.options import Json, UnusedStack, running
from llamalift.errors import BadInput


def cache(
    prune: Annotated[bool, typer.Option("--prune", help="Remove what no stack uses.")] = False,
    older_than: Annotated[
        str | None,
        typer.Option(metavar="TIME", help="Prune only what was last used longer ago, such as 30d."),
    ] = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Show what would be pruned.")] = False,
    folder: Annotated[Path | None, typer.Option("-C", hidden=True)] = None,
    stack: UnusedStack = "",
    yes: Annotated[bool, typer.Option("-y", "--yes", hidden=True)] = False,
    as_json: Json = False,
) -> None:
    """List the models, engines and tools kept on this computer, or prune them."""
    from llamalift.cli.render.cache import show_cache, show_pruned
    from llamalift.workflows.cache.workflow import list_cache, prune_cache

    with running(None, as_json=as_json) as output:
        if prune:
            show_pruned(output, prune_cache(older_than, dry_run=dry_run), dry_run=dry_run)
        elif dry_run or older_than is not None:
            raise BadInput("--dry-run and --older-than say how to prune.", remedy="Add --prune.")
        else:
            show_cache(output, list_cache())
