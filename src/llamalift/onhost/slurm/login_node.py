"""The agent's calls for a cluster. Our folder is SCRATCH/llamalift/stacks/LABEL.

Each job has a folder in it, which holds what a rented machine's disk would.
"""

import json
import os
import secrets
import shutil
import socket
from collections.abc import Callable
from pathlib import Path
from typing import Any

from llamalift.debug import suppress
from llamalift.files import file_sha256, fingerprint, read_json, write_whole
from llamalift.onhost import remove
from llamalift.onhost.download import checked_file
from llamalift.onhost.runtime import operations
from llamalift.onhost.runtime.wire import HostError, send
from llamalift.onhost.server import lifecycle
from llamalift.onhost.server.logs import JOB_OUTPUT
from llamalift.onhost.system import shared_files
from llamalift.onhost.system.shell import tail

_PORTS = range(49152, 65536)


def prepare(root: Path, token: str) -> None:
    """Make the folder of the next job."""
    home, folder = root.parents[1], root / token
    home.chmod(0o700)
    folder.mkdir(0o700, exist_ok=True)
    links = {root / "job": folder, folder / "source": root / "source"}
    for name in shared_files.FOLDERS:
        (home / name).mkdir(exist_ok=True)
        links |= {root / name: home / name, folder / name: home / name}
    for link, target in links.items():
        link.unlink(missing_ok=True)
        link.symlink_to(target)


def clear(root: Path) -> str:
    """Delete the stack's folder but for its last job's output, whose end is returned."""
    for name in operations.busy(root):
        operations.end(root, name)
    last, kept = tail(root / JOB_OUTPUT), root.parents[1] / "logs" / f"{root.name}.log"
    kept.parent.mkdir(exist_ok=True)
    with suppress(FileNotFoundError):
        shutil.move(root / JOB_OUTPUT, kept)
    remove.remove_tree(root)
    return last


def checksum(root: Path, path: str) -> str:
    """Of a file on the cluster. It is read again only when it has changed."""
    file = Path(os.path.expanduser(os.path.expandvars(path))).absolute()
    mark, status = root.parents[1] / "checksums" / fingerprint(str(file)), file.stat()
    identity = {"format": 1, "size": status.st_size, "changed": status.st_mtime_ns}
    if {**(known := read_json(mark)), **identity} != known:
        send(progress={"text": f"hashing {file.name} on the cluster"})
        write_whole(mark, json.dumps(known := {**identity, "sha256": file_sha256(file)}))
    return str(known["sha256"])


def use_in_place(root: Path, file: dict[str, Any], path: str) -> None:
    if checksum(root, path) != file["sha256"]:
        raise HostError(
            f"{path} on the cluster is not the file that was locked, or that sha256 names. Put "
            "that back, or run `llamalift lock`."
        )
    checked_file.link(root, file, os.path.abspath(os.path.expanduser(os.path.expandvars(path))))


def address_of(root: Path, name: str) -> str:
    try:
        return socket.gethostbyname(name)
    except OSError:
        raise HostError(f"The login node knows no address of the node {name}.") from None


def draw_port(root: Path) -> int:
    """On the job's node: one that is free on all of its addresses."""
    for port in secrets.SystemRandom().sample(_PORTS, 100):
        if lifecycle.is_free(port, "0.0.0.0"):
            return port
    raise HostError("The node has no free port. Set server.port.")


CALLS: dict[str, Callable[..., Any]] = {
    "prepare_job": prepare,
    "clear_job": clear,
    "checksum": checksum,
    "use_in_place": use_in_place,
    "address_of": address_of,
    "draw_port": draw_port,
}
