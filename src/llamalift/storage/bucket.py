"""An S3 bucket, with the user's own credentials. A host is only ever given signed addresses."""

import math
import threading
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from typing import Any

from llamalift.errors import BadInput, LlamaliftError
from llamalift.storage.aws_session import connection_advice, open_session, require_credentials
from llamalift.storage.s3_client import S3Settings, open_s3
from llamalift.values.progress import Progress, Report

# Temporary credentials end a signature sooner, when they end themselves.
_SIGNED_SECONDS = 12 * 3600
LONGEST_SIGNATURE = 7 * 86400
_PART_BYTES = 16 << 20
_MOST_PARTS = 10_000
_SETTINGS = S3Settings(read_timeout=120, attempts=4, for_hosts=True)
_UPLOADS = 4
_opening = threading.Lock()


@dataclass(frozen=True)
class Stored:
    """What S3 knows of an object without reading it."""

    size: int
    etag: str
    sha256: str | None
    """As the uploader noted it."""


@dataclass(frozen=True)
class Upload:
    """An upload in parts, and what it lacks: each part's `number`, `offset` and `size`."""

    id: str
    missing: list[dict[str, int]]


class Item:
    """The object at an s3:// address."""

    def __init__(self, url: str) -> None:
        self.url = url
        self.bucket, _, key = url.removeprefix("s3://").partition("/")
        self._where = {"Bucket": self.bucket, "Key": key}

    def stat(self) -> Stored | None:
        """Return the object's size and checksums, or None if there is no such object."""
        with self._calling(missing_ok=True) as s3:
            head = s3.head_object(**self._where)
            return Stored(head["ContentLength"], head["ETag"], head["Metadata"].get("sha256"))
        return None

    def read(self, offset: int, length: int) -> bytes:
        """Return a range of the object's bytes."""
        with self._calling() as s3:
            reply = s3.get_object(**self._where, Range=f"bytes={offset}-{offset + length - 1}")
            return bytes(reply["Body"].read())

    def write(self, content: bytes) -> None:
        """Create or replace the object."""
        with self._calling() as s3:
            s3.put_object(**self._where, Body=content)

    def delete(self) -> None:
        """Delete the object, if it is there."""
        with self._calling() as s3:
            s3.delete_object(**self._where)

    def sign_download(self, seconds: int = _SIGNED_SECONDS) -> str:
        """Return an address from which anyone can download the object, for so long."""
        return self._sign("get_object", seconds)

    def sign_form(self) -> dict[str, Any]:
        """Return the `url` and `fields` of a POST that may write any key under `prefix`."""
        prefix = self._where["Key"]
        with self._calling() as s3:
            form = s3.generate_presigned_post(
                self.bucket, f"{prefix}${{filename}}", ExpiresIn=LONGEST_SIGNATURE
            )
        return {**form, "prefix": prefix}

    def sign_part(self, upload: Upload, number: int) -> str:
        """Return an address to which anyone can upload one part."""
        return self._sign("upload_part", UploadId=upload.id, PartNumber=number)

    def begin_upload(self, size: int, sha256: str) -> Upload:
        """Begin an upload in parts, or go on with one that was cut.

        The key has to name the content, for that to be safe.
        """
        with self._calling() as s3:
            key = self._where["Key"]
            earlier = s3.list_multipart_uploads(Bucket=self.bucket, Prefix=key).get("Uploads", [])
            found = next((each for each in earlier if each["Key"] == key), None)
            if found is None:
                found = s3.create_multipart_upload(**self._where, Metadata={"sha256": sha256})
        have = {part["PartNumber"]: part["Size"] for part in self._parts(found["UploadId"])}
        length = max(_PART_BYTES, math.ceil(size / _MOST_PARTS))
        parts = [
            {"number": number, "offset": offset, "size": min(length, size - offset)}
            for number, offset in enumerate(range(0, size, length), 1)
        ]
        return Upload(found["UploadId"], [p for p in parts if have.get(p["number"]) != p["size"]])

    def finish_upload(self, upload: Upload) -> None:
        """Join the uploaded parts into the object."""
        parts = [{k: part[k] for k in ("PartNumber", "ETag")} for part in self._parts(upload.id)]
        with self._calling() as s3:
            s3.complete_multipart_upload(
                **self._where, UploadId=upload.id, MultipartUpload={"Parts": parts}
            )

    def upload(self, path: Path, sha256: str, report: Report) -> None:
        """Upload a file from this computer, several parts at once."""
        size = path.stat().st_size
        upload = self.begin_upload(size, sha256)
        done = size - sum(part["size"] for part in upload.missing)

        def send(part: dict[str, int]) -> int:
            with path.open("rb") as file, self._calling() as s3:
                file.seek(part["offset"])
                body = file.read(part["size"])
                s3.upload_part(
                    **self._where, UploadId=upload.id, PartNumber=part["number"], Body=body
                )
            return part["size"]

        pool = ThreadPoolExecutor(_UPLOADS)
        try:
            for sent in pool.map(send, upload.missing):
                done += sent
                report(Progress(f"{path.name} to s3://{self.bucket}", done, size))
        finally:
            pool.shutdown(cancel_futures=True)
        self.finish_upload(upload)

    def require_bucket(self) -> None:
        """Raise unless the bucket exists and the user's credentials open it."""
        with self._calling():
            pass  # opening the client asks for the bucket

    def _parts(self, upload_id: str) -> list[dict[str, Any]]:
        with self._calling() as s3:
            pages = s3.get_paginator("list_parts").paginate(**self._where, UploadId=upload_id)
            return [part for page in pages for part in page.get("Parts", [])]

    def _sign(self, action: str, seconds: int = _SIGNED_SECONDS, **more: object) -> str:
        with self._calling() as s3:
            return str(s3.generate_presigned_url(action, {**self._where, **more}, seconds))

    @contextmanager
    def _calling(self, *, missing_ok: bool = False) -> Iterator[Any]:
        """Give the block a client whose credentials are fresh, and word its errors."""
        from botocore.exceptions import BotoCoreError, ClientError, NoCredentialsError

        s3 = None
        try:
            with _opening:
                s3, session = _client(self.bucket)
                require_credentials(session)
            yield s3
        except NoCredentialsError:
            raise BadInput(
                f"{self.url} needs AWS credentials. Set AWS_PROFILE, or AWS_ACCESS_KEY_ID and "
                "AWS_SECRET_ACCESS_KEY."
            ) from None
        except ClientError as error:
            status = error.response["ResponseMetadata"]["HTTPStatusCode"]
            if status == 404 and s3 is None:
                raise BadInput(f"There is no bucket {self.bucket}. Check its name.") from None
            if status == 404 and missing_ok:
                return
            kind = BadInput if status in (400, 401, 403, 404) else LlamaliftError
            code = error.response["Error"]["Code"]
            raise kind(
                f"S3 refuses {error.operation_name} on {self.url} ({code}). "
                "Check the address, and what your AWS credentials may do there."
            ) from None
        except BotoCoreError as error:
            raise LlamaliftError(
                f"Cannot reach {self.url}: {error}. {connection_advice(error)}"
            ) from None


@cache
def _client(bucket: str) -> tuple[Any, Any]:
    """Return a client for the bucket's region, and the session that holds its credentials."""
    session = open_session()
    require_credentials(session)
    client = open_s3(session, _SETTINGS)
    # A signature is good only for the bucket's own region.
    headers = client.head_bucket(Bucket=bucket)["ResponseMetadata"]["HTTPHeaders"]
    region = headers.get("x-amz-bucket-region", client.meta.region_name)
    settings = replace(_SETTINGS, region=region)
    if client.meta.endpoint_url.endswith(".amazonaws.com"):
        # Left alone, boto3 signs for the global endpoint, which redirects or refuses.
        settings = replace(settings, addressing_style="path" if "." in bucket else "virtual")
    elif region == client.meta.region_name:
        return client, session
    return open_s3(session, settings), session
