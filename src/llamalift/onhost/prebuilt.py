"""Fetching llama.cpp's prebuilt program."""

from llamalift.files import read_json
from llamalift.onhost import web, zstd
from llamalift.onhost.download import download_all
from llamalift.onhost.engine import complete, notes
from llamalift.onhost.jobs import Job
from llamalift.onhost.pages import file_size
from llamalift.onhost.sharing import turn
from llamalift.onhost.store import Corrupt
from llamalift.onhost.wire import HostError


def install(
    job: Job, folder: str, bucket: str, path: str, sha256: str | None, stall: float
) -> None:
    """Download the bucket's `path`, unpack it as `llama`, and note its SHA-256."""
    with turn(job.root, job.root / folder, job.say):
        if notes(job.root, folder) is not None:
            return
        archive, program = job.root / folder / "llama-app.zst", job.root / folder / "llama"
        url = f"{bucket}/{path}"
        try:
            size = file_size(url, path, stall)
            file = {"path": str(archive), "url": url, "size": size, "sha256": sha256}
            download_all(job, [file], stall)
        except web.Refused as refusal:
            raise HostError(f"{path} is not published ({refusal.status}).") from None
        except Corrupt as error:
            if sha256 is None:
                raise
            raise HostError(
                f"{path} has changed since it was locked, and was not run. {error} If you trust "
                "the new file, run `llamalift lock`."
            ) from None
        fetched = read_json(archive.with_name(f"{archive.name}.verified"))["sha256"]
        job.say("unpacking")
        try:
            zstd.unpack(archive, program)
        finally:
            archive.unlink()
        program.chmod(0o755)
        complete(job.root / folder, {path: fetched})
