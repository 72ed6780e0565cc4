"""RunPod's REST API v2. Its errors have no code, so the HTTP status tells them apart."""

import os
from collections.abc import Iterator
from typing import Any
from urllib.parse import urlencode

from llamalift.clouds import rest
from llamalift.clouds.answers import Row, UnreadableAnswer, as_rows
from llamalift.clouds.protocol import CannotPay
from llamalift.clouds.rest import ApiError
from llamalift.errors import BadInput
from llamalift.values.clouds import CloudInfo

NAME = "RunPod"
BAD_REQUEST, FORBIDDEN, NOT_FOUND, CONFLICT = "400", "403", "404", "409"
"""Values of `ApiError.code`."""


class RunPodApi:
    """The API as the user's key may call it."""

    def __init__(self, info: CloudInfo) -> None:
        self._info = info
        base = (os.environ.get("RUNPOD_API_URL") or "https://api.runpod.io").strip().rstrip("/")
        self.base = f"{base.removesuffix('/v2')}/v2"

    def key(self) -> str:
        """Return the account's key."""
        return rest.read_key(self._info.key_name, self._info.key_page)

    def headers(self) -> dict[str, str]:
        """Return the header that holds the key."""
        return {"Authorization": f"Bearer {self.key()}"}

    def get(self, path: str, **query: str | int) -> Row:
        """Read something, and ask again if no answer comes."""
        return self.call("GET", f"{path}?{urlencode(query)}" if query else path)

    def call(self, method: str, path: str, body: Any = None, *, repeatable: bool = True) -> Row:
        """Return the answer, which is empty for a deletion."""
        return rest.send_with_retries(lambda: self._send(method, path, body), repeatable=repeatable)

    def pods(self) -> Iterator[Row]:
        """Yield the account's pods, the newest first. Even a short page need not be the last."""
        query: dict[str, str] = {}
        seen: list[dict[str, str]] = []
        while query not in seen:
            seen.append(query)
            answer = self.get("/pods", **query)
            yield from as_rows(answer["pods"])
            paging = answer.get("pagination") or {}
            if not paging.get("hasNextPage"):
                return
            query = {"cursor": paging["nextCursor"]}
        raise UnreadableAnswer(NAME, "list of machines", "its pages do not end")

    def _send(self, method: str, path: str, body: Any) -> Row:
        status, answer = rest.send_request(NAME, method, self.base + path, body, self.headers())
        info = self._info
        if status == 401:
            raise BadInput(f"RunPod rejects {info.key_name}. Make a key {info.key_page}.")
        if status == 204:
            return {}
        if not isinstance(answer, dict):
            raise rest.unusable_answer(NAME, status)
        if status in (200, 201):
            return answer
        said = answer.get("detail") or answer.get("title")
        if not (said and 400 <= status < 500):
            raise rest.unusable_answer(NAME, status)
        if status == 402:
            raise CannotPay(
                "The RunPod balance is too low: a launch needs an hour's worth. Add credit in "
                "RunPod's console."
            )
        # At a launch, it may also mean that one kind of GPU is closed to the account.
        if status == 403 and (method, path) != ("POST", "/pods"):
            raise BadInput(
                f"{info.key_name} may not {method} {path.partition('?')[0]}. Use a key with all "
                "permissions. Inside a pod, that variable holds the pod's own key."
            )
        if isinstance(errors := answer.get("errors"), list) and errors:
            said = f"{said}: {'; '.join(map(str, errors))}"
        raise ApiError(NAME, str(status), {"message": said})
