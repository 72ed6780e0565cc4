"""The engine on a volume: one archive, which each machine checks and unpacks on its own disk.

So the engine needs no links, owners or modes of a network file system, and is not slowed by one.
KEY.tar counts only once KEY.json is beside it.
"""

import json
import os
import platform
import shutil
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from llamalift.debug import log_swallowed
from llamalift.files import locked, read_json, write_whole
from llamalift.onhost.install.archive import RESTORED
from llamalift.onhost.install.engine import read_notes
from llamalift.onhost.runtime.calls import call
from llamalift.onhost.runtime.wire import HostError
from llamalift.onhost.system.operations import Operation, operation
from llamalift.onhost.system.paths import Paths
from llamalift.onhost.system.shared_files import find_volume
from llamalift.onhost.system.shell import require_success
from llamalift.onhost.volume.reading import hash_on_volume

_FORMAT = 1
_KEPT = ".on-volume"
"""In an engine's folder: the SHA-256 of the archive that holds this very install."""
_FILE_CHANGED = 1


@call(counts_as_use=True)
def unpack_engine(root: Path, folder: str, wanted: Mapping[str, str]) -> bool:
    """Unpack the volume's copy of an engine that the host lacks, and return whether it did.

    The folder's name stands for the build, and so for the GPU and the CPU that it was made for.
    `wanted` is what the lock file says that it consists of, if that knows it.
    """
    engine = root / folder
    archive, manifest = _locate(root, folder)
    # Steps that run side by side ask for the same engine.
    with locked(Paths(root).volume_checks / "lock"):
        kept = read_json(manifest)
        suits = kept.get("format") == _FORMAT and kept.get("host") == _describe_host(root)
        if engine.exists() or not suits or (wanted and kept.get("notes") != wanted):
            return False
        partial = engine.with_name(f"{engine.name}.part")
        shutil.rmtree(partial, ignore_errors=True)
        try:
            partial.mkdir(parents=True)
            _unpack_checked(archive, kept.get("sha256"), partial)
        except (OSError, HostError) as error:
            log_swallowed(error)  # the route installs it anew
            shutil.rmtree(partial, ignore_errors=True)
            return False
        write_whole(partial / _KEPT, kept["sha256"])
        # If it does not run here, it is compiled again.
        (partial / RESTORED).touch()
        os.replace(partial, engine)
    return True


@operation
def pack_engine(operation: Operation, folder: str) -> int:
    """Put an installed engine on the volume, and return its bytes, or 0 if it was there."""
    root = operation.root
    engine = root / folder
    archive, manifest = _locate(root, folder)
    mark = engine / _KEPT
    if mark.exists() and mark.read_text() == read_json(manifest).get("sha256"):
        return 0
    for path in (manifest, archive):
        path.unlink(missing_ok=True)
    operation.say("packing the engine")
    # The engine is in use meanwhile, and Python may add a compiled module.
    code, said = operation.attempt(["tar", "-cf", str(archive), "-C", str(engine), "."])
    if code not in (0, _FILE_CHANGED):
        archive.unlink(missing_ok=True)
        raise HostError(said.strip().partition("\n")[0] or f"tar failed with exit code {code}.")
    with archive.open("rb") as file:
        os.fsync(file.fileno())
    sha256 = hash_on_volume(archive)
    notes = read_notes(root, f"{folder}/venv") or read_notes(root, folder)
    kept = {"format": _FORMAT, "sha256": sha256, "host": _describe_host(root), "notes": notes}
    write_whole(manifest, json.dumps(kept))
    write_whole(mark, sha256)
    return archive.stat().st_size


def delete_other_engines(root: Path) -> None:
    """Delete the volume's engines that the host does not have, if there is a volume."""
    if not (volume := find_volume(root)):
        return
    for path in volume.glob("engines/*"):
        if path.suffix in (".tar", ".json") and not (Paths(root).engines / path.stem).exists():
            path.unlink(missing_ok=True)


def _unpack_checked(archive: Path, sha256: str | None, folder: Path) -> None:
    """Unpack the archive while it is hashed. If this raises, the folder must not be used."""
    with ThreadPoolExecutor(1) as pool:
        hashing = pool.submit(hash_on_volume, archive)
        require_success(["tar", "-xf", str(archive), "--no-same-owner", "-C", str(folder)])
    if hashing.result() != sha256:
        raise HostError(f"{archive} is damaged.")


def _locate(root: Path, folder: str) -> tuple[Path, Path]:
    """Return the paths of an engine's archive and of its manifest."""
    volume = find_volume(root)
    assert volume, "the set-up links the volume before any step"
    return volume / f"{folder}.tar", volume / f"{folder}.json"


def _describe_host(root: Path) -> list[str]:
    """Return what an engine depends on beyond its name. conda and venv write their path in it."""
    return [str(root), platform.machine(), *platform.libc_ver()]
