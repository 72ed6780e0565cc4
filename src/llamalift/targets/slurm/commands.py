"""Slurm's commands, on the login node. None needs llamalift's files, which a site may purge."""

import json
import logging
import re
from collections.abc import Sequence
from dataclasses import dataclass

from llamalift.errors import LlamaliftError
from llamalift.onhost.runtime import bootstrap
from llamalift.onhost.runtime.wire import MARK
from llamalift.remote.host import Host, Unreachable
from llamalift.spec.fields import BadKey
from llamalift.targets.slurm.hosts import LoginNode
from llamalift.values.job import Allocation, Site

_log = logging.getLogger(__name__)

_PYTHONS = ["python3", *(f"python3.{minor}" for minor in range(14, 8, -1))]
_FIELDS = "%i|%T|%r|%B|%L|%S|%P|%Z"
_SILENT = re.compile(r"Unable to contact|Socket timed out|Zero Bytes|temporarily unavailable")
# The job can wait for these, though the test cannot say when it would start.
_PASSING = re.compile(r"Required node not available|nodes are busy")


class JobRefused(LlamaliftError):
    """Slurm has said no, so there is no job."""


@dataclass(frozen=True)
class Queued:
    """A job as `squeue` lists it."""

    id: str
    state: str
    reason: str
    node: str
    left: str
    start: str
    partition: str
    folder: str

    @property
    def seconds_left(self) -> int | None:
        """The time until its limit, unless it has none."""
        match = re.fullmatch(r"(?:(\d+)-)?(?:(\d+):)?(\d+):(\d+)", self.left)
        if match is None:
            return None
        days, hours, minutes, seconds = (int(part or 0) for part in match.groups())
        return ((days * 24 + hours) * 60 + minutes) * 60 + seconds


@dataclass(frozen=True)
class Slurm:
    """Slurm's commands for one cluster."""

    login: LoginNode
    clusters: tuple[str, ...] = ()

    @classmethod
    def at_site(cls, ssh: Host, site: Site) -> "Slurm":
        """Return the commands for a login that has been surveyed."""
        return cls(LoginNode(ssh, site.python), site.clusters)

    def survey(self, asked: Allocation) -> Site:
        """Find the login's Python, srun and scratch folder, and refuse what cannot work."""
        pythons = [asked.python] if asked.python else _PYTHONS
        script = [bootstrap.SURVEY_LOGIN, asked.scratch, MARK]
        _, said = self._run(["bash", "-c", bootstrap.WITH_FIRST_PYTHON, "bash", *script, *pythons])
        if MARK not in said:
            raise BadKey(
                "machine.slurm.python",
                f"the login node has no {asked.python or 'python3'} that is 3.9 or newer. Give the "
                "whole path of one, which the compute nodes have too.",
            )
        found = json.loads(said.rpartition(MARK)[2].splitlines()[0])
        if not found["srun"]:
            raise BadKey("machine.host", "it has no Slurm on its PATH. Name the login node.")
        if "$" in found["home"] or not found["open"]:
            why = "has a variable that is not set there" if found["open"] else "is closed to you"
            reason = f"{found['home']} {why}. Name a folder of your own on the cluster."
            raise BadKey("machine.slurm.scratch", reason)
        srun = ("env", *found["variables"], found["srun"])
        clusters = self._option_for(asked.cluster)
        known = {key: found[key] for key in ("uid", "home", "python")}
        return Site(**known, srun=srun, clusters=clusters)

    def uid(self) -> str:
        """Return the number of the user who is logged in."""
        return self._run(["id", "-u"])[1].strip()

    def has_folder(self, path: str) -> bool:
        """Return whether the login node has that folder."""
        return self._run(["test", "-d", path])[0] == 0

    def gres(self, partition: str | None) -> str:
        """Return the generic resources, such as GPUs, of a partition or of the whole cluster."""
        where = [f"-p{partition}"] if partition else []
        return self._ask("sinfo", "-h", "-o", "%G", *where)

    def node_address(self, node: str) -> str:
        """Return the name or address by which Slurm reaches a node."""
        return self._ask("sinfo", "-h", "--all", f"-n{node}", "-o", "%o").split()[-1]

    def test_job(self, options: Sequence[str], script: str, *, may_replace: bool) -> None:
        """Raise `JobRefused` unless Slurm would take the job. Nothing is submitted.

        With `may_replace`, a full limit of jobs passes, since the job to be replaced may fill it.
        """
        code, said = self._run(["sbatch", *self.clusters, "--test-only", *options], script)
        passing = _PASSING.search(said) or (may_replace and "MaxSubmitJob" in said)
        if code and not passing:
            raise self._failure(said)

    def submit(self, options: Sequence[str], script: str, lock: str) -> str:
        """Submit the job and return its id.

        `lock` is held until Slurm has answered, even if the connection breaks.
        """
        sbatch = ["flock", lock, "sbatch", *self.clusters, "--parsable", *options]
        said = self._run(sbatch, script)[1]
        if match := re.search(r"(?m)^(\d+)(;\S+)?$", said):
            return match[1]
        if "flock:" in said:
            raise JobRefused(
                f"No job was submitted, since a file cannot be locked:\n{quote_output(said)}\n"
                "Name a machine.slurm.scratch on a file system with locks."
            )
        raise self._failure(said)

    def await_submission(self, lock: str) -> None:
        """Wait until no earlier `submit` holds the lock."""
        self._run(["bash", "-c", '[ -e "$0" ] && flock "$0" true', lock])

    def list_jobs(self, name: str) -> list[Queued]:
        """Return the user's jobs of that name. Those that have ended stay for some minutes."""
        options = ["-h", "--me", "--all", "--states=all", f"--name={name}", "-o", _FIELDS]
        rows = (line.split("|", 7) for line in self._ask("squeue", *options).splitlines())
        return [Queued(*row) for row in rows if len(row) == 8]

    def last_state(self, job_id: str) -> str | None:
        """Return the last state of a job that has left the queue, if the site keeps accounts."""
        code, said = self._run(["sacct", *self.clusters, "-nXP", "-j", job_id, "-o", "state"])
        match = None if code else re.search(r"(?m)^[A-Z_]+\b", said)
        return match[0] if match else None

    def cancel(self, job_ids: Sequence[str]) -> None:
        """Ask for the jobs to end. Only the queue tells whether it worked."""
        # It complains of a job that has just ended.
        self._run(["scancel", *self.clusters, *job_ids])

    def _option_for(self, cluster: str | None) -> tuple[str, ...]:
        """Name the cluster only if it is another, since that takes a database that may lack."""
        if not cluster:
            return ()
        own = re.search(r"(?m)^ClusterName\s*= (\S+)", self._ask("scontrol", "show", "config"))
        if own and own[1].lower() == cluster.lower():
            return ()
        return (f"--clusters={cluster}",)

    def _ask(self, program: str, *words: str) -> str:
        code, said = self._run([program, *self.clusters, *words])
        if code:
            kind = Unreachable if _SILENT.search(said) else LlamaliftError
            raise kind(f"Slurm's {program} failed:\n{quote_output(said)}")
        return said

    def _failure(self, said: str) -> LlamaliftError:
        if _SILENT.search(said):
            return Unreachable(f"Slurm does not answer:\n{quote_output(said)}")
        return JobRefused(
            f"Slurm refuses the job:\n{quote_output(said)}\nChange machine.slurm or machine.gpus. "
            "`sinfo` on the login node lists the partitions and their limits."
        )

    def _run(self, argv: Sequence[str], stdin: str = "") -> tuple[int, str]:
        _log.debug("Running %s on the login node", argv[0])
        lines: list[str] = []
        code = self.login.run(argv, [stdin.encode()], lines.append)
        return code, "\n".join(lines)


def quote_output(said: str) -> str:
    """Return the last lines of a program's output, set off for a message."""
    return "\n".join(f"  | {line[:300]}" for line in said.strip().splitlines()[-15:])
