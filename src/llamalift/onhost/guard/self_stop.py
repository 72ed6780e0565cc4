"""How a host ends itself: by the cloud's API, or where that ends the bill, by powering off."""

import json
import random
import time
import urllib.error
import urllib.request
from http.client import HTTPException
from typing import Any

from llamalift.onhost.system.shell import capture


class _NoRedirect(urllib.request.HTTPRedirectHandler):
    """urllib would take the key along."""

    def redirect_request(self, *arguments: Any, **options: Any) -> None:
        return None


def key_problem(requests: dict[str, Any], tries: int) -> str | None:
    """Why this host could not stop itself, if it could not."""
    status = 0
    for attempt in range(tries):
        time.sleep(min(2**attempt - 1, 10))
        status = _send(requests, requests["check"], "GET")
        if status == 200:
            return None
        if status in (401, 403):
            break
    said = f"answers HTTP {status}" if status else "does not answer"
    return f"The host could not stop itself: the cloud's API {said} when it asks with its key."


def ask_to_stop(requests: dict[str, Any] | None, why: str, attempt: int) -> str:
    """Returns what came of it. Only the machine's end confirms it, so the caller asks again."""
    if requests is None:
        # Never `halt`, which leaves the instance running. A shutdown may hang on a unit.
        return capture(["systemctl", "poweroff", *["--force"] * (attempt > 5)])[1]
    if (tell := requests.get("tell")) and attempt < 3:
        _send(
            requests, tell["url"], "POST", {tell["field"]: (tell["prefix"] + why)[: tell["limit"]]}
        )
        time.sleep(1.1)  # the API takes one request a second
    stop = requests["stop"]
    # Whoever else uses the key shares its rate limit, so a turn may take some tries.
    for _ in range(5):
        if (status := _send(requests, stop["url"], "POST", stop.get("body"))) != 429:
            break
        time.sleep(1 + random.random())
    return f"the cloud's API gave HTTP {status}"


def _send(requests: dict[str, Any], url: str, method: str, body: Any = None) -> int:
    """The HTTP status, or 0 when nothing answers."""
    headers = {**requests["headers"], **({"Content-Type": "application/json"} if body else {})}
    content = json.dumps(body).encode() if body else None
    request = urllib.request.Request(url, content, headers, method=method)
    try:
        with urllib.request.build_opener(_NoRedirect).open(request, timeout=20) as response:
            return int(response.status)
    except urllib.error.HTTPError as error:
        return error.code
    except (OSError, HTTPException):
        return 0
