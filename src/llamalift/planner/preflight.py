"""Marking the part of a command in which nothing has been rented yet."""

from collections.abc import Iterator
from contextlib import contextmanager

from llamalift.errors import LlamaliftError


@contextmanager
def before_renting() -> Iterator[None]:
    """Have any error of the block tell the user that nothing was rented."""
    try:
        yield
    except LlamaliftError as error:
        error.note("Nothing was rented.")
        raise
