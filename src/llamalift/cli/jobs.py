"""`run`. Standard output is the job's alone, unless --json claims it."""

import os
import re
import sys
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from llamalift.cli.render.hints import command
from llamalift.cli.render.output import Output
from llamalift.debug import suppress
from llamalift.errors import BadInput, Cancelled, LlamaliftError
from llamalift.plan.plan import Plan
from llamalift.plan.work import loss_warning, why_host_cannot_stop
from llamalift.provision import jobs
from llamalift.provision.jobs import Follower, Run
from llamalift.remote.agent import Agent
from llamalift.remote.host import Unreachable
from llamalift.spec.stack import Timeouts
from llamalift.storage import kept
from llamalift.targets.final_copy import NotKept
from llamalift.values.progress import ignore
from llamalift.workflows.reach import Ended, Reach

_CLOUD_SECONDS = 15


class _Aside(Output):
    """For a command within ours: all that it says goes to standard error."""

    def __init__(self) -> None:
        super().__init__(as_json=True)

    def result(self, data: Mapping[str, Any]) -> None:
        """The job's is the one result."""


def start(
    output: Output, reach: Reach, argv: list[str], env: list[str], then_down: bool, detach: bool
) -> int:
    variables = dict(map(_variable, env))
    plan, proof, key = reach.served()
    if then_down and plan.machine.protect:
        raise BadInput("The stack sets machine.protect, so --then down could not stop it.")
    obstacle = why_host_cannot_stop(plan.machine, plan.guard, plan.keep)
    with _agent(reach) as agent:
        _renew_signatures(output, agent, plan)
        then = "down" if then_down else None
        number = jobs.start(
            agent, plan, proof, key, argv, variables, then, then_down and not obstacle
        )
        if then_down and obstacle and plan.machine.rented:
            output.note(
                f"warning: {obstacle}, so it bills until this computer sees the job end. If you "
                f"leave, come back with `{_again(reach, 'attach', number)}`."
            )
        if then_down and plan.job:
            output.note(
                "warning: the Slurm job goes on until this computer sees your command end. If you "
                f"leave, come back with `{_again(reach, 'attach', number)}`."
            )
        if loss := loss_warning(plan.machine, plan.guard, plan.keep):
            output.note(f"warning: the guard's limits hold also after the job. {loss}")
        if detach:
            output.note(f"Job {number} runs. `{_again(reach, 'attach', number)}` shows it.")
            output.result(jobs.choose(jobs.listing(agent), number).plain())
            return 0
        run = _follow(output, reach, agent, number, then_down)
    return _finish(output, reach, run, bool(run.then))


def attach(output: Output, reach: Reach, number: int | None, then_down: bool) -> int:
    with _agent(reach) as agent:
        run = jobs.choose(jobs.listing(agent), number)
        output.note(f"Job {run.job}: {run}")
        run = _follow(output, reach, agent, run.job, then_down or bool(run.then))
    return _finish(output, reach, run, then_down or bool(run.then))


def stop(output: Output, reach: Reach, number: int | None) -> None:
    with reach.agent() as agent:
        before = jobs.choose(jobs.listing(agent), number)
        run = Run(**agent.call("stop_run", ignore, number=before.job))
    output.say(f"Job {run.job}: {run}")
    if before.then:
        down = command(reach.project, reach.stack, "down")
        output.note(f"Its --then down is called off, so the machine runs until `{down}`.")
    output.result(run.plain())


def show(output: Output, reach: Reach) -> None:
    with reach.agent() as agent:
        found = jobs.listing(agent)
    if found:
        output.table({str(run.job): run for run in found})
    else:
        output.say("This machine has had no job.")
    output.result({"jobs": [run.plain() for run in found]})


def _variable(text: str) -> tuple[str, str]:
    name, given, value = text.partition("=")
    if not re.fullmatch(r"[A-Za-z_]\w*", name):
        raise BadInput("--env takes NAME, to pass on a variable of yours, or NAME=VALUE.")
    if not given and name not in os.environ:
        raise BadInput(f"--env {name}: that variable is not set. Export it, or write NAME=VALUE.")
    return name, value if given else os.environ[name]


def _renew_signatures(output: Output, agent: Agent, plan: Plan) -> None:
    if plan.keep and plan.keep.bucket:
        try:
            agent.call(
                "keep_renew", settings=kept.sign_host_settings(plan.keep, plan.timeouts.stall)
            )
        except LlamaliftError as error:
            output.note(f"warning: the host's access to the bucket was not renewed. {error}")


def _follow(output: Output, reach: Reach, agent: Agent, number: int, then_down: bool) -> Run:
    def write(stream: int, data: bytes) -> None:
        target = sys.stdout if stream == 1 and not output.as_json else sys.stderr
        # A reader that has had enough must not leave the machine running.
        with suppress(*[BrokenPipeError] * then_down):
            target.buffer.write(data)
            target.buffer.flush()

    try:
        run = _persist(output, reach, agent, Follower(agent, number, write), then_down)
        while then_down and (busy := [each for each in jobs.listing(agent) if each.running]):
            output.note(f"The stop waits for job {busy[0].job}: {busy[0]}")
            _persist(output, reach, agent, Follower(agent, busy[0].job, lambda *_: None), True)
    except (KeyboardInterrupt, Unreachable) as error:
        stays = " The machine has not been stopped." * then_down
        raise (Cancelled if isinstance(error, KeyboardInterrupt) else Unreachable)(
            f"{str(error) or 'Interrupted.'} Job {number} goes on.{stays} Return to it with "
            f"`llamalift run -s {reach.stack} --attach`, or end it with --stop."
        ) from None
    return run


def _persist(output: Output, reach: Reach, agent: Agent, follower: Follower, ever: bool) -> Run:
    """With a stop to make afterwards it never gives up, while the machine lives."""
    while True:
        with suppress(Unreachable):
            return follower.follow()
        output.note("The connection is lost, and the job goes on. Reconnecting.")
        lost = asked = time.monotonic()
        while True:
            time.sleep(1)
            try:
                agent.send("busy", {})
                break
            except Unreachable:
                if time.monotonic() - asked > _CLOUD_SECONDS:
                    asked = time.monotonic()
                    reach.require_alive()
                if not ever and time.monotonic() - lost > Timeouts().ssh:
                    raise


def _finish(output: Output, reach: Reach, run: Run, then_down: bool) -> int:
    if run.exit_code is None:
        output.note(f"Job {run.job} was killed before it ended, as by a reboot.")
    if then_down:
        from llamalift.cli.down import take_down

        output.note(f"Job {run.job}: {run}")
        try:
            take_down(_Aside(), reach.project, reach.stack, yes=True)
        except NotKept:
            # Nor may the guard now do what `down` has refused to.
            with suppress(LlamaliftError), reach.agent() as agent:
                agent.call("stop_run", number=run.job)
            raise
    output.result({**run.plain(), "stopped": then_down})
    return 1 if run.exit_code is None else run.exit_code


@contextmanager
def _agent(reach: Reach) -> Iterator[Agent]:
    """The host may have stopped itself while this computer was away."""
    try:
        with reach.agent() as agent:
            yield agent
    except Ended as error:
        keep = reach.served()[0].keep if reach.state.server else None
        if not (keep and keep.bucket):
            raise
        raise Ended(
            f"{error} `llamalift pull -s {reach.stack} --kept` brings the kept folders from "
            f"{keep.place}."
        ) from None


def _again(reach: Reach, action: str, number: int) -> str:
    return f"{command(reach.project, reach.stack, 'run')} --{action} --job {number}"
