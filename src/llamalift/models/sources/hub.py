"""The Hugging Face Hub, or the mirror that HF_ENDPOINT names."""

from __future__ import annotations

import hashlib
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar
from urllib.parse import quote

from pydantic import BaseModel, Field, RootModel, ValidationError

from llamalift.debug import hide
from llamalift.errors import BadInput, LlamaliftError
from llamalift.models.sources import web
from llamalift.onhost.download.http import same_origin
from llamalift.plan.part import Part, Role
from llamalift.spec.source import split_url, without_secrets
from llamalift.values.lock import LockedModel, ModelFile, stays_in_folder

if TYPE_CHECKING:
    import httpx

MAX_FILES = 100_000
_MAX_UNHASHED_BYTES = 128 << 20
T = TypeVar("T", bound=BaseModel)


class _Revision(BaseModel, defer_build=True):
    sha: str = Field(pattern=r"^[\w.-]+$")
    gated: bool | str | None = None


class _LargeFile(BaseModel, defer_build=True):
    oid: str | None = None


class _Entry(BaseModel, defer_build=True):
    type: str
    path: str
    size: int = Field(default=0, ge=0, lt=1 << 63)
    lfs: _LargeFile | None = None


class _Listing(RootModel[list[_Entry]], defer_build=True):
    pass


@dataclass(frozen=True)
class HubFile:
    """A file in a repository's listing."""

    size: int
    sha256: str | None
    """Unknown for small files, which git holds itself."""


def endpoint() -> str:
    """Return the address of the Hub, or of its mirror."""
    url = (os.environ.get("HF_ENDPOINT", "").strip() or "https://huggingface.co").rstrip("/")
    try:
        if split_url(url).scheme not in ("http", "https"):
            raise ValueError(
                "it must start with https:// or http://, and stand in no curly quotes."
            )
    except ValueError as error:
        raise BadInput(f"HF_ENDPOINT cannot be used: {error}") from None
    return url


def token() -> str | None:
    """Return the user's token, from HF_TOKEN or from `hf auth login`."""
    from huggingface_hub import get_token

    secret = get_token()
    # An HTTP library would fail on such a token, and quote it.
    if secret and not (secret.isascii() and secret.isprintable()):
        variables = [name for name in ("HF_TOKEN", "HUGGING_FACE_HUB_TOKEN") if os.getenv(name)]
        where = variables[0] if variables else "The token that `hf auth login` saved"
        raise BadInput(
            f"{where} holds characters that no token has, such as curly quotes. Copy it again."
        )
    return hide(secret) if secret else secret


def file_url(repo: str, commit: str, path: str) -> str:
    """Return the address of a repository's file at one commit."""
    return f"{endpoint()}/{repo}/resolve/{commit}/{quote(path)}"


def sign_or_fetch(url: str, secret: str, path: Path) -> str | None:
    """Return the signed address to which the Hub sends a reader of this file, who has the token.

    A file that it serves itself, as it does small ones, has none, and is saved at `path` instead.
    """
    with web.get(url, {"Authorization": f"Bearer {secret}"}) as response:
        if not response.is_success:
            raise BadInput(
                f"The Hub answers HTTP {response.status_code} for {path.name}.",
                remedy="Check HF_TOKEN, and that its account still has access.",
            )
        if not same_origin(str(response.url), url):
            return hide(str(response.url))
        with path.open("wb") as file:
            file.writelines(response.iter_bytes())
    return None


class Repository:
    """A repository at one commit."""

    def __init__(self, name: str, commit: str, *, needs_token: bool) -> None:
        self.name = name
        self.commit = commit
        self.needs_token = needs_token

    @classmethod
    def find(cls, name: str, revision: str) -> Repository:
        """Ask the Hub which commit a revision is, and whether reading it takes the token."""
        url = f"{endpoint()}/api/models/{name}/revision/{quote(revision, safe='')}"
        # The token stays home unless it is needed, so that a stale one does not spoil public files.
        for needs_token in (False, True):
            repository = cls(name, revision, needs_token=needs_token)
            with web.get(url, repository._headers()) as response:
                if response.status_code == 401 and not needs_token and token():
                    continue
                info = repository._parsed(response, _Revision)
            break
        return cls(name, info.sha, needs_token=needs_token or bool(info.gated))

    def files(self) -> dict[str, HubFile]:
        """Return all of its files, by path."""
        found = {}
        pages = web.Pages(self.name, MAX_FILES, "Check the source, and HF_ENDPOINT.")
        url: str | None = f"{endpoint()}/api/models/{self.name}/tree/{self.commit}?recursive=true"
        while url and url.startswith(f"{endpoint()}/"):
            with web.get(url, self._headers()) as response:
                rows = self._parsed(response, _Listing).root
            for row in rows:
                if row.type == "file" and stays_in_folder(row.path):
                    found[row.path] = HubFile(row.size, row.lfs.oid if row.lfs else None)
            # A mirror may pass on the Hub's own link. The token must not follow it there.
            if following := response.links.get("next", {}).get("url"):
                url = f"{url.partition('?')[0]}?{following.partition('?')[2]}"
            else:
                url = None
            pages.note([row.path for row in rows], url)
        return found

    def lock_files(
        self, files: Mapping[str, HubFile], paths: Sequence[str]
    ) -> tuple[ModelFile, ...]:
        """Return these files of its listing, each with a checksum. Small ones are read for it."""
        return tuple(
            ModelFile(path=path, size=files[path].size, sha256=self._sha256(path, files[path]))
            for path in paths
        )

    def url(self, path: str) -> str:
        """Return the address of one of its files."""
        return file_url(self.name, self.commit, path)

    def read(self, path: str, offset: int, length: int) -> bytes:
        """Return part of a file.

        Only this proves access: a gated repository lists its files to anyone.
        """
        with web.get_range(self.url(path), offset, length, self._headers()) as response:
            if response.status_code == 416 and offset == 0:  # the file is empty
                return b""
            self._require_success(response, path)
            return web.body_range(response, offset, length)

    def token(self) -> str | None:
        """Return the user's token, if this repository needs it."""
        return token() if self.needs_token else None

    def _sha256(self, path: str, file: HubFile) -> str:
        if file.sha256:
            return file.sha256
        if file.size > _MAX_UNHASHED_BYTES:
            raise BadInput(
                f"The listing of {self.name} gives no SHA-256 for {path}, which is over "
                f"{_MAX_UNHASHED_BYTES >> 20} MiB. Check HF_ENDPOINT, or give its URL with sha256."
            )
        return hashlib.sha256(self.read(path, 0, file.size) if file.size else b"").hexdigest()

    def _headers(self) -> dict[str, str]:
        secret = self.token()
        return {"Authorization": f"Bearer {secret}"} if secret else {}

    def _parsed(self, response: httpx.Response, shape: type[T]) -> T:
        self._require_success(response)
        try:
            return shape.model_validate_json(web.read_answer(response))
        except ValidationError:
            raise LlamaliftError(
                f"{without_secrets(endpoint())} does not answer as the Hub does. Check HF_ENDPOINT "
                "and any proxy."
            ) from None

    def _require_success(self, response: httpx.Response, path: str = "") -> None:
        if response.is_success:
            return
        code = response.headers.get("X-Error-Code")
        name = self.name
        page = without_secrets(f"{endpoint()}/{name}")
        if code == "GatedRepo" and response.status_code == 403:
            raise BadInput(
                f"{name} is gated, and the account behind your token has no access. "
                f"Ask for it at {page}."
            )
        if code == "GatedRepo":
            raise BadInput(
                f"{name} is gated. Accept its terms at {page}, and set HF_TOKEN "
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
            "Check the spelling. If it is private, set HF_TOKEN. A path on this computer starts "
            "with ./."
        )


def on_hub(role: Role, repository: Repository, locked: LockedModel) -> Part:
    """Return the part whose locked files lie in a repository."""
    urls = tuple(repository.url(file.path) for file in locked.files)
    return Part(role=role, locked=locked, origin="hub", locations=urls)
