"""Submitting a stack's Slurm job: the models first, so that no hour of it goes to a download."""

import secrets
import time
from contextlib import closing

from llamalift.errors import Cancelled
from llamalift.onhost.slurm import job_main, login_node
from llamalift.plan.plan import Plan
from llamalift.project import records
from llamalift.provision import deploy
from llamalift.remote.host_keys import HostKeys
from llamalift.targets.access import RemoteTarget
from llamalift.targets.slurm import sbatch
from llamalift.targets.slurm.cancel import cancel_live_jobs
from llamalift.targets.slurm.commands import JobRefused
from llamalift.targets.slurm.session import (
    Session,
    job_folder,
    login_host,
    survey_cluster,
    with_job,
)
from llamalift.targets.values import AcquireRequest
from llamalift.values.job import Site, SlurmJob
from llamalift.values.machine import Machine
from llamalift.values.progress import Progress


def check_job(plan: Plan, keys: HostKeys, *, may_replace: bool) -> tuple[Site, str]:
    """Have Slurm say whether it would take the job. Return the site, and its kinds of GPU.

    With `may_replace`, the stack may still have a job that this one would take the place of.
    """
    assert plan.job is not None
    asked = plan.job.allocation
    with closing(login_host(plan.machine.login, keys, plan.timeouts.connect)) as host:
        slurm, site = survey_cluster(host, asked)
        gres = slurm.gres(asked.partition) if asked.gpu else ""
        options = sbatch.options(plan.job, "test", "/", gres)
        try:
            slurm.test_job(options, sbatch.script((), ["true"]), may_replace=may_replace)
        except JobRefused as error:
            # Slurm seldom says which of these is too much.
            raise JobRefused(f"{error} The job asked for {plan.job}.") from None
    return site, gres


def submit_job(target: RemoteTarget, request: AcquireRequest) -> Machine:
    """Fetch the models and submit the job, which is recorded before sbatch is run."""
    project = request.project
    plan = request.plan
    assert plan.job is not None
    keys = target.host_keys()
    site, gres = check_job(plan, keys, may_replace=False)
    known = {"token": secrets.token_hex(8), "job": SlurmJob(plan=plan.job, site=site)}
    machine = request.new_machine(plan.machine.clouds[0]).model_copy(update=known)
    machine = target.with_settings(machine, plan)
    with closing(Session(machine, keys, deploy.reconnect_seconds(plan))) as session:
        agent = session.agent
        agent.cancel = request.cancel
        records.save(project, machine)
        # The stack may have a job whose record was lost.
        session.slurm.await_submission(session.lock)
        cancel_live_jobs(session, machine, request.report, token=None)
        agent.install()
        machine = with_job(machine, login_key=session.login_key())
        agent.call(login_node.prepare_job_folder, token=machine.token)
        request.warn(f"models: {deploy.fetch_models(agent, request.for_models())}")
        if request.cancel.is_set():
            raise Cancelled
        folder = job_folder(machine)
        command = job_main.build_command(site.python, agent.program, folder, plan.timeouts.boot)
        options = sbatch.options(plan.job, machine.label, folder, gres)
        script = sbatch.script(plan.job.allocation.modules, command)
        request.report(Progress("submitting the job"))
        sent = records.save(project, machine.model_copy(update={"launched_at": time.time()}))
        try:
            job_id = session.slurm.submit(options, script, session.lock)
        except JobRefused:
            records.save(project, machine)
            raise
    return records.save(project, sent.model_copy(update={"id": job_id}))
