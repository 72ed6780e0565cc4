"""Conda packages, installed with no conda on the host."""

import shutil
import tarfile
from collections.abc import Mapping, Sequence
from pathlib import Path

from llamalift.files import locked, write_whole
from llamalift.onhost.download.downloader import Download, download_all
from llamalift.onhost.install.cache import WAS_DAMAGED
from llamalift.onhost.install.engine import is_complete, mark_complete
from llamalift.onhost.system import limits
from llamalift.onhost.system.operations import Operation, operation
from llamalift.onhost.system.shared_files import lock_path


@operation
def install(
    operation: Operation,
    folder: str,
    cache: str,
    installer: Download,
    packages: Sequence[Download],
    builds: Mapping[str, str],
    stall: float,
) -> None:
    """Install packages that are already solved, with no look at any channel.

    `installer` is micromamba's package. The files' paths start from `cache`, and `builds` become
    the notes of the install.
    """
    # micromamba loses its packages in a cache whose path holds "..", and writes the engine's
    # path into its files.
    shared = (operation.root / cache).resolve()
    engine = (operation.root / folder).resolve()
    files: list[Download] = [
        {**file, "path": str(shared / file["path"])} for file in [installer, *packages]
    ]
    with lock_path(operation.root, shared, operation.say), locked(shared / "lock"):
        if is_complete(engine):
            return
        download_all(operation, files, stall)
        micromamba = shared / "micromamba"
        with tarfile.open(files[0]["path"]) as archive:
            program = archive.extractfile("bin/micromamba")
            write_whole(micromamba, program.read() if program else b"", 0o755)
        listing = shared / "explicit.txt"
        addresses = [Path(file["path"]).as_uri() for file in files[1:]]
        write_whole(listing, "\n".join(["@EXPLICIT", *addresses, ""]))
        # An engine's files are hard links to the unpacked packages, which so share any damage.
        if (engine / WAS_DAMAGED).exists():
            shutil.rmtree(shared / "mamba", ignore_errors=True)
        shutil.rmtree(engine, ignore_errors=True)
        operation.say("unpacking")
        create = ["create", "--yes", "--offline", "--no-rc", "--no-env", "--file", str(listing)]
        # Python compiles the few modules that it imports sooner than micromamba does all of them.
        create.append("--no-pyc")
        places = ["--root-prefix", str(shared / "mamba"), "--prefix", str(engine)]
        # It registers each environment under HOME, which is not llamalift's to write in.
        home = {"HOME": str(shared), "XDG_CACHE_HOME": str(shared)}
        operation.run([str(micromamba), *create, *places], home | limits.pool_variables())
        mark_complete(engine, builds)
