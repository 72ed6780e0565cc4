"""Having a host download a model's files."""

import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from llamalift.debug import log_swallowed
from llamalift.folders import cache_folder
from llamalift.models.sources import hub
from llamalift.onhost.download.checked_file import HostFile, survey_files
from llamalift.onhost.download.downloader import Download, download_all
from llamalift.onhost.download.http import HttpRefused
from llamalift.remote.agent import Agent
from llamalift.storage.bucket import Item
from llamalift.transfer.single_file import FileCopier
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
        """Download the files that are not whole, and check them. A private host gets no token."""
        if self.agent.on_private_host:
            for file in files:
                if token := file.get("token"):
                    self._bring_gated(file, token)
            files = [file for file in files if not file.get("token")]
        if not files:
            return
        start = self.agent.reach_online().start(download_all, name="models", report=self.report)
        start(files=files, stall=self.stall, last=True)

    def download_signed(self, file: HostFile, item: Item) -> None:
        """Download from a bucket."""
        self._download_signing(file, item.sign_download)

    def _bring_gated(self, download: Download, token: str) -> None:
        """Give the host a signed address, or where the Hub has none, the file itself."""
        size, sha256 = download["size"], download["sha256"]
        assert size is not None
        assert sha256, "the lock has it for each of the Hub's files"
        file = HostFile(path=download["path"], size=size, sha256=sha256)
        if not self.agent.call(survey_files, files=[file])["missing"]:
            return
        cache_folder().mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=cache_folder()) as folder:
            copy = Path(folder, Path(file["path"]).name)
            self._download_signing(file, lambda: hub.sign_or_fetch(download["url"], token, copy))
            if copy.exists():
                FileCopier(self.agent, self.report).copy_to_host(file, copy)

    def _download_signing(self, file: HostFile, sign: Callable[[], str | None]) -> None:
        """Download from the address that `sign` gives, if any, and sign again if that is refused.

        A signature may end in the middle of the file.
        """
        for tries_left in reversed(range(_SIGNATURES)):
            try:
                if url := sign():
                    self.download([as_download(file, url)])
                return
            except HttpRefused as error:
                if not tries_left or error.status not in (400, 403):
                    raise
                log_swallowed(error)
