"""Ending a stack's Slurm job."""

from contextlib import closing, suppress

from llamalift.errors import LlamaliftError
from llamalift.project.accounts import OtherAccount
from llamalift.project.cluster import Session, node_pin
from llamalift.project.polling import ticks
from llamalift.provision.host_keys import HostKeys
from llamalift.values.machine import Machine
from llamalift.values.progress import Progress, Report, duration


def cancel_job(machine: Machine, report: Report, whole_stack: bool = True) -> str:
    """Returns the end of its output. The models and engines stay.

    With `whole_stack`, any other job of the stack's goes too, and so does the stack's folder.
    """
    with closing(Session(machine)) as session:
        try:
            session.require_same_login()
            if machine.unanswered:
                session.slurm.await_submission(session.lock)
            cancel_all(session, machine, report, None if whole_stack else machine.token)
        except OtherAccount:
            raise
        except LlamaliftError as error:
            raise LlamaliftError(
                f"{error}\nSo {machine} may go on until its time limit. Run `llamalift down -s "
                f"{machine.stack}` again; with --forget if the cluster is gone for good."
            ) from None
        HostKeys.of_user().pin(node_pin(machine), None)
        # The job has ended, which a full or failing scratch file system must not hide.
        with suppress(LlamaliftError):
            if whole_stack and session.agent.install(create=False):
                return str(session.agent.call("clear_job"))
        return ""


def cancel_all(session: Session, machine: Machine, report: Report, token: str | None) -> None:
    """The stack's jobs, or that of one launch. Returns once Slurm has no such job."""
    for _ in ticks(machine.stop_timeout, 3):
        live = [job for job in session.live() if job.folder.endswith(token or "")]
        if not live:
            return
        report(Progress(f"cancelling job {live[0].id}: it is {live[0].state}"))
        session.slurm.cancel([job.id for job in live])
    raise LlamaliftError(f"Slurm still lists the job after {duration(machine.stop_timeout)}.")
