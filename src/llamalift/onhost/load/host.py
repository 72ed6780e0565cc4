"""What a benchmark asks of the host around its loads."""

import platform
import re
import shutil
from collections.abc import Callable
from pathlib import Path
from typing import Any

from llamalift.files import file_sha256
from llamalift.onhost.runtime import operations
from llamalift.onhost.runtime.wire import HostError
from llamalift.onhost.server import lifecycle
from llamalift.onhost.server.api import Api
from llamalift.onhost.system.shell import read_text

# Below the range that the kernel hands out, so that no outgoing connection takes one.
_PORTS = range(18080, 19080)


def spare_port(root: Path, avoid: int) -> int:
    """Each folder starts its search elsewhere, since two benchmarks may ask at the same time."""
    start = int.from_bytes(root.name.encode(), "big") % len(_PORTS)
    for step in range(len(_PORTS)):
        port = _PORTS[(start + step) % len(_PORTS)]
        if port != avoid and lifecycle.is_free(port):
            return port
    raise HostError(f"No port from {_PORTS[0]} to {_PORTS[-1]} is free on the host.")


def clear_for_next(root: Path, files: list[str]) -> None:
    """End the last cell's server and work, and delete the models that are none of `files`."""
    lifecycle.halt(root)
    for name in operations.busy(root):
        operations.end(root, name)
    for folder in set(root.glob("models/*")) - {(root / path).parent for path in files}:
        shutil.rmtree(folder, ignore_errors=True)


def identify(root: Path) -> dict[str, Any]:
    """What the running server is, and the processor under it."""
    api = Api(lifecycle.settings(root), lifecycle.saved_key(root))
    engine = api.settings["engine"]
    named = re.search(r"(?m)^model name\s*: (.+)", read_text(Path("/proc/cpuinfo")))
    return {
        "build": api.ask("/props")[1].get("build_info"),
        "sha256": file_sha256(Path(engine["path"])) if engine["kind"] == "program" else None,
        "cpu": named[1] if named else platform.machine(),
    }


CALLS: dict[str, Callable[..., Any]] = {
    "spare_port": spare_port,
    "clear_for_next": clear_for_next,
    "identify": identify,
}
