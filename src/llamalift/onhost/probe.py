"""Asking the running server how it is. The key never leaves loopback."""

import http.client
import json
import os
import time
from pathlib import Path
from typing import Any

from llamalift.onhost import docker, gpus, server
from llamalift.onhost.shell import read_text, tail
from llamalift.onhost.wire import HostError, send

_LOAD_LOG_BYTES = 2 << 20
_LOAD_LOG_LINES = 20_000


def await_loaded(root: Path, timeout: float) -> None:
    pid, settings = server.main_pid(root), server.settings(root)
    deadline = time.monotonic() + timeout
    while True:
        if pid is None or not _is_alive(pid):
            raise HostError("The server exited while starting.", tail(server.log_path(root)))
        if _answers(settings):
            return
        if time.monotonic() > deadline:
            raise HostError(
                f"The model did not load in {timeout:g} s. Raise timeouts.load.",
                tail(server.log_path(root)),
            )
        send(progress={"text": "loading the model"})
        time.sleep(0.03)


def inspect(root: Path, key: str) -> dict[str, Any]:
    """The server's state (`down`, `loading` or `up`), and why it is not up."""
    pid, settings = server.main_pid(root), server.settings(root)
    if not settings.get("stamp") or (settings["port"] and pid is None):
        return {"state": "down", "reason": "the server is not running"}
    if gone := [path for path in settings["files"] if not Path(path).exists()]:
        return {"state": "down", "reason": f"the model file {Path(gone[0]).name} is gone"}
    if server.stamp(settings, key) != settings["stamp"]:
        return {"state": "down", "reason": "the engine, model or key changed under the server"}
    if settings["port"]:
        if not _answers(settings):
            return {"state": "loading", "reason": "the server does not answer yet"}
        guarded = "/v1/models" if settings["bindings"] else "/props"
        if (keyless := _ask(settings["port"], guarded)[0]) != 401:
            reason = f"a request with no key gets HTTP {keyless}, not 401"
            return {"state": "down", "reason": reason}
        if not server.log_path(root).exists():
            return {"state": "down", "reason": "the server's log is gone"}
    return {
        "state": "up",
        "pid": pid or 0,
        "stamp": settings["stamp"],
        "engine": settings["engine"],
    }


def load_log(root: Path, key: str, index: int, prompt: str, timeout: float) -> str:
    """The part of the log that tells of one model's load."""
    settings = server.settings(root)
    if not settings["bindings"]:
        with server.log_path(root).open("rb") as file:
            return file.read(_LOAD_LOG_BYTES).decode(errors="replace").partition("listening on")[0]
    # The bindings hold one model at a time, and load the one that a request names.
    model = settings["bindings"]["models"][index]
    if len(settings["bindings"]["models"]) > 1:
        _complete(root, key, model["model_alias"], prompt, 1, timeout)
    lines: list[str] = []
    ours = False
    with server.log_path(root).open(errors="replace") as log:
        for line in log:
            if "loaded meta data with" in line:
                ours = f" from {model['model']} (version" in line
                lines = [] if ours else lines
            if ours and len(lines) < _LOAD_LOG_LINES:
                lines.append(line)
    return "".join(lines)


def generate(
    root: Path, key: str, alias: str, prompt: str, vendor: str | None, timeout: float
) -> dict[str, Any]:
    started = time.monotonic()
    reply = _complete(root, key, alias, prompt, 32, timeout)
    found, chosen = generated(reply, time.monotonic() - started), server.settings(root)["engine"]
    contained = vendor and chosen["kind"] == "image"
    pid = docker.server_pid(root, chosen) if contained else server.main_pid(root)
    return {**found, "gpu_memory_mib": gpus.memory_in_use(vendor, pid)}


def generated(reply: dict[str, Any], seconds: float) -> dict[str, Any]:
    """The bindings give no timings, so their speed is that of the whole request."""
    choice, timings = reply["choices"][0], reply.get("timings", {})
    message = choice.get("message", {})
    tokens = timings.get("predicted_n") or reply["usage"]["completion_tokens"]
    if not tokens:
        raise HostError(f"The model generated no token: {json.dumps(reply)[:300]}")
    return {
        "answer": message.get("content")
        or message.get("reasoning_content")
        or choice.get("text", ""),
        "tokens": tokens,
        "tokens_per_second": round(timings.get("predicted_per_second") or tokens / seconds, 1),
    }


def _is_alive(pid: int) -> bool:
    """Cheaper than asking systemd. A container's PID 1 may leave a dead process listed for ever."""
    try:
        os.kill(pid, 0)
    except OSError as error:
        if isinstance(error, ProcessLookupError):
            return False
    return ") Z " not in read_text(Path(f"/proc/{pid}/stat"))


def _answers(settings: dict[str, Any]) -> bool:
    # The bindings have no /health, and their /v1/models waits for the request that is running.
    return _ask(settings["port"], "/openapi.json" if settings["bindings"] else "/health")[0] == 200


def _complete(
    root: Path, key: str, alias: str, prompt: str, tokens: int, timeout: float
) -> dict[str, Any]:
    port = server.settings(root)["port"]
    common = {"model": alias, "max_tokens": tokens, "temperature": 0}
    chat = {
        "messages": [{"role": "user", "content": prompt}],
        "chat_template_kwargs": {"enable_thinking": False},
    }
    status, reply = _ask(port, "/v1/chat/completions", key, {**common, **chat}, timeout)
    if status not in (0, 200):
        # A base model has no chat form, and its words may not parse as one.
        status, reply = _ask(port, "/v1/completions", key, {**common, "prompt": prompt}, timeout)
    if status != 200:
        answer = f"HTTP {status}: {json.dumps(reply)[:300]}" if status else "no answer"
        raise HostError(f"The server generated no token ({answer}).", tail(server.log_path(root)))
    return reply


def _ask(
    port: int, path: str, key: str | None = None, body: Any = None, timeout: float = 10
) -> tuple[int, dict[str, Any]]:
    """The status and JSON body, or status 0 when nothing answers."""
    headers = {"Content-Type": "application/json"}
    if key:
        headers["Authorization"] = f"Bearer {key}"
    connection = http.client.HTTPConnection("127.0.0.1", port, timeout=timeout)
    try:
        connection.request("POST" if body else "GET", path, body and json.dumps(body), headers)
        response = connection.getresponse()
        return response.status, json.loads(response.read().decode(errors="replace"))
    except (OSError, ValueError, http.client.HTTPException):
        return 0, {}
    finally:
        connection.close()
