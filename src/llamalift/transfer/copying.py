"""Copying a file or a folder to the host or from it. What differs moves; nothing is deleted."""

import copy
import os
from collections.abc import Callable, Sequence
from dataclasses import astuple, dataclass, field
from pathlib import Path
from typing import IO, Any

from llamalift.errors import Cancelled, LlamaliftError
from llamalift.onhost.work import file_list, file_stream
from llamalift.onhost.work.file_list import Entry
from llamalift.onhost.work.file_writer import Target
from llamalift.remote.agent import Agent
from llamalift.remote.bulk import Pipe
from llamalift.values.progress import Progress, Report, size

# A file that was being rewritten is usually at rest a moment later.
_PASSES = 3


@dataclass
class Copied:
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
        parts = [f"{self.files} file{'s' * (self.files != 1)} copied ({size(self.bytes)})"]
        parts += [f"{self.unchanged} unchanged"] if self.unchanged else []
        if self.skipped:
            parts.append(f"links that lead out of the folder left out: {few(self.skipped)}")
        if self.older:
            parts.append(f"newer in the bucket, so set aside under older/: {few(self.older)}")
        return ", ".join(parts)


def few(names: Sequence[str], shown: int = 5) -> str:
    more = f" and {len(names) - shown} more" if len(names) > shown else ""
    return f"{', '.join(names[:shown])}{more}"


@dataclass
class Copier:
    agent: Agent
    report: Report
    exclude: Sequence[str] = ()

    def push(self, source: Path, target: str, overwrite: bool = True) -> Copied:
        """`target` is the copy itself, and starts from the login user's home."""

        def lacking(entries: list[Entry]) -> Any:
            asked = {"top": target, "entries": entries, "overwrite": overwrite}
            return self.agent.send("lacking", asked)

        def move(entries: list[Entry], on_bytes: file_stream.OnBytes) -> Any:
            payload = file_stream.pack(str(source), entries, on_bytes)
            piped = self._piped(lambda output: output.read())
            return piped.send("take_files", {"top": target}, payload=payload)

        # A kept folder is put back without overwriting, and whatever it has grown to.
        scan = file_list.scan_to_push if overwrite else file_list.scan
        return self._copy(str(source), lambda: scan(str(source), self.exclude), lacking, move)

    def pull(self, source: str, target: Path, durable: bool = False) -> Copied:
        top = os.path.realpath(target)

        def scan() -> Any:
            return self.agent.send("scan", {"top": source, "exclude": list(self.exclude)})

        def move(entries: list[Entry], on_bytes: file_stream.OnBytes) -> Any:
            results: list[dict[str, str]] = []

            def take(output: IO[bytes]) -> None:
                results.append(file_stream.unpack(output, Target(top, durable), on_bytes))

            self._piped(take).send("give_files", {"top": source, "entries": entries})
            if not results:
                raise file_stream.CutShort
            return results[0]

        return self._copy(source, scan, lambda entries: file_list.lacking(top, entries), move)

    def _copy(
        self,
        name: str,
        scan: Callable[[], list[Entry]],
        lacking: Callable[[list[Entry]], list[Entry]],
        move: Callable[[list[Entry], file_stream.OnBytes], dict[str, str]],
    ) -> Copied:
        copied, moved, label = Copied(), set(), os.path.basename(name)

        def one_pass() -> dict[str, str]:
            self.report(Progress(f"comparing {label}"))
            entries = scan()
            out = {e["path"] for e in entries if e["kind"] == "link" and file_list.leads_out(e)}
            wanted = lacking([entry for entry in entries if entry["path"] not in out])
            files = {entry["path"] for entry in entries if entry["kind"] == "file"}
            moved.update(files.intersection(entry["path"] for entry in wanted))
            copied.found, copied.skipped = bool(entries), sorted(out)
            copied.files, copied.unchanged = len(moved), len(files - moved)
            total = copied.bytes + file_list.bytes_in(wanted)

            def on_bytes(path: str, count: int) -> None:
                copied.bytes += count
                self.report(Progress(file_list.under(label, path), copied.bytes, total))

            return move(wanted, on_bytes) if wanted else {}

        for _ in range(_PASSES):
            if self.agent.cancel.is_set():
                raise Cancelled
            if not (problems := self.agent.persist(one_pass, self.report)):
                return copied
        listed = few([f"{file_list.under(name, path)} ({why})" for path, why in problems.items()])
        raise LlamaliftError(
            f"Cannot read {listed}. All else was copied. Put that right, and retry."
        )

    def _piped(self, on_output: Callable[[IO[bytes]], object]) -> Agent:
        piped = copy.copy(self.agent)
        piped.host = Pipe(self.agent.host, on_output)
        return piped
