"""Runs llama-cpp-python, in its own virtual environment. It imports nothing of llamalift.

    launcher.py --list-devices             as llama-server prints them
    launcher.py serve SETTINGS             the bindings' server
    launcher.py try SETTINGS INDEX PROMPT  load one model, generate, and wait for input to end

By themselves the bindings go on with the CPU when a GPU is missing, and cannot reach an RPC device.
"""

import ctypes
import hmac
import json
import logging
import os
import sys
import time
from typing import Any

_POINTER, _TEXT, _SIZE = ctypes.c_void_p, ctypes.c_char_p, ctypes.c_size_t
RESULT = "llamalift result: "


def _ggml(name: str, result: Any, *arguments: Any) -> Any:
    from llama_cpp import llama_cpp

    function = llama_cpp._lib[f"ggml_backend_{name}"]
    function.restype = result
    function.argtypes = arguments
    return function


def _devices(rpc: list[str]) -> dict[str, str]:
    """Return each device's line, by its name."""
    import llama_cpp

    llama_cpp.llama_backend_init()
    for endpoint in rpc:
        backend = _ggml("reg_by_name", _POINTER, _TEXT)(b"RPC")
        if not backend:
            sys.exit("invalid device: RPC0. These bindings were built without RPC.")
        find = _ggml("reg_get_proc_address", _POINTER, _POINTER, _TEXT)
        add = ctypes.CFUNCTYPE(_POINTER, _TEXT)(find(backend, b"ggml_backend_rpc_add_server"))
        if server := add(endpoint.encode()):
            _ggml("register", None, _POINTER)(server)
    found = {}
    for index in range(_ggml("dev_count", _SIZE)()):
        device = _ggml("dev_get", _POINTER, _SIZE)(index)
        free = _SIZE()
        total = _SIZE()
        name = _ggml("dev_name", _TEXT, _POINTER)(device).decode()
        words = _ggml("dev_description", _TEXT, _POINTER)(device).decode(errors="replace")
        _ggml("dev_memory", None, *[_POINTER] * 3)(device, ctypes.byref(free), ctypes.byref(total))
        found[name] = f"  {name}: {words} ({total.value >> 20} MiB, {free.value >> 20} MiB free)"
    return found


class _Counting:
    """Counts an ASGI application's requests, and tells their number at /metrics as llama-server."""

    def __init__(self, app: Any, key: str) -> None:
        self._app = app
        self._authorization = f"Bearer {key}".encode()
        self._running = 0

    async def __call__(self, scope: dict[str, Any], receive: Any, send: Any) -> None:
        if scope.get("path") == "/metrics" and self._has_key(scope):
            headers = [(b"content-type", b"text/plain; version=0.0.4")]
            await send({"type": "http.response.start", "status": 200, "headers": headers})
            body = f"llamacpp:requests_processing {self._running}\n".encode()
            await send({"type": "http.response.body", "body": body})
        elif scope.get("method") == "POST":
            self._running += 1
            try:
                await self._app(scope, receive, send)
            finally:
                self._running -= 1
        else:
            await self._app(scope, receive, send)

    def _has_key(self, scope: dict[str, Any]) -> bool:
        given = dict(scope["headers"]).get(b"authorization", b"")
        return hmac.compare_digest(given, self._authorization)


def _serve(settings: dict[str, Any], standby: str) -> None:
    import uvicorn
    from llama_cpp.server.app import create_app
    from llama_cpp.server.settings import ModelSettings, ServerSettings

    # By default a new request cuts the stream of the one before it short.
    server = ServerSettings(api_key=os.environ["LLAMA_API_KEY"], interrupt_requests=False)
    models = [ModelSettings(**model) for model in settings["models"]]
    # The models are still on their way while this file exists.
    while os.path.exists(standby):
        time.sleep(0.01)
    app = create_app(server_settings=server, model_settings=models)
    counted = _Counting(app, os.environ["LLAMA_API_KEY"])
    # Or else each count would be a line of the log.
    logging.getLogger("uvicorn.access").addFilter(lambda line: "/metrics " not in line.getMessage())
    uvicorn.run(counted, host="127.0.0.1", port=settings["port"], timeout_graceful_shutdown=5)


def _try(model: dict[str, Any], prompt: str) -> None:
    import llama_cpp

    del model["model_alias"]
    llama = llama_cpp.Llama(model.pop("model"), **model)
    messages = [{"role": "user", "content": prompt}]
    # The first token pays for the warm-up and the prompt.
    llama.create_chat_completion(messages, max_tokens=1, temperature=0)
    started = time.monotonic()
    reply = llama.create_chat_completion(messages, max_tokens=32, temperature=0)
    print(f"\n{RESULT}{json.dumps([reply, time.monotonic() - started])}", flush=True)
    # The caller counts the GPU's memory meanwhile.
    sys.stdin.read()
    llama.close()


def main(action: str, path: str = "", index: str = "0", prompt: str = "") -> None:
    """Do one of the three actions, and exit if a device of the settings is missing."""
    if action == "--list-devices":
        print("Available devices:", *_devices([]).values(), sep="\n")
        return
    with open(path, encoding="utf-8") as file:
        settings = json.load(file)
    if missing := set(settings["devices"]) - set(_devices(settings["rpc"])):
        sys.exit(f"invalid device: {min(missing)}")
    # It is set where the host has a limit. The bindings would count the whole machine's CPUs.
    if threads := int(os.environ.get("LLAMA_ARG_THREADS", 0)):
        for model in settings["models"]:
            model.update(n_threads=threads, n_threads_batch=threads)
    if action == "serve":
        _serve(settings, os.path.join(os.path.dirname(path), "standby.json"))
    else:
        _try(settings["models"][int(index)], prompt)


if __name__ == "__main__":
    main(*sys.argv[1:])
