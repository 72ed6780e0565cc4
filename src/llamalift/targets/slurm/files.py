"""Reading files on a cluster while a stack is planned."""

import base64
from functools import cached_property

from llamalift.errors import BadInput
from llamalift.remote.agent import Agent
from llamalift.targets.slurm.commands import Slurm
from llamalift.targets.slurm.session import login_host, stack_folder, survey
from llamalift.values.job import Allocation, Site
from llamalift.values.machine import Address
from llamalift.values.progress import Report

_READ = """\
import base64, os, sys
try: file = open(os.path.expanduser(os.path.expandvars(sys.argv[1])), "rb")
except OSError as error: sys.exit(error.strerror)
print(os.fstat(file.fileno()).st_size)
data = os.pread(file.fileno(), int(sys.argv[3]), int(sys.argv[2]))
for start in range(0, len(data), 6144): print(base64.b64encode(data[start:start + 6144]).decode())
"""


class FilesOnCluster:
    """It logs in only when one is asked for."""

    def __init__(self, address: Address | None, asked: Allocation, timeout: float) -> None:
        self._address, self._asked, self._timeout = address, asked, timeout

    def size(self, path: str) -> int:
        return int(self._lines(path, 0, 0)[0])

    def read(self, path: str, offset: int, length: int) -> bytes:
        return b"".join(map(base64.b64decode, self._lines(path, offset, length)[1:]))

    def sha256(self, path: str, report: Report) -> str:
        slurm, site = self._opened
        agent = Agent(slurm.login, "", folder=stack_folder(site, "checksums"))
        agent.install()
        return str(agent.call("checksum", report, path=path))

    def close(self) -> None:
        if "_opened" in vars(self):
            self._opened[0].login.close()

    @cached_property
    def _opened(self) -> tuple[Slurm, Site]:
        return survey(login_host(self._address, self._timeout), self._asked)

    def _lines(self, path: str, offset: int, length: int) -> list[str]:
        login, lines = self._opened[0].login, list[str]()
        argv = [login.python, "-I", "-c", _READ, path, str(offset), str(length)]
        if login.run(argv, [], lines.append):
            raise BadInput(f"Cannot read {path} on the cluster: {' '.join(lines[-1:])}.")
        return lines
