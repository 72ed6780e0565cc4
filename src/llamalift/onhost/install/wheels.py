"""Fetching llama-cpp-python's wheel from one of its indexes.

pip would use one connection, and could start only once apt had given Python its venv.
"""

import html
import platform
import re
import sys
from urllib.parse import unquote, urljoin, urlsplit

from llamalift.files import read_json
from llamalift.onhost.download import http
from llamalift.onhost.download.downloader import download_all
from llamalift.onhost.download.pages import file_size, read_page
from llamalift.onhost.runtime.operations import Job
from llamalift.onhost.runtime.wire import HostError


def fetch(job: Job, folder: str, index: str, version: str, stall: float) -> dict[str, str]:
    """Returns the file's name and its SHA-256. Never the source, which pip would compile."""
    for mark in (job.root / folder).glob("*.whl.verified"):
        if mark.with_suffix("").exists():
            return {"name": mark.stem, "sha256": read_json(mark)["sha256"]}
    page = f"{index}/llama-cpp-python/"
    try:
        listing = read_page(page, "the list of wheels", stall)
    except http.Refused as refusal:
        if refusal.status != 404:
            raise
        listing = ""
    links = [urljoin(page, html.unescape(link)) for link in re.findall(r'href="([^"]+)"', listing)]
    url = next((link for link in links if _suits(_name(link), version)), None)
    if url is None:
        raise HostError(
            f"{index} has no wheel of llama-cpp-python {version} for this host. Check "
            "engine.version, or use install: source."
        )
    url, _, fragment = url.partition("#")
    name, listed = _name(url), re.fullmatch(r"sha256=([0-9a-f]{64})", fragment)
    size = file_size(url, name, stall)
    file = {"path": f"{folder}/{name}", "url": url, "size": size, "sha256": listed and listed[1]}
    download_all(job, [file], stall)
    return {"name": name, "sha256": read_json(job.root / f"{file['path']}.verified")["sha256"]}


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
