"""Reading files on a cluster while a stack is planned."""

import base64

from llamalift.errors import BadInput
from llamalift.onhost.runtime import bootstrap
from llamalift.onhost.slurm import login_node
from llamalift.remote.agent import Agent
from llamalift.remote.host_keys import HostKeys
from llamalift.targets.slurm.commands import Slurm
from llamalift.targets.slurm.session import login_host, stack_folder, survey_cluster
from llamalift.values.job import Allocation, Site
from llamalift.values.machine import Address
from llamalift.values.progress import Report


class FilesOnCluster:
    """The files that a login on the cluster can read. It connects when one is asked for."""

    def __init__(
        self,
        address: Address | None,
        asked: Allocation,
        timeout: float,
        keys: HostKeys,
    ) -> None:
        self._address = address
        self._timeout = timeout
        self._keys = keys
        self._asked = asked
        self._cluster: tuple[Slurm, Site] | None = None

    def size(self, path: str) -> int:
        """Return the file's size in bytes."""
        return int(self._read_lines(path, 0, 0)[0])

    def read(self, path: str, offset: int, length: int) -> bytes:
        """Return a range of the file."""
        return b"".join(map(base64.b64decode, self._read_lines(path, offset, length)[1:]))

    def sha256(self, path: str, report: Report) -> str:
        """Return the file's checksum, which the login node computes once and remembers."""
        slurm, site = self._log_in()
        agent = Agent(slurm.login, "", folder=stack_folder(site, "checksums"))
        agent.install()
        return agent.call_with_progress(login_node.read_checksum, report)(path=path)

    def close(self) -> None:
        """Close the connection, if there is one."""
        if self._cluster:
            slurm, _ = self._cluster
            slurm.login.close()

    def _log_in(self) -> tuple[Slurm, Site]:
        if self._cluster is None:
            host = login_host(self._address, self._keys, self._timeout)
            self._cluster = survey_cluster(host, self._asked)
        return self._cluster

    def _read_lines(self, path: str, offset: int, length: int) -> list[str]:
        """Return the file's size, and then the range in base64."""
        login = self._log_in()[0].login
        lines: list[str] = []
        argv = [login.python, "-I", "-c", bootstrap.READ_RANGE, path, str(offset), str(length)]
        if login.run(argv, [], lines.append):
            raise BadInput(f"Cannot read {path} on the cluster: {' '.join(lines[-1:])}.")
        return lines
