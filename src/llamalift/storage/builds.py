"""Where compiled engines are kept. An entry is an archive, and a manifest that is written last."""

from pathlib import Path
from typing import Any, Literal

from llamalift.debug import suppress
from llamalift.files import write_whole
from llamalift.folders import cache_folder
from llamalift.storage.bucket import Item
from llamalift.values.base import Value

_KEPT_BUILDS = 10
_MANIFEST_BYTES = 1 << 16


class Manifest(Value):
    """What is known of a cached build: its archive's size and checksum, and what it suits."""

    format: Literal[1] = 1
    size: int
    sha256: str
    built_for: dict[str, Any]


class FolderStore:
    """The builds in the user's cache folder. Only those last used are kept."""

    name = "your cache folder"

    def __init__(self) -> None:
        self._folder = cache_folder() / "builds"

    def find(self, key: str) -> Manifest | None:
        """Return a build's manifest, if it is here, and count the build as used."""
        with suppress(OSError, ValueError):
            path = self._folder / f"{key}.json"
            found = Manifest.model_validate_json(path.read_bytes())
            path.touch()
            return found
        return None

    def archive(self, key: str, manifest: Manifest) -> Path:
        """Return the path of a build's archive."""
        return self._folder / f"{key}.tar.gz"

    def add(self, key: str, manifest: Manifest) -> None:
        """Record a build whose archive is in place, and drop those longest unused."""
        write_whole(self._folder / f"{key}.json", manifest.model_dump_json(indent=2))
        others = [path for path in self._folder.glob("*.json") if path.stem != key]
        for path in sorted(others, key=lambda path: -path.stat().st_mtime)[_KEPT_BUILDS - 1 :]:
            self.drop(path.stem)

    def drop(self, key: str) -> None:
        """Delete a build's manifest and archive."""
        for path in self._folder.glob(f"{key}.*"):
            path.unlink(missing_ok=True)


class BucketStore:
    """The builds in a team's bucket."""

    def __init__(self, bucket: str) -> None:
        self.name = bucket

    def find(self, key: str) -> Manifest | None:
        """Return a build's manifest, if the bucket has one that can be read."""
        with suppress(ValueError):
            if (item := self._manifest(key)).stat():
                return Manifest.model_validate_json(item.read(0, _MANIFEST_BYTES))
        return None

    def archive(self, key: str, manifest: Manifest) -> Item:
        """Return a build's archive.

        It is named by its content, since two hosts may save the same build at once.
        """
        return Item(f"{self.name}/builds/{key}-{manifest.sha256[:16]}.tar.gz")

    def add(self, key: str, manifest: Manifest) -> None:
        """Record a build whose archive is in place."""
        self._manifest(key).write(manifest.model_dump_json(indent=2).encode())

    def drop(self, key: str) -> None:
        """Delete a build's manifest and archive."""
        if manifest := self.find(key):
            self._manifest(key).delete()
            self.archive(key, manifest).delete()

    def _manifest(self, key: str) -> Item:
        return Item(f"{self.name}/builds/{key}.json")
