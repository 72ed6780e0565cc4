"""Reading and checking the small files that a model's entry names."""

import hashlib
import json
import re
from pathlib import Path

from llamalift.errors import BadInput
from llamalift.models.sources.checksums import sha256_of
from llamalift.spec.file_flags import FileKind
from llamalift.text import decode_typed
from llamalift.values.progress import ignore

MAX_TEXT_BYTES = 4 << 20
MAX_BINARY_BYTES = 1 << 30

# transformers marks the model's own turns with these, and llama.cpp passes over them.
_GENERATION_TAG = re.compile(r"\{%[-+]?\s*(end)?generation\s*[-+]?%\}")


def is_text(kind: FileKind) -> bool:
    """Return whether people write such a file, so that it is sent as clean UTF-8."""
    return kind in ("template", "grammar", "json")


def check_file(path: Path, kind: FileKind) -> tuple[int, str]:
    """Return the size and SHA-256 of what is sent for a file. Raise if it cannot be of its kind."""
    if is_text(kind):
        content = read_cleaned(path)
        _require_parsable(path, kind, content.decode())
        return len(content), hashlib.sha256(content).hexdigest()
    start = _read(path, MAX_BINARY_BYTES, 4)
    if kind == "control vector" and start != b"GGUF":
        raise BadInput(f"{path} is no GGUF file. Make it with llama-cvector-generator.")
    return path.stat().st_size, sha256_of(path, ignore)


def read_cleaned(path: Path) -> bytes:
    """Return a text as UTF-8 with plain line ends, however an editor saved it."""
    text = decode_typed(_read(path, MAX_TEXT_BYTES, MAX_TEXT_BYTES))
    return re.sub(r"\r\n?", "\n", text).encode()


def _read(path: Path, limit: int, length: int) -> bytes:
    try:
        if path.exists() and not path.is_file():
            raise BadInput(f"{path} is not a file. Name the file itself.")
        if path.stat().st_size > limit:
            raise BadInput(f"{path} is over {limit >> 20:,} MiB. Check that it is the right file.")
        with path.open("rb") as file:
            return file.read(length)
    except OSError as error:
        raise BadInput(f"Cannot read {path}: {error.strerror}. Correct the path.") from None


def _require_parsable(path: Path, kind: FileKind, text: str) -> None:
    if not text.strip():
        raise BadInput(f"{path} is empty. Write the file, or name another.")
    if "\0" in text:
        raise BadInput(f"{path} is not text. Save it as UTF-8.")
    if kind == "template":
        _require_template(path, text)
    elif kind == "json" and (problem := _why_no_json(text)):
        raise BadInput(f"{path} is not JSON: {problem}. Correct it.")


def _why_no_json(text: str) -> str | None:
    try:
        json.dumps(json.loads(text), allow_nan=False)
    except (ValueError, RecursionError) as error:
        return str(error)
    return None


def _require_template(path: Path, text: str) -> None:
    # Late, since it is slow to load and few stacks have a template.
    import jinja2

    if not _why_no_json(text):
        raise BadInput(f"{path} is JSON. Save the text of its chat_template as a .jinja file.")
    parser = jinja2.Environment(extensions=["jinja2.ext.loopcontrols"])
    try:
        # It is only parsed, so nothing in it runs.
        parser.parse(_GENERATION_TAG.sub("", text))
    except jinja2.TemplateSyntaxError as error:
        reason = str(error.message).removesuffix(".")
        raise BadInput(f"line {error.lineno} of {path} is not Jinja: {reason}.") from None
    except RecursionError:
        raise BadInput(f"{path} nests too deeply to be read. Simplify it.") from None
    # Jinja takes any space within a tag, and llama.cpp only the plain ones.
    for line, token, value in parser.lex(text):
        if token == "whitespace" and not value.isascii():
            raise BadInput(f"line {line} of {path} has a no-break space in a tag. Use a plain one.")


def require_messages(path: Path) -> None:
    """Refuse a template that would give every request the same prompt."""
    if not re.search(rb"(?s)\{[{%].*messages", read_cleaned(path)):
        raise BadInput(
            f"{path} never reads `messages`, so no request would reach the model. Name a chat "
            "template in Jinja, such as the model's chat_template.jinja."
        )
