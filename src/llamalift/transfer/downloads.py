"""Having a host download a model's files."""

from dataclasses import dataclass

from llamalift.debug import log_swallowed
from llamalift.onhost.download.checked_file import HostFile
from llamalift.onhost.download.downloader import Download, download_all
from llamalift.onhost.download.http import HttpRefused
from llamalift.remote.agent import Agent
from llamalift.storage.bucket import Item
from llamalift.values.progress import Report

_SIGNATURES = 4


def as_download(file: HostFile, url: str) -> Download:
    """Return the order to download a file from a URL."""
    return Download(path=file["path"], size=file["size"], sha256=file["sha256"], url=url)


@dataclass(frozen=True)
class ModelDownloader:
    """Downloads with the bandwidth that the engine's files leave."""

    agent: Agent
    stall: float
    report: Report

    def download(self, files: list[Download]) -> None:
        """Download the files that are not whole, and check them."""
        start = self.agent.reach_online().start(download_all, name="models", report=self.report)
        start(files=files, stall=self.stall, last=True)

    def download_signed(self, file: HostFile, item: Item) -> None:
        """Download from a bucket, and sign again if that is refused.

        A signature ends with the credentials that made it, perhaps in the middle of the file.
        """
        for tries_left in reversed(range(_SIGNATURES)):
            try:
                self.download([as_download(file, item.sign_download())])
                return
            except HttpRefused as error:
                if not tries_left or error.status not in (400, 403):
                    raise
                log_swallowed(error)
