"""A stack's Slurm cluster: logging in, and what the queue says of its job."""

import time
from contextlib import closing
from dataclasses import replace
from typing import TYPE_CHECKING

from llamalift.clouds.protocol import Status
from llamalift.errors import LlamaliftError
from llamalift.remote.agent import Agent
from llamalift.remote.host_keys import HostKeys
from llamalift.remote.ssh_config import Hop, find_route
from llamalift.targets.rented.accounts import OtherAccount
from llamalift.targets.slurm.commands import Queued, Slurm
from llamalift.targets.slurm.hosts import JobHost, LoginNode
from llamalift.targets.slurm.sbatch import job_name
from llamalift.values.job import Allocation, Site
from llamalift.values.machine import Address, Machine

if TYPE_CHECKING:
    from llamalift.remote.ssh import SshHost

_ENDINGS = {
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


def login_host(address: Address | None, timeout: float) -> "SshHost":
    """Its keys are pinned for the user and not the project: `plan` and `status` need no more."""
    from llamalift.remote.ssh import SshHost

    assert address is not None
    return SshHost(find_route(address), HostKeys.of_user(), timeout)


def tunnel_host(machine: Machine) -> "SshHost":
    """The last host on the way to the server that takes SSH."""
    assert machine.job is not None
    host = login_host(machine.address, machine.connect_timeout)
    if machine.job.node_address and not machine.job.plan.exposed:
        host.route = (*host.route, _node_hop(host.route[-1], machine))
    return host


def node_pin(machine: Machine) -> str:
    """By job, since sites install their nodes anew."""
    return f"slurm-{machine.token}"


def stack_folder(site: Site, label: str) -> str:
    return f"{site.home}/stacks/{label}"


def job_folder(machine: Machine) -> str:
    assert machine.job is not None
    return f"{stack_folder(machine.job.site, machine.label)}/{machine.token}"


class Session:
    """One connection to the login node, for one stack's job."""

    def __init__(self, machine: Machine, reconnect_seconds: float = 0) -> None:
        assert machine.job is not None
        site, self._ssh = machine.job.site, login_host(machine.address, machine.connect_timeout)
        self._machine, self._job = machine, machine.job
        self.slurm = Slurm(LoginNode(self._ssh, site.python), site.clusters)
        self.folder = folder = stack_folder(site, machine.label)
        self.agent = Agent(self.slurm.login, machine.label, reconnect_seconds, folder)
        """On the login node."""
        self.lock = f"{folder}/submitting"

    def inside(self, machine: Machine) -> Agent:
        if not (machine.id and machine.job and machine.job.node):
            raise LlamaliftError(
                f"{machine} was not yet running when `up` last looked. Run `llamalift up -s "
                f"{machine.stack}`, which waits for it."
            )
        host = JobHost(self._ssh, self._job.site, machine.id, folder := job_folder(machine))
        return Agent(host, machine.label, self.agent.reconnect_seconds, folder, self.agent)

    def live(self) -> list[Queued]:
        """All jobs of the stack that have not ended."""
        return [job for job in self._listed() if job.state not in _ENDINGS]

    def own(self) -> Queued | None:
        """The job of this very launch. Ids are used again, and its folder never is."""
        if not self._machine.id:
            self.slurm.await_submission(self.lock)
        token = self._machine.token
        found = next((job for job in self._listed() if job.folder.endswith(token)), None)
        if found is None:
            self.require_same_login()
        return found

    def require_same_login(self) -> None:
        """Refuse a login whose queue cannot show the job: a colleague's, or another cluster's."""
        if (uid := self.slurm.uid()).isdigit() and int(uid) != self._job.site.uid:
            raise OtherAccount(
                f"{self._machine} was submitted by another login than yours, and may still run. "
                "Its owner can run `llamalift down`. If you know that it has ended, run "
                f"`llamalift down -s {self._machine.stack} --forget`."
            )
        # Either alone is common: a site renews its keys, or purges its scratch file system.
        other_key = self._job.login_key not in (None, self.login_key())
        if other_key and not self.slurm.has_folder(self.folder):
            raise OtherAccount(
                f"{self._machine.address} now leads to another cluster than the one that took "
                f"{self._machine}, which may still run. Check ~/.ssh/config. If you know that it "
                f"has ended, run `llamalift down -s {self._machine.stack} --forget`."
            )

    def login_key(self) -> str | None:
        """Return the login node's host key, once there has been a connection."""
        return self._ssh.keys.pinned(self._ssh.route[-1].pin)

    def status(self, job: Queued | None) -> Status:
        if job is None:
            return Status("gone", self._why_gone())
        if job.state in _ENDINGS:
            return Status("gone", _ENDINGS[job.state])
        if job.state == "RUNNING":
            return Status("running", f"running on {job.node}")
        if job.state in ("COMPLETING", "STAGE_OUT"):
            return Status("stopping", "its time ran out" if job.reason == "TimeLimit" else "ending")
        reason = f" ({job.reason})" * (job.reason != "None")
        expected = f", expected to start at {job.start}" * job.start[:1].isdigit()
        return Status("booting", f"{job.state}{reason}{expected * (job.state == 'PENDING')}")

    def close(self) -> None:
        self._ssh.close()

    def _listed(self) -> list[Queued]:
        return self.slurm.jobs(job_name(self._machine.label))

    def _why_gone(self) -> str:
        if not self._machine.id:
            return "it was never submitted"
        late = self._job.ends_at and time.time() >= self._job.ends_at
        guess = "it has ended, at its time limit or before" if late else "Slurm no longer lists it"
        return _ENDINGS.get(self.slurm.fate(self._machine.id) or "", guess)


def job_status(machine: Machine) -> Status:
    with closing(Session(machine)) as session:
        return session.status(session.own())


def survey(host: "SshHost", asked: Allocation) -> tuple[Slurm, Site]:
    slurm = Slurm(LoginNode(host))
    return slurm.at(site := slurm.survey(asked)), site


def _node_hop(login: Hop, machine: Machine) -> Hop:
    """The nodes share the login node's home, and so take the same key."""
    assert machine.job is not None
    address = str(machine.job.node_address)
    node = Hop(address, 22, login.user, node_pin(machine), login.key_files, login.agent)
    return replace(node, identities_only=login.identities_only)
