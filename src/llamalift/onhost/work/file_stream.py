"""Files as one stream of bytes, so that many small ones cost no round trips.

After an opening line, each entry is a line of JSON. A file's bytes follow it, and then one byte
that says whether they are whole. An empty line ends the stream.
"""

import fcntl
import io
import json
import os
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import IO, cast

from llamalift.debug import log_swallowed, suppress
from llamalift.errors import LlamaliftError
from llamalift.files import locked
from llamalift.onhost.runtime.calls import call
from llamalift.onhost.system.paths import Paths
from llamalift.onhost.work import file_list
from llamalift.onhost.work.file_list import FileEntry
from llamalift.onhost.work.file_writer import FileWriter, UnreadableFile

OnBytes = Callable[[str, int], None]
"""Takes a file's name, and the count of bytes that have just moved."""

_OPENING = b"llamalift files 1\n"
_WHOLE = b"+"
_NOT_WHOLE = b"-"
_CHUNK = 256 << 10
_REST_SECONDS = 3
PIPE_BYTES = 1 << 20


class CutShort(LlamaliftError):
    """The stream ended before its empty line."""

    def __init__(self) -> None:
        super().__init__("The copy was cut short.")


def widen_pipe(end: IO[bytes]) -> None:
    """Enlarge a pipe, on Linux. With the default 64 KiB its two ends mostly wait for each other."""
    with suppress(AttributeError, OSError):
        fcntl.fcntl(end, fcntl.F_SETPIPE_SZ, PIPE_BYTES)


def read_file(file: IO[bytes], entry: FileEntry, start: int, count: int) -> Iterator[bytes]:
    """Yield `count` bytes from `start` on, or raise if the file is rewritten meanwhile.

    One that only grows is a log, and fine.
    """
    file.seek(start)
    while count and (chunk := file.read(min(count, _CHUNK))):
        count -= len(chunk)
        if not count:
            now = file_list.describe_entry("", os.fstat(file.fileno()))
            if now["size"] <= entry["size"] and now["time"] != entry["time"]:
                count = len(chunk)
                break
        yield chunk
    if count:
        raise UnreadableFile("it changed while it was read")


def require_at_rest(file: IO[bytes], entry: FileEntry, replaces: int) -> None:
    """Raise if a file that is smaller than the version that it `replaces` is still changing.

    A checkpoint that is being written anew also only grows, but from below its old size.
    """
    if entry["size"] < replaces:
        age = time.time() - entry["time"] / 1e6
        time.sleep(min(_REST_SECONDS, max(0, _REST_SECONDS - age)))
        if file_list.describe_entry("", os.fstat(file.fileno()))["time"] != entry["time"]:
            raise UnreadableFile("it changed while it was read")


def pack(
    top: str, entries: Sequence[FileEntry], on_bytes: OnBytes | None = None
) -> Iterator[bytes]:
    """Yield the stream of these entries. A file that is gone by now is left out."""
    yield b"\n" + _OPENING
    for entry in entries:
        if entry["kind"] != "file":
            yield _line(entry)
            continue
        try:
            descriptor = os.open(file_list.under(top, entry["path"]), os.O_RDONLY)
        except FileNotFoundError as error:
            log_swallowed(error)
            continue
        except OSError as error:
            yield _line({**entry, "problem": str(error.strerror)})
            continue
        try:
            if (content := _read_small_file(descriptor, entry)) is not None:
                yield _line(entry) + content + _WHOLE
                if on_bytes:
                    on_bytes(entry["path"], len(content))
            else:
                with open(descriptor, "rb", buffering=0, closefd=False) as file:
                    yield from _pack_file(file, entry, on_bytes)
        finally:
            os.close(descriptor)
    yield b"\n"


def _read_small_file(descriptor: int, entry: FileEntry) -> bytes | None:
    """Return all of a small file that is still as it was listed. Any other needs `_pack_file`."""
    size = entry["size"]
    if size > _CHUNK or size < entry.get("replaces", 0) or entry["offset"]:
        return None
    with suppress(OSError):
        content = os.read(descriptor, size)
        now = file_list.describe_entry(entry["path"], os.fstat(descriptor))
        if len(content) == size and now.items() <= entry.items():
            return content
    return None


def _pack_file(file: IO[bytes], listed: FileEntry, on_bytes: OnBytes | None) -> Iterator[bytes]:
    entry = file_list.describe_entry(listed["path"], os.fstat(file.fileno()))
    is_as_listed = entry.items() <= listed.items()
    entry["offset"] = listed["offset"] if is_as_listed else 0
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
    except (UnreadableFile, OSError) as error:
        log_swallowed(error)
        # The other end counts on as many bytes as the entry said.
        for start in range(0, left, _CHUNK):
            yield bytes(min(_CHUNK, left - start))
        yield _NOT_WHOLE


def _line(entry: FileEntry) -> bytes:
    return json.dumps(entry).encode() + b"\n"


def unpack(
    source: IO[bytes], writer: FileWriter, on_bytes: OnBytes | None = None
) -> dict[str, str]:
    """Write what a stream holds, and return the files that did not come whole, and why."""
    # A login shell may have had its say first.
    if _OPENING not in iter(source.readline, b""):
        raise CutShort
    problems = {}
    while (line := source.readline()) != b"\n":
        if not line.endswith(b"\n"):
            raise CutShort
        entry: FileEntry = json.loads(line)
        try:
            if "problem" in entry:
                raise UnreadableFile(entry["problem"])
            if entry["kind"] == "file":
                writer.write_entry(entry, _read_body(source, entry, on_bytes))
            elif not file_list.leads_out(entry):
                writer.write_entry(entry)
        except UnreadableFile as error:
            problems[entry["path"]] = str(error)
    return problems


def _read_body(source: IO[bytes], entry: FileEntry, on_bytes: OnBytes | None) -> Iterator[bytes]:
    left = entry["size"] - entry["offset"]
    while left > 0 and (chunk := source.read(min(left, _CHUNK))):
        left -= len(chunk)
        yield chunk
        if on_bytes:
            on_bytes(entry["path"], len(chunk))
    if not (ending := source.read(1)):
        raise CutShort
    if ending != _WHOLE:
        raise UnreadableFile("it changed while it was read")


@call
def scan_files(root: Path, top: str, exclude: Sequence[str]) -> list[FileEntry]:
    """Return what lies at a path of the user's."""
    return file_list.scan(file_list.expand_path(top), exclude)


@call
def find_lacking(
    root: Path, top: str, entries: Sequence[FileEntry], *, overwrite: bool
) -> list[FileEntry]:
    """Return the entries that a path of the user's has not got as they are."""
    real = os.path.realpath(file_list.expand_path(top))
    return file_list.select_lacking(real, entries, overwrite=overwrite)


@call
def send_files(root: Path, top: str, entries: Sequence[FileEntry]) -> None:
    """Write the stream of these entries to standard output."""
    with _as_activity(root), _take_output() as output:
        output.writelines(pack(file_list.expand_path(top), entries))


@call
def receive_files(root: Path, top: str) -> dict[str, str]:
    """Unpack the stream on standard input, and return the files that did not come whole."""
    _take_output().close()
    with _as_activity(root):
        # With the usual buffers, each small file costs several reads and a wait for sshd.
        widen_pipe(sys.stdin.buffer)
        source = io.BufferedReader(cast("io.RawIOBase", sys.stdin.buffer), _CHUNK)
        return unpack(source, FileWriter(file_list.expand_path(top)))


@contextmanager
def _as_activity(root: Path) -> Iterator[None]:
    """Hold a lock, so that the guard does not find the machine idle during a long copy."""
    with ExitStack() as held:
        # A full disk is a good reason to pull.
        with suppress(OSError):
            lock = Paths(root).jobs / f"copy-{os.getpid()}.lock"
            held.enter_context(locked(lock))
            held.callback(lock.unlink, missing_ok=True)
        yield


def _take_output() -> IO[bytes]:
    """Return standard output for the files alone. The agent's answers move to standard error."""
    output = os.dup(1)
    os.dup2(2, 1)
    return open(output, "wb", buffering=_CHUNK)
