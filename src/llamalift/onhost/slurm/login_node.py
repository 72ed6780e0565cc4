"""The agent's calls for a cluster. The stack's folder is SCRATCH/llamalift/stacks/LABEL.

Each Slurm job has a folder in it, which holds what a rented machine's disk would.
"""

import json
import os
import secrets
import shutil
import socket
from pathlib import Path

from llamalift.debug import suppress
from llamalift.files import file_sha256, fingerprint, read_json, write_whole
from llamalift.onhost.download import checked_file
from llamalift.onhost.runtime.calls import call
from llamalift.onhost.runtime.wire import HostError, send
from llamalift.onhost.server import lifecycle
from llamalift.onhost.system import operations, shared_files
from llamalift.onhost.system.paths import Paths
from llamalift.onhost.system.shell import remove_tree, tail

_PORTS = range(49152, 65536)


@call
def prepare_job_folder(root: Path, token: str) -> None:
    """Make the folder of the next Slurm job, with links to what all jobs share."""
    home = root.parents[1]
    folder = root / token
    home.chmod(0o700)
    folder.mkdir(0o700, exist_ok=True)
    links = {root / "job": folder, Paths(folder).source: Paths(root).source}
    for name in shared_files.FOLDERS:
        (home / name).mkdir(exist_ok=True)
        links |= {root / name: home / name, folder / name: home / name}
    for link, target in links.items():
        link.unlink(missing_ok=True)
        link.symlink_to(target)


@call
def clear_stack_folder(root: Path) -> str:
    """Delete the stack's folder but for its last Slurm job's output, and return its end."""
    for name in operations.list_running(root):
        operations.end(root, name)
    output = Paths(root).slurm_output
    last = tail(output)
    kept = root.parents[1] / "logs" / f"{root.name}.log"
    kept.parent.mkdir(exist_ok=True)
    with suppress(FileNotFoundError):
        shutil.move(output, kept)
    remove_tree(root)
    return last


@call
def read_checksum(root: Path, path: str) -> str:
    """Return the SHA-256 of a file on the cluster. It is read again only when it has changed."""
    file = Path(_expand(path)).absolute()
    status = file.stat()
    identity = {"format": 1, "size": status.st_size, "changed": status.st_mtime_ns}
    mark = root.parents[1] / "checksums" / fingerprint(str(file))
    known = read_json(mark)
    if all(known.get(key) == value for key, value in identity.items()):
        return str(known["sha256"])
    send(progress={"text": f"hashing {file.name} on the cluster"})
    sha256 = file_sha256(file)
    write_whole(mark, json.dumps({**identity, "sha256": sha256}))
    return sha256


@call
def use_in_place(root: Path, file: checked_file.HostFile, path: str) -> None:
    """Link to a file on the cluster, or raise if it is not the expected one."""
    if read_checksum(root, path) != file["sha256"]:
        raise HostError(
            f"{path} on the cluster is not the file that was locked, or that sha256 names.",
            remedy="Put that back, or run `llamalift lock`.",
        )
    checked_file.link_file(root, file, os.path.abspath(_expand(path)))


@call
def look_up_address(root: Path, name: str) -> str:
    """Return a node's IP address, as the login node knows it."""
    try:
        return socket.gethostbyname(name)
    except OSError:
        raise HostError(f"The login node knows no address of the node {name}.") from None


@call
def draw_port(root: Path) -> int:
    """Return a random port that is free on all of this node's addresses."""
    for port in secrets.SystemRandom().sample(_PORTS, 100):
        if lifecycle.is_port_free(port, "0.0.0.0"):
            return port
    raise HostError("The node has no free port.", remedy="Set server.port.")


def _expand(path: str) -> str:
    return os.path.expanduser(os.path.expandvars(path))
