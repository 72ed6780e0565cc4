"""The start command of a rented container, which makes a host of any Ubuntu image."""

import json
import math
import shlex
import time
from importlib.resources import files

from llamalift.clouds.protocol import LaunchRequest
from llamalift.onhost.guard.settings import StopCall, StopRequests
from llamalift.onhost.system.paths import CONTAINER, GUARD

FINGERPRINT_PREFIX = "llamalift host key: "
"""In the container's log, the host key's SHA-256 follows these words."""


def render_start_command(request: LaunchRequest, stop: StopRequests, id_variable: str) -> str:
    """Return the script for `/bin/sh -c`. It holds no secret, since the cloud shows it to readers.

    The container's id is not known yet, so `stop`'s addresses hold `$` and `id_variable` for it.
    """
    assert "Authorization" not in stop["headers"], "a container uses its own key"
    headers = {**stop["headers"], "Content-Type": "application/json"}
    settings = {
        **_describe_deadline(request),
        "public_key": request.public_key.strip(),
        "headers": "\n".join(f"{name}: {value}" for name, value in headers.items()),
        "id_variable": id_variable,
        "fingerprint_prefix": FINGERPRINT_PREFIX,
        "home": CONTAINER.home,
        "key_file": CONTAINER.key,
        "guard_script": CONTAINER.guard_script,
        "server_script": CONTAINER.server_script,
        "guard_run": GUARD.run,
    }
    lines = [
        *(f"{name}={shlex.quote(str(value))}" for name, value in settings.items()),
        # No child inherits the key, even if the image exports a variable called `key`.
        f"unset key; key=${stop['key_variable']}; unset {stop['key_variable']}",
        f"stop() {{ {_render_call(stop['stop'], id_variable)}; }}",
        f"stop_otherwise() {{ {_render_call(stop.get('otherwise'), id_variable)}; }}",
        files(__package__).joinpath("container.sh").read_text("utf-8"),
    ]
    return "\n".join(lines)


def _describe_deadline(request: LaunchRequest) -> dict[str, object]:
    """Give it as a time, which no restart moves, and as a length, for a clock that is behind."""
    if request.deadline is None:
        return {"deadline": ""}
    longest = min(request.deadline - time.time(), request.idle_seconds or math.inf)
    # The shell's clock drops the fraction of a second.
    return {"deadline": math.ceil(request.deadline), "longest": math.ceil(longest) + 1}


def _render_call(call: StopCall | None, id_variable: str) -> str:
    """Return the shell's command that sends the request."""
    if call is None:
        return ":"
    mark = f"${id_variable}"
    url = f'"{mark}"'.join(shlex.quote(piece) for piece in call["url"].split(mark))
    body = json.dumps(call["body"]) if "body" in call else ""
    return f"send {call.get('method', 'POST')} {url} {shlex.quote(body)}"
