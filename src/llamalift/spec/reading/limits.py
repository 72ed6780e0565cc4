"""How large a stack file may be, alone and together with its bases."""

from pathlib import Path

from llamalift.errors import BadInput
from llamalift.text import decode_typed

MAX_BYTES = 256 * 1024
MAX_VALUES = 10_000
MAX_DEPTH = 20
MAX_CHARACTERS = 2_000_000
MAX_BASES = 10


def read_text(path: Path) -> str:
    """Return the text of a file that is no larger than a stack file may be."""
    try:
        with path.open("rb") as file:
            return as_text(file.read(MAX_BYTES + 1), str(path))
    except OSError as error:
        raise BadInput(f"Cannot read {path}: {error.strerror}.") from None


def as_text(content: bytes, name: str) -> str:
    """Decode the content of the file `name`, unless it is larger than a stack file may be."""
    if len(content) > MAX_BYTES:
        raise BadInput(f"{name} is larger than a stack file may be ({MAX_BYTES // 1024} KiB).")
    return decode_typed(content)


class Tally:
    """Counts values and characters, and raises as soon as there are too many."""

    def __init__(self, subject: str) -> None:
        self.subject = subject
        """What is counted, as the subject of a sentence."""
        self._values = self._characters = 0

    def add_value(self, depth: int) -> None:
        """Count one value, which lies so many levels deep."""
        self._values += 1
        if self._values > MAX_VALUES or depth > MAX_DEPTH:
            raise BadInput(
                f"{self.subject} holds more than {MAX_VALUES:,} values, or nests deeper than "
                f"{MAX_DEPTH}. Check its aliases."
            )

    def add_characters(self, count: int) -> None:
        """Count the characters of a key or a value."""
        self._characters += count
        if self._characters > MAX_CHARACTERS:
            raise BadInput(
                f"{self.subject} holds more than {MAX_CHARACTERS:,} characters once its aliases "
                "are written out and its variables put in. Use fewer."
            )
