"""Getting a stack its Slurm job: the models first, so that no hour of it goes to a download."""

import re
import secrets
import time
from contextlib import closing

from llamalift.debug import suppress
from llamalift.errors import Cancelled, LlamaliftError
from llamalift.onhost.slurm import job_main
from llamalift.planner.preflight import check_job
from llamalift.project import records
from llamalift.provision import deploy
from llamalift.remote.host import Unreachable
from llamalift.targets.polling import ticks
from llamalift.targets.rented.boot import StillBilling
from llamalift.targets.rented.launch import Request, with_settings
from llamalift.targets.slurm import sbatch
from llamalift.targets.slurm.cancel import cancel_all, cancel_job
from llamalift.targets.slurm.commands import Queued, Refusal, quoted
from llamalift.targets.slurm.session import Session, job_folder, tunnel_host
from llamalift.values.job import Job
from llamalift.values.machine import Machine
from llamalift.values.progress import Progress, duration

# Slurm may take such a job, and then leaves it in the queue for ever.
_HOPELESS = re.compile(
    r"PartitionTimeLimit|BadConstraints|Invalid(Account|QOS)|\w+NotAllowed|"
    r"(QOS|Assoc)(Max\w+Per(Job|Node)\w*|Min\w+)"
)


class _Over(LlamaliftError):
    """The job has ended, or will never start."""


def submit(request: Request) -> Machine:
    project, plan = request.project, request.plan
    assert plan.job is not None
    site, gres = check_job(plan, in_turn=True)
    known = {"token": secrets.token_hex(8), "job": Job(plan=plan.job, site=site)}
    machine = with_settings(request.blank("slurm").model_copy(update=known), plan)
    with closing(Session(machine, deploy.reconnect_seconds(plan))) as session:
        agent = session.agent
        agent.cancel = request.cancel
        records.save(project, machine)
        # Such as one whose record was lost.
        session.slurm.await_submission(session.lock)
        cancel_all(session, machine, request.report, None)
        agent.install()
        machine = _with(machine, login_key=session.login_key())
        agent.call("prepare_job", token=machine.token)
        request.warn(f"models: {deploy.fetch_models(agent, plan, request.report)}")
        if request.cancel.is_set():
            raise Cancelled
        folder = job_folder(machine)
        command = job_main.command(site.python, agent.program, folder, plan.timeouts.boot)
        options = sbatch.options(plan.job, machine.label, folder, gres)
        script = sbatch.script(plan.job.allocation.modules, command)
        request.report(Progress("submitting the job"))
        sent = records.save(project, machine.model_copy(update={"launched_at": time.time()}))
        try:
            job_id = session.slurm.submit(options, script, session.lock)
        except Refusal:
            records.save(project, machine)
            raise
    return records.save(project, sent.model_copy(update={"id": job_id}))


def find_submitted(request: Request, machine: Machine) -> Machine | None:
    """The job of an sbatch whose answer we never got."""
    with closing(Session(machine)) as session:
        found = session.own()
    if found is None:
        return None
    return records.save(request.project, machine.model_copy(update={"id": found.id}))


def enter(request: Request, machine: Machine) -> Machine:
    """Wait until the job runs and takes commands."""
    project, plan = request.project, request.plan
    machine = with_settings(machine, plan)
    try:
        with closing(Session(machine)) as session:
            machine = _await_resident(request, session, _await_node(request, session, machine))
    except Exception as error:  # a bug of ours must not hide the job either
        if not (isinstance(error, _Over) or plan.guard.on_failure == "destroy"):
            waiting = machine.model_copy(update={"ready": False})
            raise StillBilling(records.save(project, waiting), error) from None
        output = cancel_job(machine, request.report).output
        records.forget(project, machine)
        log = f"\nThe end of its output.log:\n{quoted(output)}" if output.strip() else ""
        raise LlamaliftError(f"{error}{log}\nNo job is left.") from None
    _check_ssh(request, machine)
    return records.save(project, machine.model_copy(update={"ready": True}))


def _running(session: Session, machine: Machine, request: Request, waited: float) -> Queued | None:
    status = session.status(job := session.own())
    if job is None or not status.alive:
        unshared = " If it wrote no output, check that its node has machine.slurm.scratch."
        failed = job is not None and job.state == "FAILED"
        raise _Over(f"{machine} ended before it was ready: {status.detail}.{unshared * failed}")
    # Of several partitions, the reason is only one's.
    if job.state == "PENDING" and "," not in job.partition and _HOPELESS.fullmatch(job.reason):
        raise _Over(
            f"Slurm would never start {machine}: its reason is {job.reason}. Ask for less in "
            "machine.slurm, or for another partition or account."
        )
    request.report(Progress(f"job {machine.id} is {status.detail}, {duration(waited)}"))
    return job if status.state == "running" else None


def _await_node(request: Request, session: Session, machine: Machine) -> Machine:
    assert machine.job is not None
    limit = request.plan.timeouts.stock
    for waited in ticks(limit, 15, request.cancel, first=0.5):
        try:
            job = _running(session, machine, request, waited)
        except Unreachable as error:
            # A laptop may sleep through a long queue.
            request.report(Progress(" ".join(str(error).split())))
            continue
        if job:
            session.agent.install()
            address = session.agent.call("address_of", name=session.slurm.node_address(job.node))
            ends_at = job.seconds_left and time.time() + job.seconds_left
            return _with(machine, node=job.node, node_address=address, ends_at=ends_at)
    raise LlamaliftError(f"{machine} has not started in {duration(limit)}. Raise timeouts.stock.")


def _await_resident(request: Request, session: Session, machine: Machine) -> Machine:
    assert machine.job is not None
    agent, limit, failure = session.inside(machine), request.plan.timeouts.ssh, None
    for waited in ticks(limit, 3, request.cancel, first=0.3):
        try:
            agent.install()
            return _with(machine, port=machine.job.port or agent.call("draw_port"))
        except LlamaliftError as error:
            failure = error
        with suppress(Unreachable):
            _running(session, machine, request, waited)
    raise LlamaliftError(f"srun has not reached {machine} in {duration(limit)}. {failure}")


def _check_ssh(request: Request, machine: Machine) -> None:
    try:
        with closing(tunnel_host(machine)) as host:
            host.connection()
    except Unreachable as error:
        request.warn(
            f"warning: `connect` cannot reach the job's node. {error} If the site forbids SSH to "
            "its nodes, set machine.slurm.ssh_to_nodes: false, and run `up` again."
        )


def _with(machine: Machine, **known: object) -> Machine:
    assert machine.job is not None
    return machine.model_copy(update={"job": machine.job.model_copy(update=known)})
