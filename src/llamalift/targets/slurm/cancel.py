"""Ending a stack's Slurm job."""

from contextlib import closing
from typing import NamedTuple

from llamalift.errors import LlamaliftError
from llamalift.remote.host_keys import HostKeys
from llamalift.targets.polling import ticks
from llamalift.targets.rented.accounts import OtherAccount
from llamalift.targets.slurm.session import Session, node_pin
from llamalift.values.machine import Machine
from llamalift.values.progress import Progress, Report, duration


class Ended(NamedTuple):
    output: str = ""
    """The end of it."""
    warning: str | None = None


def cancel_job(machine: Machine, report: Report, whole_stack: bool = True) -> Ended:
    """The models and engines stay.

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
        try:
            found = whole_stack and session.agent.install(create=False)
            return Ended(session.agent.call("clear_job") if found else "")
        except LlamaliftError as error:
            # The job has ended, which a full or failing file system must not hide.
            return Ended(warning=f"warning: {session.folder} could not be deleted. {error}")


def cancel_all(session: Session, machine: Machine, report: Report, token: str | None) -> None:
    """The stack's jobs, or that of one launch. Returns once Slurm has no such job."""
    for _ in ticks(machine.stop_timeout, 3):
        live = [job for job in session.live() if job.folder.endswith(token or "")]
        if not live:
            return
        report(Progress(f"cancelling job {live[0].id}: it is {live[0].state}"))
        session.slurm.cancel([job.id for job in live])
    raise LlamaliftError(f"Slurm still lists the job after {duration(machine.stop_timeout)}.")
