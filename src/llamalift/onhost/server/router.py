"""Having a router load one of its models."""

import queue
import threading

from llamalift.onhost.server.api import Api
from llamalift.onhost.system import processes

_POLL_SECONDS = 1
_FAILED = 500


def load_model(api: Api, alias: str, router_pid: int | None) -> int:
    """Return the HTTP status with which the load ends, or 0 if it does not end in time.

    The router of b9222 does not notice a child that dies while loading, and never answers.
    """
    answer: queue.SimpleQueue[int] = queue.SimpleQueue()
    address = api.about("/props", alias, load=True)
    threading.Thread(target=lambda: answer.put(api.text(address)[0]), daemon=True).start()
    while True:
        try:
            return answer.get(timeout=_POLL_SECONDS)
        except queue.Empty:
            if _has_died_while_loading(Api(api.settings, api.key), alias, router_pid):
                return _FAILED


def _has_died_while_loading(api: Api, alias: str, router_pid: int | None) -> bool:
    if not processes.has_dead_child(router_pid):
        return False
    status = api.entries().get(alias, {}).get("status", {})
    words = status.get("args", [])
    if status.get("value") != "loading" or "--port" not in words:
        return False
    # The dead child may be another model's.
    own = f" --port {words[words.index('--port') + 1]} "
    return not any(own in f"{command} " for command in processes.children(router_pid).values())
