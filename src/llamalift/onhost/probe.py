"""Asking the running server how it is. The key never leaves loopback."""

import http.client
import json
import time
from pathlib import Path
from typing import Any

from llamalift.onhost import server
from llamalift.onhost.shell import tail
from llamalift.onhost.wire import HostError, send

_LOAD_LOG_BYTES = 2 << 20


def await_loaded(root: Path, timeout: float) -> None:
    pid, port = server.main_pid(root), server.settings(root).get("port", 0)
    deadline = time.monotonic() + timeout
    while True:
        if pid is None or server.main_pid(root) != pid:
            raise HostError("llama-server exited while starting.", tail(server.log_path(root)))
        if _ask(port, "/health")[0] == 200:
            return
        if time.monotonic() > deadline:
            raise HostError(
                f"The model did not load in {timeout:g} s. Raise timeouts.load.",
                tail(server.log_path(root)),
            )
        send(progress={"text": "loading the model"})
        time.sleep(0.1)


def inspect(root: Path, key: str) -> dict[str, Any]:
    """The server's state (`down`, `loading` or `up`), why it is not up, and its load log."""
    pid, settings = server.main_pid(root), server.settings(root)
    if pid is None or not settings:
        return {"state": "down", "reason": "the server is not running"}
    if gone := [path for path in settings["files"] if not Path(path).exists()]:
        return {"state": "down", "reason": f"the model file {Path(gone[0]).name} is gone"}
    if server.stamp(settings["argv"], settings["files"], key) != settings["stamp"]:
        return {"state": "down", "reason": "the engine, model or key changed under the server"}
    if _ask(settings["port"], "/health")[0] != 200:
        return {"state": "loading", "reason": "the server does not answer yet"}
    if (keyless := _ask(settings["port"], "/props")[0]) != 401:
        return {"state": "down", "reason": f"a request with no key gets HTTP {keyless}, not 401"}
    try:
        with server.log_path(root).open("rb") as file:
            log = file.read(_LOAD_LOG_BYTES).decode(errors="replace")
    except FileNotFoundError:
        return {"state": "down", "reason": "the server's log is gone"}
    loading = log.partition("listening on")[0]
    return {"state": "up", "pid": pid, "stamp": settings["stamp"], "log": loading}


def generate(root: Path, key: str, prompt: str, timeout: float) -> dict[str, Any]:
    port = server.settings(root)["port"]
    question = {
        "messages": [{"role": "user", "content": prompt}],
        "max_tokens": 32,
        "temperature": 0,
        "chat_template_kwargs": {"enable_thinking": False},
    }
    status, reply = _ask(port, "/v1/chat/completions", key, question, timeout)
    if status == 200:
        message = reply["choices"][0]["message"]
        text = message.get("content") or message.get("reasoning_content") or ""
    elif status:
        # A base model has no chat form, and its words may not parse as one.
        plain = {"prompt": prompt, "n_predict": 8, "temperature": 0}
        status, reply = _ask(port, "/completion", key, plain, timeout)
        text = reply.get("content", "")
    timings = reply.get("timings", {})
    if status != 200 or not timings.get("predicted_n"):
        answer = f"HTTP {status}: {json.dumps(reply)[:300]}" if status else "no answer"
        raise HostError(f"The server generated no token ({answer}).", tail(server.log_path(root)))
    return {
        "answer": text,
        "tokens": timings["predicted_n"],
        "tokens_per_second": round(timings.get("predicted_per_second") or 0, 1),
    }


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
