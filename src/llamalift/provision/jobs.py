"""Starting the user's jobs on a host, and following them."""

import secrets
import shlex
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

from llamalift.errors import BadInput
from llamalift.onhost.work import jobs
from llamalift.plan.plan import Plan
from llamalift.plan.work import job_environments, job_variables
from llamalift.remote.agent import Agent
from llamalift.values.base import Value
from llamalift.values.progress import duration
from llamalift.values.proof import Proof

Write = Callable[[int, bytes], object]
"""Takes 1 for standard output or 2 for standard error, and what the job wrote there."""


class Job(Value):
    """A command that the user runs on the host, and how it stands."""

    job: int
    command: tuple[str, ...]
    started: float
    ended: float | None = None
    running: bool
    exit_code: int | None
    """Unset while it runs, and when a reboot or a kill took its watcher."""
    then: Literal["down"] | None = None

    def __str__(self) -> str:
        if self.running:
            state = "running, then down" if self.then else "running"
        elif self.ended is None:
            state = "killed"
        else:
            state = f"exit code {self.exit_code} after {duration(self.ended - self.started)}"
        return f"{shlex.join(self.command)} ({state})"


@dataclass(frozen=True)
class JobCommand:
    """What a job runs, and what is to follow it."""

    argv: Sequence[str]
    env: Mapping[str, str] | None = None
    then: Literal["down"] | None = None
    ask_guard: bool = False
    """The host asks for its own stop afterwards."""


def start_job(agent: Agent, plan: Plan, proof: Proof, api_key: str, command: JobCommand) -> int:
    """Start a job with the server's address, key and models in its variables. Return its number."""
    venvs = job_environments(
        agent.root, packages=bool(plan.packages), bindings=plan.engine.bindings
    )
    paths = {model.alias: model.path for model in proof.models}
    variables = job_variables(paths, plan.base_url, api_key, venvs)
    request: jobs.JobRequest = {
        "token": secrets.token_hex(8),
        "argv": list(command.argv),
        "env": {**variables, **(command.env or {})},
        "path": [f"{venv}/bin" for venv in venvs],
        "then": command.then,
        "ask_guard": command.ask_guard,
    }
    return agent.call(jobs.start_job, request)


def list_jobs(agent: Agent) -> list[Job]:
    """Return the jobs that the host has had, the oldest first."""
    return [Job.model_validate(state) for state in agent.call(jobs.list_jobs)]


def choose_job(known: list[Job], number: int | None) -> Job:
    """Return the job of that number; or else the last one that still runs, or the last of all."""
    if not known:
        raise BadInput(
            "This machine has had no job.", remedy="Start one with `llamalift run -- COMMAND`."
        )
    if number is None:
        return max(known, key=lambda each: (each.running, each.job))
    for each in known:
        if each.job == number:
            return each
    raise BadInput(f"There is no job {number}. The last one is {known[-1].job}.")


class Follower:
    """Passes on each byte of a job's output once, however often the connection breaks."""

    def __init__(self, agent: Agent, number: int, write: Write) -> None:
        self._agent = agent
        self._number = number
        self._write = write
        self._offset = 0
        self._pending = b""

    def follow(self) -> Job:
        """Pass the output on until the job has ended. After a break, call it again."""
        self._pending = b""
        follow = self._agent.call_once(jobs.follow_job, on_data=self._take)
        return Job.model_validate(follow(self._number, self._offset))

    def _take(self, data: bytes) -> None:
        """Pass on each whole record, and keep the rest for the next call."""
        data = self._pending + data
        start = 0
        while len(data) - start >= jobs.HEAD.size:
            stream, length = jobs.HEAD.unpack_from(data, start)
            end = start + jobs.HEAD.size + length
            if end > len(data):
                break
            self._write(stream, data[end - length : end])
            start = end
        self._offset += start
        self._pending = data[start:]
