"""What the clouds with a JSON API share: the key, time-outs, and when a call is sent again."""

import os
import time
from collections.abc import Callable
from functools import cache
from importlib.metadata import version
from typing import TYPE_CHECKING, Any, TypeVar

from llamalift.clouds.protocol import CloudRefusal, NoCloudAnswer
from llamalift.errors import BadInput
from llamalift.spec.source import split_url

if TYPE_CHECKING:
    import httpx

T = TypeVar("T")

TIMEOUT = 30
_TRIES = 4
_LONGEST_WAIT = 60


class ApiError(CloudRefusal):
    def __init__(self, cloud: str, code: str | None, fields: dict[str, Any]) -> None:
        said = str(fields.get("message") or code).rstrip(".")
        super().__init__(f"{cloud} refused the request: {said}.")
        self.code, self.fields = code, fields


class Throttled(CloudRefusal):
    """It was not carried out, so even a launch may be sent again."""

    def __init__(self, cloud: str, wait: str | None = None) -> None:
        super().__init__(f"{cloud} refuses for too many requests. Try again in a few minutes.")
        self.wait = min(int(wait), _LONGEST_WAIT) if wait and wait.isdecimal() else 0


def persist(send: Callable[[], T], repeatable: bool) -> T:
    for attempt in range(1, _TRIES):
        wait = 0.25 * 2**attempt
        try:
            return send()
        except Throttled as error:
            wait = max(wait, error.wait)
        except NoCloudAnswer:
            if not repeatable:
                raise
        time.sleep(wait)
    return send()


def exchange(
    cloud: str, method: str, url: str, body: Any, headers: dict[str, str]
) -> tuple[int, Any]:
    """The HTTP status, and the JSON answer or else None."""
    # httpx is slow to import, and Pulumi's plugin opens a cloud without calling it.
    from llamalift.http_client import FAILURES

    try:
        split_url(url)
    except ValueError as error:
        raise BadInput(f"The variable that names {cloud}'s API cannot be used: {error}") from None
    try:
        response = _client().request(method, url, json=body, headers=headers)
    except FAILURES as error:
        raise NoCloudAnswer(f"{cloud} does not answer ({error}). Check the network.") from None
    if response.status_code == 429:
        raise Throttled(cloud, response.headers.get("Retry-After"))
    try:
        return response.status_code, response.json()
    except (ValueError, RecursionError):
        return response.status_code, None


def unusable(cloud: str, status: int) -> NoCloudAnswer:
    """A proxy's page, or a server's own failure, says nothing of what was done."""
    return NoCloudAnswer(f"{cloud} gave no usable answer (HTTP {status}).")


def has_key(variable: str) -> bool:
    return bool(os.environ.get(variable, "").strip())


def api_key(variable: str, where: str) -> str:
    key = os.environ.get(variable, "").strip()
    if not key:
        raise BadInput(f"{variable} is not set. Make a key {where}, and export it.")
    # An HTTP library would quote such a key in its error.
    if not (key.isascii() and key.isprintable()):
        raise BadInput(
            f"{variable} holds characters that no key has, such as curly quotes. Copy it again."
        )
    return key


@cache
def user_agent() -> str:
    """Lambda's CDN refuses Python's own."""
    return f"llamalift/{version('llamalift')}"


@cache
def _client() -> "httpx.Client":
    """Shared, so that polling reads no certificates and opens no connection again."""
    from llamalift.http_client import open_client

    return open_client(timeout=TIMEOUT, headers={"User-Agent": user_agent()})
