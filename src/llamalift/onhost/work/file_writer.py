"""Writing what a copy brings: never through a link, and each file whole or not at all."""

import glob
import os
import stat
from collections.abc import Iterable

from llamalift.debug import suppress
from llamalift.errors import LlamaliftError
from llamalift.onhost.work.file_list import PART, Entry, part_of, part_stem, require_inside, under

# What a cut copy leaves of a smaller file is not worth resuming.
_RESUMABLE = 8 << 20


class Spoiled(LlamaliftError):
    """The source of a file could not be read whole."""


class Target:
    def __init__(self, top: str, durable: bool = False) -> None:
        """`durable` is for the only copy: it waits for the disk, and loses no newer file."""
        # The user named the top, so it may be a link of theirs.
        self.top, self.durable = os.path.realpath(top), durable
        self._real: set[str] = set()
        os.makedirs(os.path.dirname(self.top), exist_ok=True)

    def place(self, entry: Entry, chunks: Iterable[bytes] = ()) -> None:
        require_inside(entry)
        name, path = entry["path"], under(self.top, entry["path"])
        if name:
            self._folder(name.rpartition("/")[0])
        if entry["kind"] == "folder":
            self._folder(name, entry["mode"])
            return
        if os.path.isdir(path) and not os.path.islink(path):
            raise LlamaliftError(
                f"{path} is a folder, and the copy has a file there. Move it away."
            )
        if entry["kind"] == "link":
            with suppress(FileNotFoundError):
                os.unlink(path)
            os.symlink(entry["to"], path)
        else:
            self._file(path, entry, chunks)

    def _folder(self, name: str, mode: int = 0o755) -> None:
        if name in self._real:
            return
        if name:
            self._folder(name.rpartition("/")[0])
        path = under(self.top, name)
        if os.path.islink(path):
            os.unlink(path)
        try:
            os.makedirs(path, mode & 0o777 | 0o700, exist_ok=True)
        except FileExistsError:
            raise LlamaliftError(
                f"{path} is a file, and the copy has a folder there. Move it away."
            ) from None
        self._real.add(name)

    def _file(self, path: str, entry: Entry, chunks: Iterable[bytes]) -> None:
        part, offset, large = part_of(path, entry), entry.get("offset"), entry["size"] >= _RESUMABLE
        if large:
            for older in set(glob.glob(f"{glob.escape(part_stem(path))}*{PART}")) - {part}:
                os.unlink(older)
        flags = os.O_WRONLY | os.O_NOFOLLOW | (0 if offset else os.O_CREAT | os.O_TRUNC)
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
                os.utime(file, ns=(entry["time"] * 1000,) * 2)
                if self.durable:
                    os.fsync(file)
            finally:
                os.close(file)
            if self.durable:
                _set_aside_if_newer(path, entry)
            os.replace(part, path)
        except BaseException as error:
            if not large or isinstance(error, (Spoiled, OSError)):
                with suppress(OSError):
                    os.unlink(part)
            raise


def _set_aside_if_newer(path: str, entry: Entry) -> None:
    with suppress(FileNotFoundError):
        status = os.lstat(path)
        # Some disks round a file's time up, by as much as two seconds.
        if stat.S_ISREG(status.st_mode) and status.st_mtime > entry["time"] / 1e6 + 2:
            os.replace(path, f"{path}.newer-{int(status.st_mtime)}")
