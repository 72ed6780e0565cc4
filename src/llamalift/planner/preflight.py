"""Marking the part of a command in which nothing has been rented yet."""

from collections.abc import Iterator
from contextlib import contextmanager

from llamalift.errors import LlamaliftError
from llamalift.targets.legacy import checked_offers as checked_offers  # TRANSITION
from llamalift.targets.legacy import preflight as preflight  # TRANSITION
from llamalift.targets.legacy import ranked_offers as ranked_offers  # TRANSITION
from llamalift.targets.legacy import require_consent as require_consent  # TRANSITION
from llamalift.targets.legacy import why_replace as why_replace  # TRANSITION

REPLACE_VARIABLE = "LLAMALIFT_REPLACE"  # TRANSITION
PRICE_VARIABLE = "LLAMALIFT_AGREED_PRICE"  # TRANSITION


@contextmanager
def before_renting() -> Iterator[None]:
    """Have any error of the block tell the user that nothing was rented."""
    try:
        yield
    except LlamaliftError as error:
        error.note("Nothing was rented.")
        raise
