"""Slurm's commands, on the login node. None needs our files there, which a site may have purged."""

import json
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace

from llamalift.errors import LlamaliftError
from llamalift.onhost.runtime.wire import MARK
from llamalift.remote.host import Unreachable
from llamalift.spec.fields import BadKey
from llamalift.targets.slurm.hosts import LoginNode
from llamalift.values.job import Allocation, Site

_PYTHONS = ["python3", *(f"python3.{minor}" for minor in range(14, 8, -1))]
_WITH_PYTHON = (
    'code=$1 asked=$2; shift 2; for python; do "$python" -I -c "import sys; '
    'sys.exit(sys.version_info < (3, 9))" 2>/dev/null && '
    'exec "$python" -I -c "$code" "$asked"; done'
)
_LOOK = f"""\
import json, os, shutil, sys
scratch = os.path.abspath(os.path.expanduser(os.path.expandvars(sys.argv[1])))
near = home = os.path.join(scratch, "llamalift")
while not os.path.exists(near): near = os.path.dirname(near)
needed = "SLURM_CONF", "LD_LIBRARY_PATH"
own = near != home or os.stat(home).st_uid == os.getuid()
print("\\n{MARK}" + json.dumps(dict(
    uid=os.getuid(), home=home, python=sys.executable, srun=shutil.which("srun"),
    open=own and os.path.isdir(near) and os.access(near, os.W_OK),
    variables=["%s=%s" % each for each in os.environ.items() if each[0].startswith(needed)],
)))
"""
_FIELDS = "%i|%T|%r|%B|%L|%S|%P|%Z"
_SILENT = re.compile(r"Unable to contact|Socket timed out|Zero Bytes|temporarily unavailable")
# The job can wait for these, though the test cannot say when it would start.
_PASSING = re.compile(r"Required node not available|nodes are busy")


class Refusal(LlamaliftError):
    """Slurm has said no, so there is no job."""


@dataclass(frozen=True)
class Queued:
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
        match = re.fullmatch(r"(?:(\d+)-)?(?:(\d+):)?(\d+):(\d+)", self.left)
        parts = [int(part or 0) for part in match.groups()] if match else []
        return ((parts[0] * 24 + parts[1]) * 60 + parts[2]) * 60 + parts[3] if parts else None


@dataclass(frozen=True)
class Slurm:
    login: LoginNode
    clusters: tuple[str, ...] = ()

    def survey(self, asked: Allocation) -> Site:
        pythons = [asked.python] if asked.python else _PYTHONS
        said = self._run(["bash", "-c", _WITH_PYTHON, "bash", _LOOK, asked.scratch, *pythons])[1]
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

    def at(self, site: Site) -> "Slurm":
        return replace(self, login=LoginNode(self.login.ssh, site.python), clusters=site.clusters)

    def uid(self) -> str:
        return self._run(["id", "-u"])[1].strip()

    def has_folder(self, path: str) -> bool:
        """Return whether the login node has that folder."""
        return self._run(["test", "-d", path])[0] == 0

    def gres(self, partition: str | None) -> str:
        return self._ask("sinfo", "-h", "-o", "%G", *([f"-p{partition}"] if partition else []))

    def node_address(self, node: str) -> str:
        return self._ask("sinfo", "-h", "--all", f"-n{node}", "-o", "%o").split()[-1]

    def test(self, options: Sequence[str], script: str, in_turn: bool) -> None:
        """`in_turn` is false while a job that it would replace may fill the user's limit."""
        code, said = self._run(["sbatch", *self.clusters, "--test-only", *options], script)
        passing = _PASSING.search(said) or (not in_turn and "MaxSubmitJob" in said)
        if code and not passing:
            raise self._failure(said)

    def submit(self, options: Sequence[str], script: str, lock: str) -> str:
        """Returns the job's id. `lock` is held until Slurm has answered, even if we are gone."""
        sbatch = ["flock", lock, "sbatch", *self.clusters, "--parsable", *options]
        said = self._run(sbatch, script)[1]
        if match := re.search(r"(?m)^(\d+)(;\S+)?$", said):
            return match[1]
        if "flock:" in said:
            raise Refusal(
                f"No job was submitted, since a file cannot be locked:\n{quoted(said)}\nName a "
                "machine.slurm.scratch on a file system with locks."
            )
        raise self._failure(said)

    def await_submission(self, lock: str) -> None:
        self._run(["bash", "-c", '[ -e "$0" ] && flock "$0" true', lock])

    def jobs(self, name: str) -> list[Queued]:
        """The user's of that name. Those that have ended are listed for some minutes more."""
        options = ["-h", "--me", "--all", "--states=all", f"--name={name}", "-o", _FIELDS]
        rows = (line.split("|", 7) for line in self._ask("squeue", *options).splitlines())
        return [Queued(*row) for row in rows if len(row) == 8]

    def fate(self, job_id: str) -> str | None:
        """The last state of a job that has left the queue, if the site keeps accounts."""
        code, said = self._run(["sacct", *self.clusters, "-nXP", "-j", job_id, "-o", "state"])
        match = None if code else re.search(r"(?m)^[A-Z_]+\b", said)
        return match[0] if match else None

    def cancel(self, job_ids: Sequence[str]) -> None:
        # It complains of a job that has just ended. The queue tells whether it worked.
        self._run(["scancel", *self.clusters, *job_ids])

    def _option_for(self, cluster: str | None) -> tuple[str, ...]:
        """It takes Slurm's database, which a site with one cluster may not have."""
        config = self._ask("scontrol", "show", "config") if cluster else ""
        own = re.search(r"(?m)^ClusterName\s*= (\S+)", config)
        elsewhere = cluster and not (own and own[1].lower() == cluster.lower())
        return (f"--clusters={cluster}",) if elsewhere else ()

    def _ask(self, program: str, *words: str) -> str:
        code, said = self._run([program, *self.clusters, *words])
        if code:
            kind = Unreachable if _SILENT.search(said) else LlamaliftError
            raise kind(f"Slurm's {program} failed:\n{quoted(said)}")
        return said

    def _failure(self, said: str) -> LlamaliftError:
        if _SILENT.search(said):
            return Unreachable(f"Slurm does not answer:\n{quoted(said)}")
        return Refusal(
            f"Slurm refuses the job:\n{quoted(said)}\nChange machine.slurm or machine.gpus. "
            "`sinfo` on the login node lists the partitions and their limits."
        )

    def _run(self, argv: Sequence[str], stdin: str = "") -> tuple[int, str]:
        lines: list[str] = []
        return self.login.run(argv, [stdin.encode()], lines.append), "\n".join(lines)


def quoted(said: str) -> str:
    return "\n".join(f"  | {line[:300]}" for line in said.strip().splitlines()[-15:])
