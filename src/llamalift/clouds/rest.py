"""What the clouds with a JSON API share: the key, time-outs, and when a call is sent again."""

import logging
import os
import time
from collections.abc import Callable
from functools import cache
from importlib.metadata import version
from typing import TYPE_CHECKING, Any, TypeVar

from llamalift.clouds.protocol import CloudRefusal, NoCloudAnswer
from llamalift.debug import hide, log_swallowed
from llamalift.errors import BadInput
from llamalift.spec.source import split_url

if TYPE_CHECKING:
    import httpx

T = TypeVar("T")

TIMEOUT = 30
_TRIES = 4
_LONGEST_WAIT = 60


_log = logging.getLogger(__name__)


class ApiError(CloudRefusal):
    """A refusal in the cloud's own terms. Its client tells the kinds apart by `code`."""

    def __init__(self, cloud: str, code: str | None, fields: dict[str, Any]) -> None:
        self.code = code
        self.fields = fields
        self.said = str(fields.get("message") or code).rstrip(".")
        super().__init__(f"{cloud} refused the request: {self.said}.")


class Throttled(CloudRefusal):
    """The rate limit was hit. Nothing was carried out, so even a launch may be sent again."""

    def __init__(self, cloud: str, wait: str | None = None) -> None:
        super().__init__(
            f"{cloud} refuses for too many requests.", remedy="Try again in a few minutes."
        )
        self.wait = min(int(wait), _LONGEST_WAIT) if wait and wait.isdecimal() else 0


def send_with_retries(send: Callable[[], T], *, repeatable: bool) -> T:
    """Call `send` until it gets an answer, a few times at most.

    A throttled call is always sent again. One that got no answer may have taken effect, so it is
    sent again only if it is `repeatable`.
    """
    for attempt in range(1, _TRIES):
        wait = 0.25 * 2**attempt
        try:
            return send()
        except Throttled as error:
            log_swallowed(error)
            wait = max(wait, error.wait)
        except NoCloudAnswer as error:
            if not repeatable:
                raise
            log_swallowed(error)
        time.sleep(wait)
    return send()


def send_raw(
    cloud: str, method: str, url: str, body: Any, headers: dict[str, str]
) -> "httpx.Response":
    """Send one request, and return whatever answers it."""
    # httpx is slow to import, and Pulumi's plugin opens a cloud without calling it.
    from llamalift.http_client import FAILURES

    try:
        path = split_url(url).path
    except ValueError as error:
        raise BadInput(f"The variable that names {cloud}'s API cannot be used: {error}") from None
    _log.debug("%s: %s %s", cloud, method, path)
    try:
        return shared_client().request(method, url, json=body, headers=headers)
    except FAILURES as error:
        raise NoCloudAnswer(f"{cloud} does not answer ({error}). Check the network.") from None


def send_request(
    cloud: str, method: str, url: str, body: Any, headers: dict[str, str]
) -> tuple[int, Any]:
    """Send one request, and return the HTTP status with the JSON answer, or else with None."""
    response = send_raw(cloud, method, url, body, headers)
    if response.status_code == 429:
        raise Throttled(cloud, response.headers.get("Retry-After"))
    try:
        return response.status_code, response.json()
    except (ValueError, RecursionError) as error:
        log_swallowed(error)
        return response.status_code, None


def unusable_answer(cloud: str, status: int) -> NoCloudAnswer:
    """Return the error for a proxy's page or a server's failure, which say nothing definite."""
    return NoCloudAnswer(f"{cloud} gave no usable answer (HTTP {status}).")


def has_key(variable: str) -> bool:
    """Return whether a key's variable holds anything."""
    return bool(os.environ.get(variable, "").strip())


def read_key(variable: str, where: str) -> str:
    """Return the key in a variable, and keep it out of the log. `where` says how to get one."""
    key = os.environ.get(variable, "").strip()
    if not key:
        raise BadInput(f"{variable} is not set. Make a key {where}, and export it.")
    # An HTTP library would quote such a key in its error.
    if not (key.isascii() and key.isprintable()):
        raise BadInput(
            f"{variable} holds characters that no key has, such as curly quotes. Copy it again."
        )
    return hide(key)


@cache
def user_agent() -> str:
    """Return the User-Agent to send, since Lambda's CDN refuses Python's own."""
    return f"llamalift/{version('llamalift')}"


@cache
def shared_client() -> "httpx.Client":
    """Return the one client, so that polling reuses its certificates and connections."""
    from llamalift.http_client import open_client

    return open_client(timeout=TIMEOUT, headers={"User-Agent": user_agent()})
