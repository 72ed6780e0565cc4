"""Reading a cloud's answers, so that one of an unknown shape is an error and never an empty list.

No message quotes an answer, since some hold secrets.
"""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import Any

from llamalift.clouds.protocol import NoCloudAnswer
from llamalift.debug import log_swallowed
from llamalift.values.machine import Offer

Row = dict[str, Any]


class UnreadableAnswer(NoCloudAnswer):
    """The cloud answered in a form that cannot be read, so nothing follows from the answer."""

    def __init__(self, cloud: str, what: str, flaw: str) -> None:
        super().__init__(
            f"{cloud}'s {what} has a shape that llamalift does not know ({flaw}). Its API may have "
            f"changed: update llamalift, and see {cloud}'s console for what is running."
        )


@contextmanager
def reading(cloud: str, what: str) -> Iterator[None]:
    """Turn a missing field, or one of another type, into `UnreadableAnswer`."""
    try:
        yield
    except KeyError as error:
        raise UnreadableAnswer(cloud, what, f"it lacks {error}") from None
    except (AttributeError, IndexError, TypeError, ValueError):
        raise UnreadableAnswer(cloud, what, "a field is of another type") from None


def as_rows(value: Any) -> list[Row]:
    """Return a list of objects. Inside `reading`, anything else is an error, even if empty."""
    if not (isinstance(value, list) and all(isinstance(row, dict) for row in value)):
        raise TypeError("not a list of objects")
    return value


def text_of(row: Row, key: str) -> str:
    """Return a field that names something. A null must not become the name "None"."""
    value = row[key]
    if not isinstance(value, str | int) or value == "":
        raise TypeError(f"{key} is no text")
    return str(value)


def read_offers(cloud: str, rows: Iterable[Row], read: Callable[[Row], list[Offer]]) -> list[Offer]:
    """Return the offers of all rows.

    One odd row must not hide the others, and odd rows alone must not pass for no stock.
    """
    offers: list[Offer] = []
    failure = None
    for row in rows:
        try:
            with reading(cloud, "list of offers"):
                offers += read(row)
        except UnreadableAnswer as error:
            log_swallowed(error)
            failure = failure or error
    if failure and not offers:
        raise failure
    return offers
