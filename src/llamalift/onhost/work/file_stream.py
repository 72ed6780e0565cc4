"""Files as one stream of bytes, so that many small ones cost no round trips.

After an opening line, each entry is a line of JSON. A file's bytes follow it, and then one byte
that says whether they are whole. An empty line ends the stream.
"""

import json
import os
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import IO

from llamalift.debug import suppress
from llamalift.errors import LlamaliftError
from llamalift.files import locked
from llamalift.onhost.work import file_list
from llamalift.onhost.work.file_list import Entry
from llamalift.onhost.work.file_writer import Spoiled, Target

OnBytes = Callable[[str, int], None]
"""Takes a file's name, and the count of bytes that have just moved."""

_OPENING = b"llamalift files 1\n"
_WHOLE, _SPOILED = b"+", b"-"
_CHUNK = 256 << 10
_REST_SECONDS = 3


class CutShort(LlamaliftError):
    def __init__(self) -> None:
        super().__init__("The copy was cut short.")


def read_file(file: IO[bytes], entry: Entry, start: int, count: int) -> Iterator[bytes]:
    """Raises Spoiled if the file is rewritten meanwhile. One that only grows is a log, and fine."""
    file.seek(start)
    while count and (chunk := file.read(min(count, _CHUNK))):
        count -= len(chunk)
        if not count:
            now = file_list.describe("", os.fstat(file.fileno()))
            if now["size"] <= entry["size"] and now["time"] != entry["time"]:
                count = len(chunk)
                break
        yield chunk
    if count:
        raise Spoiled("it changed while it was read")


def require_at_rest(file: IO[bytes], entry: Entry, replaces: int) -> None:
    """A checkpoint that is being written anew also only grows, but from below its old size."""
    if entry["size"] < replaces:
        time.sleep(min(_REST_SECONDS, max(0, entry["time"] / 1e6 + _REST_SECONDS - time.time())))
        if file_list.describe("", os.fstat(file.fileno()))["time"] != entry["time"]:
            raise Spoiled("it changed while it was read")


def pack(top: str, entries: list[Entry], on_bytes: OnBytes | None = None) -> Iterator[bytes]:
    yield b"\n" + _OPENING
    for entry in entries:
        if entry["kind"] != "file":
            yield _line(entry)
            continue
        try:
            descriptor = os.open(file_list.under(top, entry["path"]), os.O_RDONLY)
        except FileNotFoundError:
            continue
        except OSError as error:
            yield _line({**entry, "problem": error.strerror})
            continue
        with open(descriptor, "rb", buffering=0) as file:
            yield from _pack_file(file, entry, on_bytes)
    yield b"\n"


def _pack_file(file: IO[bytes], listed: Entry, on_bytes: OnBytes | None) -> Iterator[bytes]:
    entry = file_list.describe(listed["path"], os.fstat(file.fileno()))
    entry["offset"] = listed["offset"] if entry.items() <= listed.items() else 0
    left = entry["size"] - entry["offset"]
    yield _line(entry)
    try:
        require_at_rest(file, entry, listed.get("replaces", 0))
        for chunk in read_file(file, entry, entry["offset"], left):
            left -= len(chunk)
            yield chunk
            if on_bytes:
                on_bytes(entry["path"], len(chunk))
        yield _WHOLE
    except (Spoiled, OSError):
        for start in range(0, left, _CHUNK):
            yield bytes(min(_CHUNK, left - start))
        yield _SPOILED


def _line(entry: Entry) -> bytes:
    return json.dumps(entry).encode() + b"\n"


def unpack(source: IO[bytes], target: Target, on_bytes: OnBytes | None = None) -> dict[str, str]:
    """Returns the files that did not come whole, and why."""
    # A login shell may have had its say first.
    if _OPENING not in iter(source.readline, b""):
        raise CutShort
    problems = {}
    while (line := source.readline()) != b"\n":
        if not line.endswith(b"\n"):
            raise CutShort
        entry = json.loads(line)
        try:
            if "problem" in entry:
                raise Spoiled(entry["problem"])
            if entry["kind"] == "file":
                target.place(entry, _body(source, entry, on_bytes))
            elif not (entry["kind"] == "link" and file_list.leads_out(entry)):
                target.place(entry)
        except Spoiled as error:
            problems[entry["path"]] = str(error)
    return problems


def _body(source: IO[bytes], entry: Entry, on_bytes: OnBytes | None) -> Iterator[bytes]:
    left = entry["size"] - entry["offset"]
    while left > 0 and (chunk := source.read(min(left, _CHUNK))):
        left -= len(chunk)
        yield chunk
        if on_bytes:
            on_bytes(entry["path"], len(chunk))
    if not (ending := source.read(1)):
        raise CutShort
    if ending != _WHOLE:
        raise Spoiled("it changed while it was read")


def scan(root: Path, top: str, exclude: list[str]) -> list[Entry]:
    return file_list.scan(file_list.at_home(top), exclude)


def lacking(root: Path, top: str, entries: list[Entry], overwrite: bool) -> list[Entry]:
    return file_list.lacking(os.path.realpath(file_list.at_home(top)), entries, overwrite)


def give(root: Path, top: str, entries: list[Entry]) -> None:
    with _as_activity(root), _take_output() as output:
        output.writelines(pack(file_list.at_home(top), entries))


def take(root: Path, top: str) -> dict[str, str]:
    _take_output().close()
    with _as_activity(root):
        return unpack(sys.stdin.buffer, Target(file_list.at_home(top)))


@contextmanager
def _as_activity(root: Path) -> Iterator[None]:
    """The guard must not find the machine idle in the middle of a long copy."""
    with ExitStack() as held:
        # A full disk is a good reason to pull.
        with suppress(OSError):
            lock = root / "jobs" / f"copy-{os.getpid()}.lock"
            held.enter_context(locked(lock))
            held.callback(lock.unlink, missing_ok=True)
        yield


def _take_output() -> IO[bytes]:
    """Standard output, for the files alone. The agent's answers move to standard error."""
    output = os.dup(1)
    os.dup2(2, 1)
    return open(output, "wb", buffering=_CHUNK)
