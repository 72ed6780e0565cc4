"""The Hugging Face Hub, or the mirror that HF_ENDPOINT names."""

from __future__ import annotations

import json
import os
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any
from urllib.parse import quote

from llamalift.errors import BadInput, LlamaliftError
from llamalift.models import web

if TYPE_CHECKING:
    import httpx


@dataclass(frozen=True)
class HubFile:
    size: int
    sha256: str | None
    """Unknown for small files, which git holds itself."""


def endpoint() -> str:
    return (os.environ.get("HF_ENDPOINT") or "https://huggingface.co").rstrip("/")


def token() -> str | None:
    """From HF_TOKEN, or from `hf auth login`."""
    from huggingface_hub import get_token

    return get_token()


def file_url(repo: str, commit: str, path: str) -> str:
    return f"{endpoint()}/{repo}/resolve/{commit}/{quote(path)}"


class Repository:
    """A repository at one commit."""

    def __init__(self, name: str, commit: str, needs_token: bool) -> None:
        self.name, self.commit, self.needs_token = name, commit, needs_token

    @classmethod
    def find(cls, name: str, revision: str) -> Repository:
        url = f"{endpoint()}/api/models/{name}/revision/{quote(revision, safe='')}"
        # The token stays home unless it is needed, so that a stale one does not spoil public files.
        for needs_token in (False, True):
            repository = cls(name, revision, needs_token)
            with web.get(url, repository._headers()) as response:
                if response.status_code == 401 and not needs_token and token():
                    continue
                info = repository._json(response)
            break
        return cls(name, info["sha"], needs_token or bool(info.get("gated")))

    def files(self) -> dict[str, HubFile]:
        found = {}
        url: str | None = f"{endpoint()}/api/models/{self.name}/tree/{self.commit}?recursive=true"
        while url and url.startswith(f"{endpoint()}/"):
            with web.get(url, self._headers()) as response:
                rows = self._json(response)
            for row in rows:
                if row["type"] == "file":
                    found[row["path"]] = HubFile(row["size"], (row.get("lfs") or {}).get("oid"))
            # A mirror may pass on the Hub's own link. The token must not follow it there.
            following = response.links.get("next", {}).get("url")
            url = following and f"{url.partition('?')[0]}?{following.partition('?')[2]}"
        return found

    def url(self, path: str) -> str:
        return file_url(self.name, self.commit, path)

    def read(self, path: str, offset: int, length: int) -> bytes:
        """Part of a file. Only this proves access: a gated repository lists its files to anyone."""
        with web.get_range(self.url(path), offset, length, self._headers()) as response:
            self._require_success(response, path)
            return web.body_range(response, offset, length)

    def token(self) -> str | None:
        return token() if self.needs_token else None

    def _headers(self) -> dict[str, str]:
        secret = self.token()
        return {"Authorization": f"Bearer {secret}"} if secret else {}

    def _json(self, response: httpx.Response) -> Any:
        self._require_success(response)
        try:
            return json.loads(response.read())
        except ValueError:
            raise LlamaliftError(
                f"{endpoint()} does not answer as the Hub does. Check HF_ENDPOINT and any proxy."
            ) from None

    def _require_success(self, response: httpx.Response, path: str = "") -> None:
        if response.is_success:
            return
        code, name = response.headers.get("X-Error-Code"), self.name
        if code == "GatedRepo" and response.status_code == 403:
            raise BadInput(
                f"{name} is gated, and the account behind your token has no access. "
                f"Ask for it at {endpoint()}/{name}."
            )
        if code == "GatedRepo":
            raise BadInput(
                f"{name} is gated. Accept its terms at {endpoint()}/{name}, and set HF_TOKEN "
                "to a valid token of that account."
            )
        if code == "RevisionNotFound":
            raise BadInput(
                f"{name} has no revision {self.commit}. Check the source, or run `llamalift lock` "
                "if the commit comes from the lock file."
            )
        if code == "EntryNotFound":
            raise BadInput(f"{name} has no file {path}. Check the source, or run `llamalift lock`.")
        if response.status_code == 401 and self.token():
            raise BadInput(f"The Hub rejects your token for {name}. Set HF_TOKEN to a valid one.")
        raise BadInput(
            f"The Hub has no repository {name} that you may read (HTTP {response.status_code}). "
            "Check the spelling. If it is private, set HF_TOKEN."
        )
