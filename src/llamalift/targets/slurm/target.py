"""The target of a Slurm job."""

import math
import shlex
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, closing, contextmanager
from dataclasses import replace

from llamalift.clouds.protocol import Status
from llamalift.errors import BadInput
from llamalift.files import write_whole
from llamalift.plan.plan import Plan
from llamalift.plan.routes.choice import always_compiles
from llamalift.plan.slurm_job import SERVER_OPEN_TO_CLUSTER, allocation_of, why_job_unsuited
from llamalift.project import records
from llamalift.remote.agent import Agent
from llamalift.remote.host_keys import HostKeys
from llamalift.remote.ssh_config import Hop, find_openssh, render_config
from llamalift.spec.stack import Spec
from llamalift.targets.access import SSH_ALIAS, RemoteTarget
from llamalift.targets.protocol import TAKEN_DOWN, FindKept, require_models_reachable
from llamalift.targets.slurm.cancel import cancel_job
from llamalift.targets.slurm.files import FilesOnCluster
from llamalift.targets.slurm.hosts import srun_into
from llamalift.targets.slurm.session import Session, job_of, login_host, node_pin
from llamalift.targets.slurm.start import await_start
from llamalift.targets.slurm.submit import check_job, submit_job
from llamalift.targets.values import AcquireRequest, Released, Traits, Warn
from llamalift.values.machine import Machine, Offer
from llamalift.values.progress import Report

_GUARD_IGNORED = "guard has no effect on a job, which ends after machine.slurm.hours."
_TOO_FEW_CPUS = (
    "The first job compiles llama.cpp, which on a site's default of one CPU can outlast the job. A "
    "build that is cut starts again, so set machine.slurm.cpus."
)


class SlurmTarget(RemoteTarget):
    """A Slurm job, which is reached through its cluster's login node. Its files outlive it."""

    traits = Traits(
        metered=True,
        queued=True,
        noun="job",
        authority="Slurm",
        replacing="cancels the job, and queues another",
    )

    def open_model_files(self, spec: Spec) -> AbstractContextManager[FilesOnCluster]:
        """Open the cluster's files. It logs in only when one is asked for."""
        login = spec.machine.login
        timeout = spec.timeouts.connect
        return closing(FilesOnCluster(login, allocation_of(spec), timeout, self.host_keys()))

    def rank_offers(self, plan: Plan, warn: Warn | None = None) -> list[Offer]:
        """Have Slurm say whether it would take the job. A cluster has no offers."""
        require_models_reachable(plan)
        check_job(plan, self.host_keys(), may_replace=True)
        return []

    def options(
        self, plan: Plan, warn: Warn | None = None, *, agreed: float = math.inf
    ) -> list[Offer]:
        """Make the same checks as `rank_offers`."""
        return self.rank_offers(plan)

    def warnings(self, plan: Plan) -> list[str]:
        """Warn of an unused guard, a server that the cluster can reach, and a slow compile."""
        assert plan.job is not None
        found = []
        if plan.guard.limited:
            found.append(_GUARD_IGNORED)
        if plan.job.exposed:
            found.append(SERVER_OPEN_TO_CLUSTER)
        if always_compiles(plan.engine) and not plan.job.allocation.cpus:
            found.append(_TOO_FEW_CPUS)
        return found

    def why_unsuited(self, machine: Machine, plan: Plan) -> str | None:
        """Compare the login node, and then what the job was submitted with."""
        if reason := super().why_unsuited(machine, plan):
            return reason
        assert plan.job is not None
        return why_job_unsuited(job_of(machine).plan, plan.job)

    def identify(
        self, machine: Machine, report: Report, cancel: threading.Event | None = None
    ) -> Machine | None:
        """Look in the queue for the job of an sbatch whose answer never came, and record it."""
        if machine.phase != "unanswered":
            return machine
        with self._session(machine) as session:
            found = session.find_own_job()
        if found is None:
            return None
        return records.save(self.project, machine.model_copy(update={"id": found.id}))

    def acquire(self, request: AcquireRequest, find_kept: FindKept) -> Machine:
        """Use the recorded job, or else submit one."""
        machine = find_kept()
        if machine is None:
            request.require_agreed()
            machine = submit_job(self, request)
        return self.make_ready(request, machine)

    def make_ready(self, request: AcquireRequest, machine: Machine) -> Machine:
        """Wait until the job runs and takes commands."""
        return await_start(self, request, machine)

    def _own_settings(self, machine: Machine, plan: Plan) -> dict[str, object]:
        job = job_of(machine)
        # All else in the job's plan is what it was submitted with.
        if plan.job:
            job_plan = job.plan.model_copy(update={"exposed": plan.job.exposed})
            job = job.model_copy(update={"plan": job_plan})
        return {"address": plan.machine.login, "job": job}

    def status(self, machine: Machine) -> Status:
        """Ask the queue."""
        with self._session(machine) as session:
            return session.status_of(session.find_own_job())

    def may_still_run(self, machine: Machine) -> bool:
        """Ask only within the job's time limit, since the cluster may be out of reach.

        A job that has no server ends by itself.
        """
        is_within_limit = time.time() < (self.ends_at(machine) or 0)
        return bool(machine.id) and is_within_limit and not self.has_ended(machine)

    def ends_at(self, machine: Machine) -> float | None:
        """Return the job's time limit, once it has started."""
        return job_of(machine).ends_at

    def host_keys(self) -> HostKeys:
        """Return the user's pins and not the project's, which `plan` would have to create."""
        return HostKeys.of_user(accept_changed=self.intent.accept_host_key)

    def hops(self, machine: Machine) -> tuple[Hop, ...]:
        """Return the way to the last host before the server that takes SSH."""
        hops = super().hops(machine)
        job = job_of(machine)
        if job.plan.exposed or not job.node_address:
            return hops
        # The nodes share the login node's home, and so take the same key.
        login = hops[-1]
        node = Hop(
            job.node_address, 22, login.user, node_pin(machine), login.key_files, login.agent
        )
        return (*hops, replace(node, identities_only=login.identities_only))

    @contextmanager
    def open(self, machine: Machine, reconnect_seconds: float = 0) -> Iterator[Agent]:
        """Open the agent inside the job."""
        with self._session(machine, reconnect_seconds) as session:
            yield session.enter_job(machine)

    @contextmanager
    def open_logs(self, machine: Machine) -> Iterator[Agent]:
        """Open the agent on the login node, since a job's logs outlive it."""
        with self._session(machine) as session:
            yield session.agent

    def shell(self, machine: Machine, command: Sequence[str], *, is_terminal: bool) -> list[str]:
        """Go through srun, which gives the shell the job's GPUs and needs no SSH to the node."""
        ssh = self._login_command(machine)
        srun = srun_into(job_of(machine).site, str(machine.id))
        bash = ["bash", "-l"]
        if command:
            bash += ["-c", " ".join(command)]
        elif is_terminal:
            ssh.append("-t")
            srun.append("--pty")
        return [*ssh, "--", SSH_ALIAS, shlex.join([*srun, *bash])]

    def extend(self, machine: Machine, seconds: float) -> str | None:
        """Refuse, since a user cannot raise a job's time limit."""
        raise BadInput(
            f"Only the cluster's staff can give {machine} more time.",
            remedy="Raise machine.slurm.hours, and run `llamalift up --replace`.",
        )

    def end(
        self, machine: Machine, report: Report, reason: str = TAKEN_DOWN, *, is_latest: bool = True
    ) -> Released:
        """Cancel the job. The models and engines stay."""
        cancelled = cancel_job(machine, self.host_keys(), report, whole_stack=is_latest)
        released = Released(machine)
        released.warn(cancelled.warning)
        return released

    def _describe_running(self, machine: Machine) -> str:
        return f"Job {machine.id} is still in the queue or running, on your account."

    def describe_release(self, machine: Machine) -> str:
        """Name the job."""
        return f"cancel {machine}"

    def describe_released(self, released: Released) -> str:
        """Say that the job has ended, and where the models stay."""
        home = job_of(released.machine).site.home
        return f"Slurm confirms that {released.machine} has ended. The models stay in {home}."

    def _session(self, machine: Machine, reconnect_seconds: float = 0) -> "closing[Session]":
        return closing(Session(machine, self.host_keys(), reconnect_seconds))

    def _login_command(self, machine: Machine) -> list[str]:
        """Return OpenSSH with a configuration that has the login node under `SSH_ALIAS`."""
        timeout = machine.connect_timeout
        with closing(login_host(machine.address, self.host_keys(), timeout)) as host:
            host.connection()
        config = self._ssh_file(machine, "login")
        write_whole(config, render_config(host.hops, host.keys.path, timeout, config))
        return [find_openssh(), "-F", str(config)]
