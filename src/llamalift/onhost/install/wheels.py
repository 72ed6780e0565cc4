"""Fetching llama-cpp-python's wheel from one of its indexes.

pip would use one connection, and could start only once apt had given Python its venv.
"""

import html
import platform
import re
import sys
from typing import TypedDict
from urllib.parse import unquote, urljoin, urlsplit

from llamalift.debug import log_swallowed
from llamalift.onhost.download.checked_file import read_verified_sha256, was_verified
from llamalift.onhost.download.downloader import Download, download_all
from llamalift.onhost.download.http import HttpRefused, WebFile
from llamalift.onhost.download.pages import ask_size, read_page
from llamalift.onhost.runtime.wire import HostError
from llamalift.onhost.system.operations import Operation, operation
from llamalift.onhost.system.shared_files import lock_path


class FetchedWheel(TypedDict):
    """A wheel that is on the host."""

    name: str
    sha256: str


class NoWheel(HostError):
    """The index lists no wheel of that version for this host."""


@operation
def fetch_wheel(
    operation: Operation, folder: str, index: str, version: str, stall: float
) -> FetchedWheel:
    """Download the wheel into `folder`, unless it is there. Never take the source package."""
    with lock_path(operation.root, (operation.root / folder).resolve(), operation.say):
        return _fetch_wheel(operation, folder, index, version, stall)


def _fetch_wheel(
    operation: Operation, folder: str, index: str, version: str, stall: float
) -> FetchedWheel:
    for wheel in (operation.root / folder).glob("*.whl"):
        if was_verified(wheel):
            return {"name": wheel.name, "sha256": read_verified_sha256(wheel)}
    links = _list_links(f"{index}/llama-cpp-python/", stall)
    link = next((link for link in links if _suits(_name(link), version)), None)
    if link is None:
        raise NoWheel(
            f"{index} has no wheel of llama-cpp-python {version} for this host.",
            remedy="Check engine.version, or use install: source.",
        )
    url, _, fragment = link.partition("#")
    name = _name(url)
    listed = re.fullmatch(r"sha256=([0-9a-f]{64})", fragment)
    file: Download = {
        "path": f"{folder}/{name}",
        "url": url,
        "size": ask_size(WebFile(url, name, stall)),
        "sha256": listed[1] if listed else None,
    }
    download_all(operation, [file], stall)
    return {"name": name, "sha256": read_verified_sha256(operation.root / file["path"])}


def _list_links(page: str, stall: float) -> list[str]:
    try:
        listing = read_page(WebFile(page, "the list of wheels", stall))
    except HttpRefused as refusal:
        if refusal.status != 404:
            raise
        log_swallowed(refusal)
        return []
    return [urljoin(page, html.unescape(link)) for link in re.findall(r'href="([^"]+)"', listing)]


def _name(url: str) -> str:
    return unquote(urlsplit(url).path).rpartition("/")[2]


def _suits(name: str, version: str) -> bool:
    match = re.fullmatch(rf"llama_cpp_python-{re.escape(version)}-(\w+)-\w+-([\w.]+)\.whl", name)
    if not match or match[1] not in ("py3", f"cp3{sys.version_info.minor}"):
        return False
    system = "macosx" if sys.platform == "darwin" else "(many)?linux"
    return any(
        re.fullmatch(rf"{system}\w*_{platform.machine()}", tag) for tag in match[2].split(".")
    )
