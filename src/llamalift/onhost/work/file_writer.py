"""Writing what a copy brings: never through a link, and each file whole or not at all."""

import glob
import os
import stat
from collections.abc import Iterable

from llamalift.debug import suppress
from llamalift.errors import LlamaliftError
from llamalift.onhost.work.file_list import (
    PART,
    FileEntry,
    part_of,
    part_stem_of,
    require_inside,
    under,
)

# What a cut copy leaves of a smaller file is not worth resuming.
_RESUMABLE_BYTES = 8 << 20


class UnreadableFile(LlamaliftError):
    """The source of a file could not be read whole."""


class FileWriter:
    """Writes entries under `top`.

    `durable` is for the only copy: it waits for the disk, and loses no newer file.
    """

    def __init__(self, top: str, *, durable: bool = False) -> None:
        # The user named the top, so it may be a link of theirs.
        self.top = os.path.realpath(top)
        self.durable = durable
        self._real_folders: set[str] = set()
        """Those that are known to be no links."""
        self._new_folders: set[str] = set()
        """Those of them that this writer has made."""
        os.makedirs(os.path.dirname(self.top), exist_ok=True)

    def write_entry(self, entry: FileEntry, chunks: Iterable[bytes] = ()) -> None:
        """Make the folder or the link, or write the file from its `offset` on."""
        require_inside(entry)
        name = entry["path"]
        path = under(self.top, name)
        folder = name.rpartition("/")[0]
        if name:
            self._make_folder(folder)
        if entry["kind"] == "folder":
            self._make_folder(name, entry["mode"])
            return
        # Not to look spares a small file a tenth of its time.
        may_be_taken = folder not in self._new_folders or name in self._real_folders
        if may_be_taken and os.path.isdir(path) and not os.path.islink(path):
            raise LlamaliftError(
                f"{path} is a folder, and the copy has a file there.", remedy="Move it away."
            )
        if entry["kind"] == "link":
            with suppress(FileNotFoundError):
                os.unlink(path)
            os.symlink(entry["to"], path)
        else:
            self._write_file(path, entry, chunks)

    def _make_folder(self, name: str, mode: int = 0o755) -> None:
        if name in self._real_folders:
            return
        if name:
            self._make_folder(name.rpartition("/")[0])
        path = under(self.top, name)
        if os.path.islink(path):
            os.unlink(path)
        if not os.path.lexists(path):
            self._new_folders.add(name)
        try:
            os.makedirs(path, mode & 0o777 | 0o700, exist_ok=True)
        except FileExistsError:
            raise LlamaliftError(
                f"{path} is a file, and the copy has a folder there.", remedy="Move it away."
            ) from None
        self._real_folders.add(name)

    def _write_file(self, path: str, entry: FileEntry, chunks: Iterable[bytes]) -> None:
        part = part_of(path, entry)
        offset = entry.get("offset")
        large = entry["size"] >= _RESUMABLE_BYTES
        if large:
            for older in set(glob.glob(f"{glob.escape(part_stem_of(path))}*{PART}")) - {part}:
                os.unlink(older)
        flags = os.O_WRONLY | os.O_NOFOLLOW
        if not offset:
            flags |= os.O_CREAT | os.O_TRUNC
        try:
            # No file object, whose set-up is most of the time that a small file takes.
            file = os.open(part, flags, 0o600)
            try:
                if offset:
                    os.ftruncate(file, os.lseek(file, offset, os.SEEK_SET))
                for chunk in chunks:
                    while chunk:
                        chunk = chunk[os.write(file, chunk) :]
                os.fchmod(file, entry["mode"] & 0o777)
                os.utime(file, ns=(entry["time"] * 1000, entry["time"] * 1000))
                if self.durable:
                    os.fsync(file)
            finally:
                os.close(file)
            if self.durable:
                _set_aside_if_newer(path, entry)
            os.replace(part, path)
        except BaseException as error:
            if not large or isinstance(error, (UnreadableFile, OSError)):
                with suppress(OSError):
                    os.unlink(part)
            raise


def _set_aside_if_newer(path: str, entry: FileEntry) -> None:
    with suppress(FileNotFoundError):
        status = os.lstat(path)
        # Some disks round a file's time up, by as much as two seconds.
        if stat.S_ISREG(status.st_mode) and status.st_mtime > entry["time"] / 1e6 + 2:
            os.replace(path, f"{path}.newer-{int(status.st_mtime)}")
