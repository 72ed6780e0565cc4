"""How a host ends itself: by the cloud's API, or where that ends the bill, by powering off."""

import json
import random
import time
import urllib.error
import urllib.request
from http.client import HTTPException

from llamalift.debug import log_swallowed
from llamalift.onhost.guard.settings import StopCall, StopRequests
from llamalift.onhost.system.paths import CONTAINER
from llamalift.onhost.system.shell import capture, read_text


class _NoRedirect(urllib.request.HTTPRedirectHandler):
    """Follows no redirect, since urllib would take the key along."""

    def redirect_request(self, *arguments: object, **options: object) -> None:
        return None


def find_key_problem(requests: StopRequests, tries: int) -> str | None:
    """Return why this host could not stop itself, if it could not."""
    if "key_variable" in requests and not read_text(CONTAINER.key):
        return f"The container could not stop itself: it was given no {requests['key_variable']}."
    # A key that may stop its container may be refused every read.
    if "check" not in requests:
        return None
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


def ask_to_stop(requests: StopRequests | None, why: str, attempt: int) -> str:
    """Try once to end the machine, and return what came of it.

    Only the machine's end confirms it, so the caller asks again.
    """
    if requests is None:
        # Never `halt`, which leaves the instance running. A shutdown may hang on a unit.
        force = ["--force"] if attempt > 5 else []
        return capture(["systemctl", "poweroff", *force])[1]
    if (tell := requests.get("tell")) and attempt < 3:
        reason = (tell["prefix"] + why)[: tell["limit"]]
        _send(requests, tell["url"], "POST", {tell["field"]: reason})
        time.sleep(1.1)  # the API takes one request a second
    status = _send_stop(requests, requests["stop"])
    # The second way leaves something behind, so a passing failure is no reason to take it.
    if "otherwise" in requests and (status in (401, 403) or attempt > 2):
        status = _send_stop(requests, requests["otherwise"])
    return f"the cloud's API gave HTTP {status}"


def _send_stop(requests: StopRequests, stop: StopCall) -> int:
    # Whoever else uses the key shares its rate limit, so this may take some tries.
    for _ in range(5):
        status = _send(requests, stop["url"], stop.get("method", "POST"), stop.get("body"))
        if status != 429:
            break
        time.sleep(1 + random.random())
    return status


def _send(requests: StopRequests, url: str, method: str, body: object = None) -> int:
    """Return the HTTP status, or 0 when nothing answers."""
    headers = dict(requests["headers"])
    if "key_variable" in requests:
        headers["Authorization"] = f"Bearer {read_text(CONTAINER.key)}"
    content = None
    if body:
        headers["Content-Type"] = "application/json"
        content = json.dumps(body).encode()
    request = urllib.request.Request(url, content, headers, method=method)
    try:
        with urllib.request.build_opener(_NoRedirect).open(request, timeout=20) as response:
            return int(response.status)
    except urllib.error.HTTPError as error:
        return error.code
    except (OSError, HTTPException) as error:
        log_swallowed(error)
        return 0
