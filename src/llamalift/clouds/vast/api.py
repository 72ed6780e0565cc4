"""Calls to Vast's API: its key, its rate limits, and the forms that a refusal takes."""

import os
import time
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from llamalift.clouds import rest
from llamalift.clouds.answers import Row
from llamalift.clouds.pacing import keep_to_rate
from llamalift.clouds.protocol import CloudRefusal
from llamalift.debug import hide, log_swallowed, suppress
from llamalift.errors import BadInput
from llamalift.files import fingerprint
from llamalift.values.clouds import CloudInfo

NAME = "Vast"
INTERVALS = {"create": 4.6, "destroy": 3.1, "show": 2.05, "list": 1.05}
"""The least seconds between two calls of a kind, with a little room for the network."""

# A 404 is also the answer to a wrong key, so only these words in one say that a thing is gone.
_GONE = ("no_such_ask", "no_such_instance", "not_found")
_DAY = 86400


class Refused(rest.ApiError):
    """Vast's no. Of its answer, which may hold a key, only the words and an id are kept."""

    def __init__(self, answer: Row) -> None:
        code = answer.get("error")
        said = answer.get("msg") or answer.get("detail") or answer.get("message")
        super().__init__(NAME, code, {"message": said or code or "it gave no reason"})
        self.instance_id = answer.get("new_contract")
        """Of the instance that a refused launch has made all the same."""

    def mentions(self, *words: str) -> bool:
        """Return whether one of the words is in its code or its text. Vast uses either place."""
        return any(word in f"{self.code} {self.said}" for word in words)


class SearchQuotaSpent(CloudRefusal):
    """The account has been sent all the offers that it gets in a day."""

    def __init__(self, resets_at: float) -> None:
        self.resets_at = resets_at
        moment = time.strftime("%Y-%m-%d %H:%M UTC", time.gmtime(resets_at))
        super().__init__(
            f"{NAME}'s daily quota of search results is used up, and resets at {moment}.",
            remedy="Until then, rent from another cloud. Machines that run are not affected.",
        )


@dataclass(frozen=True)
class Reply:
    """A successful call's JSON object, and its headers."""

    body: Row
    headers: Mapping[str, str]


class VastApi:
    """The API at `VAST_API_URL`, with the key that Vast's own tools would use."""

    def __init__(self, info: CloudInfo) -> None:
        self._info = info
        base = (os.environ.get("VAST_API_URL") or "https://console.vast.ai").rstrip("/")
        self.base = base.removesuffix("/v0").removesuffix("/api") + "/api"

    def has_key(self) -> bool:
        """Return whether the variable or one of the key files holds anything."""
        return rest.has_key(self._info.key_name) or _find_key_file() is not None

    def caller(self) -> str:
        """Return a name for who is calling which server, for the files that keep to its limits."""
        return f"vast-{fingerprint([self.base, self._key() if self.has_key() else None])}"

    def call(self, method: str, path: str, body: Any = None, *, kind: str | None = None) -> Row:
        """Send a request with the key, and return its answer. `kind` is one of `INTERVALS`.

        End each path with a slash: without it, Vast redirects and does nothing.
        """

        def send() -> Reply:
            if kind:
                keep_to_rate(f"{self.caller()}-{kind}", INTERVALS[kind])
            return self._send(method, path, body, self._key())

        return rest.send_with_retries(send, repeatable=kind != "create").body

    def ask_market(self, method: str, path: str, body: Any = None) -> Reply:
        """Send one request of those that anyone may, with the key if there is one."""
        return self._send(method, path, body, self._key() if self.has_key() else None)

    def _key(self) -> str:
        if not (path := self._key_file()):
            return rest.read_key(self._info.key_name, self._info.key_page)
        key = _read_key_file(path)
        if not (key.isascii() and key.isprintable()):
            raise BadInput(f"{path} holds characters that no key has.", remedy="Save the key anew.")
        return hide(key)

    def _key_file(self) -> Path | None:
        return None if rest.has_key(self._info.key_name) else _find_key_file()

    def _send(self, method: str, path: str, body: Any, key: str | None) -> Reply:
        headers = {"Authorization": f"Bearer {key}"} if key else {}
        response = rest.send_raw(NAME, method, self.base + path, body, headers)
        status = response.status_code
        answer = None
        with suppress(ValueError, RecursionError):
            answer = response.json()
        if status == 429:
            if isinstance(answer, dict) and answer.get("error") == "search_quota_exceeded":
                raise SearchQuotaSpent(quota_reset(response.headers))
            raise rest.Throttled(NAME, response.headers.get("Retry-After"))
        if not isinstance(answer, dict) or not (status == 200 or 400 <= status < 500):
            raise rest.unusable_answer(NAME, status)
        hide(str(answer.pop("instance_api_key", "")))
        if status == 200 and answer.get("success", True):
            return Reply(answer, response.headers)
        refusal = Refused(answer)
        is_about_key = status in (401, 403) or (status == 404 and not refusal.mentions(*_GONE))
        if is_about_key and not refusal.instance_id:
            path_of_key = self._key_file()
            source = f"the key in {path_of_key}" if path_of_key else self._info.key_name
            raise BadInput(
                f"{NAME} rejects {source} ({refusal.said}).",
                remedy=f"Make a key {self._info.key_page}. It needs the permissions misc, "
                "user_read, instance_read and instance_write.",
            )
        raise refusal


def quota_reset(headers: Mapping[str, str]) -> float:
    """Return when the quota of search results resets: as an answer says, or at midnight UTC."""
    now = time.time()
    with suppress(ValueError):
        if now < (said := float(headers.get("X-RateLimit-Reset", 0))) <= now + _DAY:
            return said
    return (now // _DAY + 1) * _DAY


def _find_key_file() -> Path | None:
    """Return the file in which `vastai set api-key` has left a key."""
    config = Path(os.environ.get("XDG_CONFIG_HOME") or Path.home() / ".config")
    paths = (config / "vastai/vast_api_key", Path.home() / ".vast_api_key")
    return next(filter(_read_key_file, paths), None)


def _read_key_file(path: Path) -> str:
    try:
        return path.read_text(encoding="utf-8-sig", errors="replace").strip()
    except FileNotFoundError:
        return ""
    except OSError as error:
        log_swallowed(error)
        return ""
