"""A stack's Slurm cluster: logging in, and what the queue says of its job."""

import time
from typing import TYPE_CHECKING

from llamalift.clouds.protocol import Status
from llamalift.errors import LlamaliftError
from llamalift.remote.agent import Agent
from llamalift.remote.host import Host
from llamalift.remote.host_keys import HostKeys
from llamalift.remote.ssh_config import find_hops
from llamalift.targets.errors import OtherAccount
from llamalift.targets.slurm.commands import Queued, Slurm
from llamalift.targets.slurm.hosts import JobHost, LoginNode
from llamalift.targets.slurm.sbatch import job_name
from llamalift.values.job import Allocation, Site, SlurmJob
from llamalift.values.machine import Address, Machine

if TYPE_CHECKING:
    from llamalift.remote.ssh import SshHost

_FINAL_STATES = {
    "TIMEOUT": "its time ran out",
    "DEADLINE": "it missed its deadline",
    "PREEMPTED": "it was pre-empted",
    "CANCELLED": "it was cancelled",
    "COMPLETED": "it had no server, and ended by itself",
    "FAILED": "it failed",
    "OUT_OF_MEMORY": "it ran out of memory; raise machine.slurm.memory",
    "NODE_FAIL": "its node failed",
    "BOOT_FAIL": "its node did not boot",
    "REVOKED": "another cluster took it over",
}


def login_host(address: Address | None, keys: HostKeys, timeout: float) -> "SshHost":
    """Return the cluster's login node as a host, which connects at its first use."""
    from llamalift.remote.ssh import SshHost  # paramiko is slow to import

    assert address is not None
    return SshHost(find_hops(address), keys, timeout)


def survey_cluster(host: Host, asked: Allocation) -> tuple[Slurm, Site]:
    """Find what a login has on the cluster, and return that with Slurm's commands for it."""
    site = Slurm(LoginNode(host)).survey(asked)
    return Slurm.at_site(host, site), site


def job_of(machine: Machine) -> SlurmJob:
    """Return the Slurm job of a machine that is one."""
    assert machine.job is not None
    return machine.job


def with_job(machine: Machine, **changes: object) -> Machine:
    """Return the machine with these fields of its Slurm job changed."""
    return machine.model_copy(update={"job": job_of(machine).model_copy(update=changes)})


def node_pin(machine: Machine) -> str:
    """Name the pin of a node's host key by job, since sites install their nodes anew."""
    return f"slurm-{machine.token}"


def stack_folder(site: Site, label: str) -> str:
    """Return the stack's folder on the scratch file system."""
    return f"{site.home}/stacks/{label}"


def job_folder(machine: Machine) -> str:
    """Return the folder of this one launch, in which its job runs."""
    return f"{stack_folder(job_of(machine).site, machine.label)}/{machine.token}"


class Session:
    """One connection to the login node, for one stack's job."""

    def __init__(self, machine: Machine, keys: HostKeys, reconnect_seconds: float = 0) -> None:
        self._machine = machine
        self._job = job_of(machine)
        self._ssh = login_host(machine.address, keys, machine.connect_timeout)
        self.slurm = Slurm.at_site(self._ssh, self._job.site)
        self.folder = stack_folder(self._job.site, machine.label)
        self.agent = Agent(self.slurm.login, machine.label, reconnect_seconds, self.folder)
        """On the login node."""
        self.lock = f"{self.folder}/submitting"
        """Held there while an sbatch waits for its answer."""

    def enter_job(self, machine: Machine) -> Agent:
        """Return the agent inside the job, which must have been seen to run."""
        if not (machine.id and job_of(machine).node):
            raise LlamaliftError(
                f"{machine} was not yet running when `up` last looked.",
                remedy=f"Run `llamalift up -s {machine.stack}`, which waits for it.",
            )
        folder = job_folder(machine)
        host = JobHost(self._ssh, self._job.site, machine.id, folder)
        return Agent(host, machine.label, self.agent.reconnect_seconds, folder, self.agent)

    def list_live_jobs(self) -> list[Queued]:
        """Return all jobs of the stack that have not ended."""
        return [job for job in self._list_jobs() if job.state not in _FINAL_STATES]

    def find_own_job(self) -> Queued | None:
        """Return the job of this very launch. Ids are used again, and its folder never is."""
        if not self._machine.id:
            self.slurm.await_submission(self.lock)
        token = self._machine.token
        found = next((job for job in self._list_jobs() if job.folder.endswith(token)), None)
        if found is None:
            self.require_same_login()
        return found

    def require_same_login(self) -> None:
        """Refuse a login whose queue cannot show the job: a colleague's, or another cluster's."""
        machine = self._machine
        forget = f"If you know that it has ended, run `llamalift down -s {machine.stack} --forget`."
        uid = self.slurm.uid()
        if uid.isdigit() and int(uid) != self._job.site.uid:
            raise OtherAccount(
                f"{machine} was submitted by another login than yours, and may still run.",
                remedy=f"Its owner can run `llamalift down`. {forget}",
            )
        # Either alone is common: a site renews its keys, or purges its scratch file system.
        has_other_key = self._job.login_key not in (None, self.login_key())
        if has_other_key and not self.slurm.has_folder(self.folder):
            raise OtherAccount(
                f"{machine.address} now leads to another cluster than the one that took "
                f"{machine}, which may still run.",
                remedy=f"Check ~/.ssh/config. {forget}",
            )

    def login_key(self) -> str | None:
        """Return the login node's host key, once there has been a connection."""
        return self._ssh.keys.pinned(self._ssh.hops[-1].pin)

    def status_of(self, job: Queued | None) -> Status:
        """Put what the queue lists of the job, or that it lists nothing, in a cloud's terms."""
        if job is None:
            return Status("gone", self._ask_why_gone())
        if job.state in _FINAL_STATES:
            return Status("gone", _FINAL_STATES[job.state])
        if job.state == "RUNNING":
            return Status("running", f"running on {job.node}")
        if job.state in ("COMPLETING", "STAGE_OUT"):
            return Status("stopping", "its time ran out" if job.reason == "TimeLimit" else "ending")
        detail = job.state
        if job.reason != "None":
            detail += f" ({job.reason})"
        if job.state == "PENDING" and job.start[:1].isdigit():
            detail += f", expected to start at {job.start}"
        return Status("booting", detail)

    def close(self) -> None:
        """Close the connection."""
        self._ssh.close()

    def _list_jobs(self) -> list[Queued]:
        return self.slurm.list_jobs(job_name(self._machine.label))

    def _ask_why_gone(self) -> str:
        if not self._machine.id:
            return "it was never submitted"
        late = self._job.ends_at and time.time() >= self._job.ends_at
        guess = "it has ended, at its time limit or before" if late else "Slurm no longer lists it"
        return _FINAL_STATES.get(self.slurm.last_state(self._machine.id) or "", guess)
