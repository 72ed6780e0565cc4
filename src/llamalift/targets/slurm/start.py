"""From a submitted Slurm job until it runs and takes commands."""

import re
import time
from contextlib import closing

from llamalift.debug import log_swallowed, suppress
from llamalift.errors import LlamaliftError
from llamalift.onhost.slurm import login_node
from llamalift.project import records
from llamalift.remote.host import Unreachable
from llamalift.targets.access import RemoteTarget
from llamalift.targets.errors import StillBilling
from llamalift.targets.polling import poll
from llamalift.targets.slurm.cancel import cancel_job
from llamalift.targets.slurm.commands import Queued, quote_output
from llamalift.targets.slurm.session import Session, job_of, with_job
from llamalift.targets.values import AcquireRequest
from llamalift.values.machine import Machine
from llamalift.values.progress import Progress, Report, duration

# Slurm may take such a job, and then leaves it in the queue for ever.
_HOPELESS = re.compile(
    r"PartitionTimeLimit|BadConstraints|Invalid(Account|QOS)|\w+NotAllowed|"
    r"(QOS|Assoc)(Max\w+Per(Job|Node)\w*|Min\w+)"
)


class _JobOver(LlamaliftError):
    """The job has ended, or will never start."""


def await_start(target: RemoteTarget, request: AcquireRequest, machine: Machine) -> Machine:
    """Return the job, ready and recorded. On failure it is cancelled, or the error says not."""
    machine = target.with_settings(machine, request.plan)
    try:
        with closing(Session(machine, target.host_keys())) as session:
            placed = _await_node(request, session, machine)
            machine = _await_agent(request, session, placed)
    except Exception as error:  # a bug in llamalift must not hide the job either
        raise _give_up(target, request, machine, error) from None
    try:
        target.log_in(machine)
    except Unreachable as error:
        log_swallowed(error)
        request.warn(
            f"warning: `connect` cannot reach the job's node. {error} If the site forbids SSH to "
            "its nodes, set machine.slurm.ssh_to_nodes: false, and run `up` again."
        )
    return records.save(request.project, machine.model_copy(update={"ready": True}))


def _give_up(
    target: RemoteTarget, request: AcquireRequest, machine: Machine, error: Exception
) -> LlamaliftError:
    """Cancel the job unless the next `up` can resume it, and return the error to raise."""
    if not (isinstance(error, _JobOver) or request.plan.guard.on_failure == "destroy"):
        waiting = records.save(request.project, machine.model_copy(update={"ready": False}))
        return StillBilling(waiting, error, target.billing_notice(waiting))
    output = cancel_job(machine, target.host_keys(), request.report, whole_stack=True).output
    records.forget(request.project, machine)
    failure = LlamaliftError(str(error))
    if output.strip():
        failure.note(f"The end of its output.log:\n{quote_output(output)}")
    failure.note("No job is left.")
    return failure


def _await_node(request: AcquireRequest, session: Session, machine: Machine) -> Machine:
    """Wait until the job runs, and return it with its node and its time limit."""
    limit = request.plan.timeouts.stock
    for waited in poll(limit, 15, request.cancel, first=0.5):
        try:
            job = _find_running(session, machine, request.report, waited)
        except Unreachable as error:
            # A laptop may sleep through a long queue.
            log_swallowed(error)
            request.report(Progress(" ".join(str(error).split())))
            continue
        if job:
            session.agent.install()
            name = session.slurm.node_address(job.node)
            address = session.agent.call(login_node.look_up_address, name=name)
            ends_at = time.time() + job.seconds_left if job.seconds_left else job.seconds_left
            return with_job(machine, node=job.node, node_address=address, ends_at=ends_at)
    raise LlamaliftError(
        f"{machine} has not started in {duration(limit)}.", remedy="Raise timeouts.stock."
    )


def _await_agent(request: AcquireRequest, session: Session, machine: Machine) -> Machine:
    """Wait until the job's main process answers, and return the job with its server's port."""
    agent = session.enter_job(machine)
    limit = request.plan.timeouts.ssh
    failure = None
    for waited in poll(limit, 3, request.cancel, first=0.3):
        try:
            agent.install()
            port = job_of(machine).port or agent.call(login_node.draw_port)
            return with_job(machine, port=port)
        except LlamaliftError as error:
            log_swallowed(error)
            failure = error
        with suppress(Unreachable):
            _find_running(session, machine, request.report, waited)
    raise LlamaliftError(f"srun has not reached {machine} in {duration(limit)}. {failure}")


def _find_running(
    session: Session, machine: Machine, report: Report, waited: float
) -> Queued | None:
    """Return the job if it runs, and None while it waits. Raise `_JobOver` if it never will."""
    job = session.find_own_job()
    status = session.status_of(job)
    if job is None or not status.alive:
        remedy = ""
        if job and job.state == "FAILED":
            remedy = "If it wrote no output, check that its node has machine.slurm.scratch."
        raise _JobOver(f"{machine} ended before it was ready: {status.detail}.", remedy=remedy)
    # Of several partitions, the reason is only one's.
    if job.state == "PENDING" and "," not in job.partition and _HOPELESS.fullmatch(job.reason):
        raise _JobOver(
            f"Slurm would never start {machine}: its reason is {job.reason}.",
            remedy="Ask for less in machine.slurm, or for another partition or account.",
        )
    report(Progress(f"job {machine.id} is {status.detail}, {duration(waited)}"))
    return job if status.state == "running" else None
