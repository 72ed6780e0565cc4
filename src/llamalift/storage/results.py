"""Where the files that recipes made are kept, each under its part's key."""

from pathlib import Path
from typing import Literal

from pydantic import Field

from llamalift.debug import suppress
from llamalift.folders import local_cache_folder
from llamalift.onhost.convert.results import find_result, record_result
from llamalift.onhost.download.checked_file import HostFile
from llamalift.plan.part import Part, is_made_on_machine
from llamalift.plan.plan import Plan
from llamalift.storage.bucket import Item
from llamalift.values.base import Value

_MANIFEST_BYTES = 1 << 18


class ResultManifest(Value):
    """What is known of a made file. It is written last."""

    format: Literal[1] = 1
    size: int
    sha256: str = Field(pattern=r"^[0-9a-f]{64}$")
    tools: dict[str, dict[str, str]]
    """For each conda environment that had a part in making it, its packages."""

    def host_file(self, part: Part) -> HostFile:
        """Return the file as it lies on a host."""
        return {"path": part.path_on_host, "size": self.size, "sha256": self.sha256}


class FolderResults:
    """The results in this computer's cache, where `local` stacks have their models too."""

    name = "your cache folder"

    def find(self, part: Part) -> ResultManifest | None:
        """Return the manifest of a part's result, if that is here and has not changed."""
        with suppress(OSError, ValueError):
            if notes := find_result(local_cache_folder(), part.path_on_host):
                return ResultManifest.model_validate(notes)
        return None

    def locate(self, part: Part, manifest: ResultManifest) -> Path:
        """Return the path of a part's result."""
        return local_cache_folder() / part.path_on_host

    def add(self, part: Part, manifest: ResultManifest) -> None:
        """Record a result that is in place, and has been checked."""
        file = manifest.host_file(part)
        record_result(local_cache_folder(), tools=manifest.tools, **file)

    def drop(self, part: Part, manifest: ResultManifest) -> None:
        """Delete a result."""
        self.locate(part, manifest).unlink(missing_ok=True)


class BucketResults:
    """The results in a team's bucket."""

    def __init__(self, bucket: str) -> None:
        self.name = bucket

    def find(self, part: Part) -> ResultManifest | None:
        """Return the manifest of a part's result, if the bucket has both."""
        with suppress(ValueError):
            if (stored := self._manifest(part).stat()) and stored.size:
                content = self._manifest(part).read(0, _MANIFEST_BYTES)
                manifest = ResultManifest.model_validate_json(content)
                return manifest if self.locate(part, manifest).stat() else None
        return None

    def locate(self, part: Part, manifest: ResultManifest) -> Item:
        """Return a part's result. It is named by its content, since two hosts may save at once."""
        return Item(f"{self.name}/converted/{part.key}-{manifest.sha256[:16]}.gguf")

    def add(self, part: Part, manifest: ResultManifest) -> None:
        """Record a result that is in place."""
        self._manifest(part).write(manifest.model_dump_json(indent=2).encode())

    def drop(self, part: Part, manifest: ResultManifest) -> None:
        """Delete a result and its manifest."""
        self._manifest(part).delete()
        self.locate(part, manifest).delete()

    def _manifest(self, part: Part) -> Item:
        return Item(f"{self.name}/converted/{part.key}.json")


ResultStore = FolderResults | BucketResults


def result_store(plan: Plan) -> ResultStore | None:
    """Return where results are kept between machines, if the stack keeps them."""
    wanted = plan.cache
    if wanted.bucket and (wanted.builds or wanted.models):
        return BucketResults(wanted.bucket)
    return FolderResults() if wanted.builds else None


def find_store_with(plan: Plan, part: Part) -> ResultStore | None:
    """Return the store from which a new machine would get a part's result, if any has it.

    Whatever the stack says, this computer's cache counts for what is made on this computer.
    """
    is_local = plan.machine.kind.is_this_computer
    stores = [FolderResults() if is_local else None, result_store(plan)]
    if not is_made_on_machine(part, plan.machine):
        stores.append(FolderResults())
    return next((store for store in stores if store and store.find(part)), None)


def has_result(plan: Plan, part: Part) -> bool:
    """Return whether the part has a recipe, which a new machine need not carry out."""
    return bool(part.locked.recipe and find_store_with(plan, part))
