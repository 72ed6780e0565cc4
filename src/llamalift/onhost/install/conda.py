"""Conda packages, installed with no conda on the host."""

import shutil
import tarfile
from pathlib import Path
from typing import Any

from llamalift.files import locked, write_whole
from llamalift.onhost.download.downloader import download_all
from llamalift.onhost.install.engine import complete, notes
from llamalift.onhost.runtime.operations import Job
from llamalift.onhost.system.shared_files import turn


def install(
    job: Job,
    folder: str,
    cache: str,
    installer: dict[str, Any],
    packages: list[Any],
    builds: dict[str, str],
    stall: float,
) -> None:
    """Install packages that are already solved, with no look at any channel."""
    # micromamba loses its packages in a cache whose path holds "..", and writes the engine's
    # path into its files.
    shared, engine = (job.root / cache).resolve(), (job.root / folder).resolve()
    entries = [{**entry, "path": str(shared / entry["path"])} for entry in [installer, *packages]]
    with turn(job.root, shared, job.say), locked(shared / "lock"):
        if notes(job.root, folder) is not None:
            return
        download_all(job, entries, stall)
        micromamba = shared / "micromamba"
        with tarfile.open(entries[0]["path"]) as archive:
            program = archive.extractfile("bin/micromamba")
            write_whole(micromamba, program.read() if program else b"", 0o755)
        listing = shared / "explicit.txt"
        addresses = [Path(entry["path"]).as_uri() for entry in entries[1:]]
        write_whole(listing, "\n".join(["@EXPLICIT", *addresses, ""]))
        shutil.rmtree(engine, ignore_errors=True)
        job.say("unpacking")
        create = ["create", "--yes", "--offline", "--no-rc", "--no-env", "--file", str(listing)]
        places = ["--root-prefix", str(shared / "mamba"), "--prefix", str(engine)]
        # It registers each environment under HOME, which is not ours to write in.
        home = {"HOME": str(shared), "XDG_CACHE_HOME": str(shared)}
        job.run([str(micromamba), *create, *places], home)
        complete(engine, builds)
