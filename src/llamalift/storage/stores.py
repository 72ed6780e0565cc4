"""Places that hold small files: a folder, or part of a team's bucket."""

import re
import time
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache, cached_property
from pathlib import Path
from typing import Any, Protocol
from urllib.parse import parse_qsl, quote, unquote, urlsplit

from llamalift.debug import suppress
from llamalift.errors import LlamaliftError
from llamalift.files import write_whole
from llamalift.storage.aws_session import (
    connection_advice,
    open_client,
    open_session,
    require_credentials,
)

# A tunnel looks at its machine's record several times a second.
_STALE_SECONDS = 5


class Store(Protocol):
    def read(self, folder: str, fresh: bool = False) -> dict[str, bytes]:
        """Every JSON file in the folder and below, by its path there."""

    def write(self, path: str, content: str) -> None: ...

    def delete(self, path: str) -> None: ...


@cache
def store_at(url: str) -> Store | None:
    """None for a backend that is neither a folder nor S3."""
    if folder := folder_of(url):
        return Folder(folder, shared=True)
    return _Bucket(url) if url.startswith("s3://") else None


def url_of(folder: Path) -> str:
    """Return a folder's address as a backend. Only what an address would misread is escaped."""
    return "file://" + re.sub(r"[%#?\x00-\x1f]", lambda match: quote(match[0]), str(folder))


def folder_of(url: str) -> Path | None:
    """Return the folder that a file:// address names, or None for any other address."""
    return Path(unquote(urlsplit(url).path)) if url.startswith("file://") else None


class Folder:
    def __init__(self, root: Path, shared: bool = False) -> None:
        self.root, self.shared = root, shared

    def read(self, folder: str, fresh: bool = False) -> dict[str, bytes]:
        self._require_mounted()
        found = {}
        for path in sorted((self.root / folder).rglob("*.json")):
            with suppress(FileNotFoundError):
                found[str(path.relative_to(self.root / folder))] = path.read_bytes()
        return found

    def write(self, path: str, content: str) -> None:
        self._require_mounted()
        write_whole(self.root / path, content)

    def delete(self, path: str) -> None:
        (self.root / path).unlink(missing_ok=True)

    def _require_mounted(self) -> None:
        if self.shared and not self.root.is_dir():
            raise LlamaliftError(f"The backend's folder {self.root} is missing. Mount it.")


class _Bucket:
    def __init__(self, url: str) -> None:
        parts = urlsplit(url)
        self._url, self._bucket = url.partition("?")[0], parts.netloc
        self._prefix = f"{parts.path.strip('/')}/".lstrip("/")
        self._options = dict(parse_qsl(parts.query))
        self._read: dict[str, tuple[float, dict[str, bytes]]] = {}

    def read(self, folder: str, fresh: bool = False) -> dict[str, bytes]:
        when, found = self._read.get(folder, (None, {}))
        if when is not None and not fresh and time.monotonic() - when < _STALE_SECONDS:
            return found
        found, prefix = {}, f"{self._prefix}{folder}/"
        with self._calling() as s3:
            pages = s3.get_paginator("list_objects_v2").paginate(Bucket=self._bucket, Prefix=prefix)
            for key in (each["Key"] for page in pages for each in self._objects(page)):
                with suppress(s3.exceptions.NoSuchKey):
                    body = s3.get_object(Bucket=self._bucket, Key=key)["Body"]
                    found[key.removeprefix(prefix)] = body.read()
        self._read[folder] = (time.monotonic(), found)
        return found

    def write(self, path: str, content: str) -> None:
        with self._calling() as s3:
            s3.put_object(Bucket=self._bucket, Key=self._prefix + path, Body=content.encode())
        self._read.clear()

    def delete(self, path: str) -> None:
        with self._calling() as s3:
            s3.delete_object(Bucket=self._bucket, Key=self._prefix + path)
        self._read.clear()

    def _objects(self, page: dict[str, Any]) -> list[dict[str, Any]]:
        """Return a listing's objects. botocore reads a proxy's page as a listing with none."""
        if "Contents" not in page and "IsTruncated" not in page and "KeyCount" not in page:
            raise LlamaliftError(
                f"The backend {self._url} answers with something that is no list of objects. "
                "Check its endpoint, and any proxy on the way."
            )
        return list(page.get("Contents", ()))

    @cached_property
    def _client(self) -> Any:
        """It takes the options that Pulumi reads from the address."""
        from botocore.config import Config

        options, endpoint = self._options, self._options.get("endpoint")
        if endpoint and "://" not in endpoint:
            endpoint = f"{'http' if options.get('disableSSL') == 'true' else 'https'}://{endpoint}"
        config = Config(
            connect_timeout=10,
            read_timeout=30,
            retries={"mode": "standard", "max_attempts": 2},
            s3={"addressing_style": "path" if endpoint else "auto"},
        )
        region = options.get("region")
        return open_client(self._session, "s3", config, region_name=region, endpoint_url=endpoint)

    @cached_property
    def _session(self) -> Any:
        return open_session(self._options.get("profile"))

    @contextmanager
    def _calling(self) -> Iterator[Any]:
        from botocore.exceptions import BotoCoreError, ClientError

        try:
            require_credentials(self._session)
            yield self._client
        except (BotoCoreError, ClientError) as error:
            raise LlamaliftError(
                f"Cannot use the backend {self._url} ({error}). Check the bucket's name and your "
                f"AWS credentials. {connection_advice(error)}"
            ) from None
