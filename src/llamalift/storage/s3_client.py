"""The S3 client, for models, builds and kept folders, and for a team's backend."""

import logging
from dataclasses import dataclass
from typing import Any, Literal

from llamalift.storage.aws_session import open_client

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class S3Settings:
    """Where a client sends its calls, and how long it waits for them."""

    read_timeout: int
    attempts: int
    region: str | None = None
    endpoint: str | None = None
    addressing_style: Literal["auto", "path", "virtual"] | None = None
    """Unset, it is left to the user's AWS settings."""
    for_hosts: bool = False
    """It signs addresses that a host will use."""


def open_s3(session: Any, settings: S3Settings) -> Any:
    """Return a boto3 client for S3, which logs each call by its name."""
    from botocore.config import Config

    config = Config(
        connect_timeout=10,
        read_timeout=settings.read_timeout,
        retries={"mode": "standard", "max_attempts": settings.attempts},
    )
    if settings.addressing_style:
        config = config.merge(Config(s3={"addressing_style": settings.addressing_style}))
    if settings.for_hosts:
        signing = Config(
            signature_version="s3v4",
            # llamalift checks SHA-256 itself, and a host could not send a signed part's checksums.
            request_checksum_calculation="when_required",
            response_checksum_validation="when_required",
        )
        config = config.merge(signing)
    client = open_client(
        session, "s3", config, region_name=settings.region, endpoint_url=settings.endpoint
    )
    client.meta.events.register("before-call.s3", _log_call)
    return client


def _log_call(model: Any, **_: object) -> None:
    _log.debug("S3 %s", model.name)
