"""A cluster's two hosts: the login node, and a job, which is entered from there."""

import re
import shlex
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager

from llamalift.errors import LlamaliftError
from llamalift.onhost.slurm.job_main import NOT_LISTENING, RELAY
from llamalift.remote.host import Host, Unreachable
from llamalift.values.job import Site

# Sites set PATH, proxies and $SCRATCH in the login shell, whose greetings must be left out.
# Variables that give Slurm's commands default filters would hide the stack's job from them.
_IN_PROFILE = (
    "unset $(compgen -v SQUEUE_) $(compgen -v SCANCEL_) $(compgen -v SINFO_) SLURM_TIME_FORMAT; "
    'exec "$@" <&8 >&9 2>&9 8<&- 9>&-'
)
_LOG_IN = ["bash", "-c", 'exec bash -lc "$0" bash "$@" 8<&0 9>&1 </dev/null &>/dev/null']
_OVER = re.compile(r"(?i)expired|invalid job id|already complet|CANCELLED|Job step aborted")


class LoginNode:
    """The login node as a `Host`, on which each command runs in a login shell."""

    is_local = False

    def __init__(self, ssh: Host, python: str = "python3") -> None:
        self.ssh = ssh
        self.python = python

    def run(
        self, argv: Sequence[str], stdin: Iterable[bytes], on_line: Callable[[str], None]
    ) -> int:
        """Run a command with the site's variables, and return its exit code."""
        return self.ssh.run([*_LOG_IN, _IN_PROFILE, *argv], stdin, on_line)

    def openssh(self) -> AbstractContextManager[list[str]]:
        """Give the OpenSSH command that reaches the login node."""
        return self.ssh.openssh()

    def close(self) -> None:
        """Close the connection to the login node."""
        self.ssh.close()


class JobHost:
    """A running job as a `Host`. srun hands each command to the job's main process."""

    is_local = False

    def __init__(self, ssh: Host, site: Site, job_id: str, folder: str) -> None:
        self.ssh = ssh
        self.python = site.python
        self._id = job_id
        # Before Slurm 22.05, steps that overlap still shared neither memory nor GPUs.
        step = [*srun_into(site, job_id), "--mem=0", "--gres=none", "--quiet"]
        self._relay = [*step, site.python, "-I", "-S", "-c", RELAY, folder]

    def run(
        self, argv: Sequence[str], stdin: Iterable[bytes], on_line: Callable[[str], None]
    ) -> int:
        """Run a command in the job. What srun itself says is kept out of its output."""
        complaints: list[str] = []

        def take(line: str) -> None:
            if line.startswith(("srun:", "slurmstepd")):
                complaints.append(line)
            else:
                on_line(line)

        code = self.ssh.run([*self._relay, *argv], stdin, take)
        said = " ".join(each for each in complaints if "Exited with exit code" not in each)
        if code and _OVER.search(said):
            raise LlamaliftError(f"Job {self._id} has ended. `llamalift up` submits another.")
        if code == NOT_LISTENING or (code and "error" in said):
            raise Unreachable(f"Job {self._id} does not answer. {said}".strip())
        return code

    @contextmanager
    def openssh(self) -> Iterator[list[str]]:
        """Give the OpenSSH command whose further words run in the job."""
        with self.ssh.openssh() as command:
            # OpenSSH joins its last words into one command line.
            yield [*command, shlex.join(self._relay)]

    def close(self) -> None:
        """Close the connection to the login node."""
        self.ssh.close()


def srun_into(site: Site, job_id: str) -> list[str]:
    """Return srun, with what it takes to run one task beside all else in the job."""
    beside = [f"--jobid={job_id}", "--overlap", "--nodes=1", "--ntasks=1", "--job-name=llamalift"]
    return [*site.srun, *site.clusters, *beside]
