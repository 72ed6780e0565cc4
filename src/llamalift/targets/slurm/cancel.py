"""Ending a stack's Slurm job."""

from contextlib import closing
from typing import NamedTuple

from llamalift.debug import log_swallowed
from llamalift.errors import LlamaliftError
from llamalift.onhost.slurm import login_node
from llamalift.remote.host_keys import HostKeys
from llamalift.targets.errors import OtherAccount
from llamalift.targets.polling import poll
from llamalift.targets.slurm.session import Session, node_pin
from llamalift.values.machine import Machine
from llamalift.values.progress import Progress, Report, duration


class CancelledJob(NamedTuple):
    """What is left to tell of a job that has ended."""

    output: str = ""
    """The end of what it wrote."""
    warning: str | None = None


def cancel_job(
    machine: Machine, keys: HostKeys, report: Report, *, whole_stack: bool
) -> CancelledJob:
    """Cancel the job, and wait until it has ended. The models and engines stay.

    With `whole_stack`, any other job of the stack's goes too, and so does the stack's folder.
    """
    with closing(Session(machine, keys)) as session:
        try:
            session.require_same_login()
            if machine.phase == "unanswered":
                session.slurm.await_submission(session.lock)
            cancel_live_jobs(session, machine, report, None if whole_stack else machine.token)
        except OtherAccount:
            raise
        except LlamaliftError as error:
            raise LlamaliftError(
                f"{error}\nSo {machine} may go on until its time limit.",
                remedy=f"Run `llamalift down -s {machine.stack}` again; with --forget if the "
                "cluster is gone for good.",
            ) from None
        keys.pin(node_pin(machine), None)
        return _delete_folder(session) if whole_stack else CancelledJob()


def cancel_live_jobs(session: Session, machine: Machine, report: Report, token: str | None) -> None:
    """Cancel the stack's jobs, or that of the launch with this token, until none is listed."""
    for _ in poll(machine.stop_timeout, 3):
        live = [job for job in session.list_live_jobs() if job.folder.endswith(token or "")]
        if not live:
            return
        report(Progress(f"cancelling job {live[0].id}: it is {live[0].state}"))
        session.slurm.cancel([job.id for job in live])
    raise LlamaliftError(f"Slurm still lists the job after {duration(machine.stop_timeout)}.")


def _delete_folder(session: Session) -> CancelledJob:
    try:
        if not session.agent.install(create=False):
            return CancelledJob()
        return CancelledJob(session.agent.call(login_node.clear_stack_folder))
    except LlamaliftError as error:
        # The job has ended, which a full or failing file system must not hide.
        log_swallowed(error)
        return CancelledJob(warning=f"warning: {session.folder} could not be deleted. {error}")
