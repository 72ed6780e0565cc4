"""Fetching llama.cpp's prebuilt program."""

from llamalift.files import read_json
from llamalift.onhost.download import http
from llamalift.onhost.download.checked_file import Corrupt
from llamalift.onhost.download.downloader import download_all
from llamalift.onhost.download.pages import file_size
from llamalift.onhost.install import zstd
from llamalift.onhost.install.engine import complete, notes
from llamalift.onhost.runtime.operations import Job
from llamalift.onhost.runtime.wire import HostError
from llamalift.onhost.system.shared_files import turn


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
        except http.Refused as refusal:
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
