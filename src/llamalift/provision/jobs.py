"""Starting the user's jobs on a host, and following them."""

import secrets
import shlex
from collections.abc import Callable, Mapping, Sequence
from typing import Literal

from llamalift.errors import BadInput
from llamalift.onhost.work.jobs import HEAD
from llamalift.plan.plan import Plan
from llamalift.plan.work import environments, job_variables
from llamalift.remote.agent import Agent
from llamalift.values.base import Value
from llamalift.values.progress import duration
from llamalift.values.proof import Proof

Write = Callable[[int, bytes], object]
"""Takes 1 for standard output or 2 for standard error, and what the job wrote there."""


class Run(Value):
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
            state = "running" + ", then down" * bool(self.then)
        elif self.ended is None:
            state = "killed"
        else:
            state = f"exit code {self.exit_code} after {duration(self.ended - self.started)}"
        return f"{shlex.join(self.command)} ({state})"


def start(
    agent: Agent,
    plan: Plan,
    proof: Proof,
    api_key: str,
    argv: Sequence[str],
    env: Mapping[str, str] | None = None,
    then: str | None = None,
    ask_guard: bool = False,
) -> int:
    """Returns the job's number. With `ask_guard`, the host asks for its own stop afterwards."""
    venvs = environments(agent.root, bool(plan.packages), plan.engine.bindings)
    paths = {model.alias: model.path for model in proof.models}
    variables = job_variables(paths, plan.base_url, api_key, venvs)
    request = {
        "token": secrets.token_hex(8),
        "argv": list(argv),
        "env": {**variables, **(env or {})},
        "path": [f"{venv}/bin" for venv in venvs],
    }
    return int(agent.call("start_run", **request, then=then, ask_guard=ask_guard))


def listing(agent: Agent) -> list[Run]:
    return [Run(**state) for state in agent.call("runs")]


def choose(runs: list[Run], number: int | None) -> Run:
    """That job; or else the last one that still runs, or the last of all."""
    if not runs:
        raise BadInput("This machine has had no job. Start one with `llamalift run -- COMMAND`.")
    if number is None:
        return max(runs, key=lambda run: (run.running, run.job))
    for run in runs:
        if run.job == number:
            return run
    raise BadInput(f"There is no job {number}. The last one is {runs[-1].job}.")


class Follower:
    """Passes on each byte of a job's output once, however often the connection breaks."""

    def __init__(self, agent: Agent, number: int, write: Write) -> None:
        self._agent, self._number, self._write = agent, number, write
        self._offset, self._pending = 0, b""

    def follow(self) -> Run:
        """Until the job has ended. After a break, call it again."""
        self._pending = b""
        asked = {"number": self._number, "offset": self._offset}
        return Run(**self._agent.send("follow_run", asked, on_data=self._take))

    def _take(self, data: bytes) -> None:
        data, start = self._pending + data, 0
        while len(data) - start >= HEAD.size:
            stream, length = HEAD.unpack_from(data, start)
            end = start + HEAD.size + length
            if end > len(data):
                break
            self._write(stream, data[end - length : end])
            start = end
        self._offset, self._pending = self._offset + start, data[start:]
