"""Copying a file or a folder to the host or from it. What differs moves; nothing is deleted."""

import os
from collections.abc import Callable, Sequence
from dataclasses import astuple, dataclass, field
from pathlib import Path
from typing import IO

from llamalift.errors import Cancelled, LlamaliftError
from llamalift.onhost.work import file_list, file_stream
from llamalift.onhost.work.file_list import FileEntry
from llamalift.onhost.work.file_writer import FileWriter
from llamalift.remote.agent import Agent
from llamalift.remote.bulk import Pipe
from llamalift.values.progress import Progress, Report, size

# A file that was being rewritten is usually at rest a moment later.
_PASSES = 3
_NAMES_SHOWN = 5
_BYTES_A_REPORT = 128 << 10


@dataclass
class Copied:
    """What a copy moved. Those of several copies add up."""

    found: bool = False
    """Whether there was anything at the source."""
    files: int = 0
    bytes: int = 0
    unchanged: int = 0
    skipped: list[str] = field(default_factory=list)
    """Links that lead out of the folder."""
    older: list[str] = field(default_factory=list)
    """What did not replace a newer version in the bucket."""

    def __add__(self, other: "Copied") -> "Copied":
        return Copied(*(a + b for a, b in zip(astuple(self), astuple(other), strict=True)))

    def __str__(self) -> str:
        noun = "file" if self.files == 1 else "files"
        parts = [f"{self.files} {noun} copied ({size(self.bytes)})"]
        if self.unchanged:
            parts.append(f"{self.unchanged} unchanged")
        if self.skipped:
            parts.append(f"links that lead out of the folder left out: {_name_few(self.skipped)}")
        if self.older:
            parts.append(f"newer in the bucket, so set aside under older/: {_name_few(self.older)}")
        return ", ".join(parts)


@dataclass
class Copier:
    """Copies files and folders to and from one host, but for names that match `exclude`."""

    agent: Agent
    report: Report
    exclude: Sequence[str] = ()

    def push(self, source: Path, target: str, *, overwrite: bool = True) -> Copied:
        """Copy to the host. `target` is the copy itself, and starts from the login user's home."""

        def scan() -> list[FileEntry]:
            if overwrite:
                return file_list.scan_to_push(str(source), self.exclude)
            # A kept folder is put back without overwriting, and whatever it has grown to.
            return file_list.scan(str(source), self.exclude)

        def lacking(entries: list[FileEntry]) -> list[FileEntry]:
            ask = self.agent.call_once(file_stream.find_lacking)
            return ask(target, entries, overwrite=overwrite)

        def move(entries: list[FileEntry], on_bytes: file_stream.OnBytes) -> dict[str, str]:
            payload = file_stream.pack(str(source), entries, on_bytes)
            piped = self._piped(lambda output: output.read())
            return piped.call_once(file_stream.receive_files, payload=payload)(target)

        return self._copy(str(source), scan, lacking, move)

    def pull(self, source: str, target: Path, *, durable: bool = False) -> Copied:
        """Copy from the host. `durable` waits for the disk, and sets a newer file aside."""
        top = os.path.realpath(target)

        def scan() -> list[FileEntry]:
            return self.agent.call_once(file_stream.scan_files)(source, list(self.exclude))

        def lacking(entries: list[FileEntry]) -> list[FileEntry]:
            return file_list.select_lacking(top, entries)

        def move(entries: list[FileEntry], on_bytes: file_stream.OnBytes) -> dict[str, str]:
            problems: dict[str, str] | None = None

            def unpack(output: IO[bytes]) -> None:
                nonlocal problems
                problems = file_stream.unpack(output, FileWriter(top, durable=durable), on_bytes)

            self._piped(unpack).call_once(file_stream.send_files)(source, entries)
            if problems is None:
                raise file_stream.CutShort
            return problems

        return self._copy(source, scan, lacking, move)

    def _copy(
        self,
        name: str,
        scan: Callable[[], list[FileEntry]],
        lacking: Callable[[list[FileEntry]], list[FileEntry]],
        move: Callable[[list[FileEntry], file_stream.OnBytes], dict[str, str]],
    ) -> Copied:
        """Move what `lacking` picks of what `scan` lists, until `move` reports no problem."""
        copied = Copied()
        moved: set[str] = set()
        label = os.path.basename(name)

        def one_pass() -> dict[str, str]:
            self.report(Progress(f"comparing {label}"))
            entries = scan()
            out = {entry["path"] for entry in entries if file_list.leads_out(entry)}
            wanted = lacking([entry for entry in entries if entry["path"] not in out])
            files = {entry["path"] for entry in entries if entry["kind"] == "file"}
            moved.update(files.intersection(entry["path"] for entry in wanted))
            copied.found = bool(entries)
            copied.skipped = sorted(out)
            copied.files = len(moved)
            copied.unchanged = len(files - moved)
            total = copied.bytes + file_list.count_bytes(wanted)
            report_at = 0

            def on_bytes(path: str, count: int) -> None:
                nonlocal report_at
                copied.bytes += count
                if copied.bytes >= report_at:
                    report_at = min(total, copied.bytes + _BYTES_A_REPORT)
                    self.report(Progress(file_list.under(label, path), copied.bytes, total))

            return move(wanted, on_bytes) if wanted else {}

        for _ in range(_PASSES):
            if self.agent.cancel.is_set():
                raise Cancelled
            if not (problems := self.agent.persist(one_pass, self.report)):
                return copied
        unread = [f"{file_list.under(name, path)} ({why})" for path, why in problems.items()]
        raise LlamaliftError(
            f"Cannot read {_name_few(unread)}. All else was copied.",
            remedy="Put that right, and retry.",
        )

    def _piped(self, on_output: Callable[[IO[bytes]], object]) -> Agent:
        """Return the agent over OpenSSH, with its standard output given to `on_output`."""
        return self.agent.through(Pipe(self.agent.host, on_output))


def _name_few(names: Sequence[str]) -> str:
    shown = ", ".join(names[:_NAMES_SHOWN])
    more = len(names) - _NAMES_SHOWN
    return f"{shown} and {more} more" if more > 0 else shown
