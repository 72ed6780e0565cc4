"""What a benchmark asks of the host around its loads."""

import platform
import re
import shutil
from collections.abc import Sequence
from pathlib import Path
from typing import TypedDict

from llamalift.files import file_sha256
from llamalift.onhost.runtime.calls import call
from llamalift.onhost.runtime.wire import HostError
from llamalift.onhost.server import lifecycle
from llamalift.onhost.server.api import Api
from llamalift.onhost.server.settings import read_key, read_settings
from llamalift.onhost.system import operations
from llamalift.onhost.system.paths import Paths
from llamalift.onhost.system.shell import read_text

# Below the range that the kernel hands out, so that no outgoing connection takes one.
_PORTS = range(18080, 19080)


class ServerIdentity(TypedDict):
    """What was measured, so that a result can be told from another engine's or processor's."""

    build: str | None
    sha256: str | None
    """Of the program, for an engine that is one."""
    cpu: str


@call
def find_spare_port(root: Path, avoid: int) -> int:
    """Return a port that is free, and is not `avoid`."""
    # Each folder starts its search elsewhere, since two benchmarks may ask at the same time.
    start = int.from_bytes(root.name.encode(), "big") % len(_PORTS)
    for step in range(len(_PORTS)):
        port = _PORTS[(start + step) % len(_PORTS)]
        if port != avoid and lifecycle.is_port_free(port):
            return port
    raise HostError(f"No port from {_PORTS[0]} to {_PORTS[-1]} is free on the host.")


@call
def clear_for_next_cell(root: Path, files: Sequence[str]) -> None:
    """End the last cell's server and work, and delete the models that are none of `files`."""
    lifecycle.halt_server(root)
    for name in operations.list_running(root):
        operations.end(root, name)
    wanted = {(root / path).parent for path in files}
    for folder in set(Paths(root).models.glob("*")) - wanted:
        shutil.rmtree(folder, ignore_errors=True)


@call
def identify_server(root: Path) -> ServerIdentity:
    """Return what the running server is, and the processor under it."""
    api = Api(read_settings(root), read_key(root))
    engine = api.settings["engine"]
    named = re.search(r"(?m)^model name\s*: (.+)", read_text(Path("/proc/cpuinfo")))
    return {
        "build": api.ask("/props")[1].get("build_info"),
        "sha256": file_sha256(Path(engine["path"])) if engine["kind"] == "program" else None,
        "cpu": named[1] if named else platform.machine(),
    }
