"""What a Fabric task gets: a stack's machine, opened, with our steps and commands to build on."""

import sys
from collections.abc import Mapping
from functools import cached_property
from pathlib import Path, PurePosixPath
from typing import Any

from llamalift.errors import BadInput, LlamaliftError, suggest
from llamalift.plan.plan import Plan
from llamalift.planner.planning import plan_stack
from llamalift.project.keys import fixed_key, new_api_key
from llamalift.project.lockfile import read_lock
from llamalift.project.project import Project
from llamalift.provision import deploy, jobs
from llamalift.provision.prove import prove
from llamalift.provision.steps import STEPS
from llamalift.remote.agent import Agent
from llamalift.remote.ssh import SshHost
from llamalift.targets.slurm.hosts import JobHost
from llamalift.transfer.copying import Copied, Copier
from llamalift.values.progress import ProgressLine
from llamalift.values.proof import Proof
from llamalift.values.timeline import Span
from llamalift.workflows.reach import Reach


class StackHost:
    def __init__(self, project: Project, stack: str, agent: Agent, reach: Reach | None) -> None:
        """Without `reach`, Pulumi knows nothing of this host, and the host itself is asked."""
        self.project, self.stack, self.agent, self._reach = project, stack, agent, reach
        self._board = ProgressLine(lambda line: _print(f"... {line}"), _print, interval=2)

    @property
    def of_stack(self) -> bool:
        """Whether it is the machine of `up`, and not one that -H named."""
        return self._reach is not None

    @property
    def connection(self) -> Any:
        """Fabric's, open and held to the pinned key. For `local`, Invoke's `Context`.

        For `slurm` it is the login node's, and `run` enters the job.
        """
        from invoke.context import Context

        host = self.agent.host
        host = host.ssh if isinstance(host, JobHost) else host
        return host.connection() if isinstance(host, SshHost) else Context()

    @cached_property
    def plan(self) -> Plan:
        """Of the stack file as it is now."""
        plan = plan_stack(self.project, self.stack, True, self._board.report("models"))
        return plan.on(self._reach.machine if self._reach else None)

    @property
    def api_key(self) -> str | None:
        if self._reach:
            return self._reach.state.keys.get("api_key")
        return self.agent.call("key") if self.agent.install(create=False) else None

    def steps(self, *names: str) -> list[Span]:
        """Run those steps, side by side where they can; with no names, all of them."""
        known = [step.name for step in STEPS]
        for name in set(names) - set(known):
            raise BadInput(f"There is no step {name}. {suggest(name, known)}")
        self.agent.reconnect_seconds = deploy.reconnect_seconds(self.plan)
        self.agent.install()
        key = fixed_key(self.project, self.plan.server) or self.api_key or new_api_key()
        lock_file = self.project.lock_file(self.stack)
        gpu = read_lock(lock_file).observed.gpu if self.of_stack else None
        return deploy.set_up(self.agent, self.plan, key, lock_file, self._board, names, gpu)[1]

    def run(self, *argv: str, env: Mapping[str, str] | None = None, check: bool = True) -> int:
        """Run a job as `llamalift run` does. With `check`, an exit code but 0 ends the task."""
        agent = self._installed()
        number = jobs.start(agent, *self._served(), argv, env)
        follower = jobs.Follower(agent, number, _write)
        run = agent.persist(follower.follow, self._board.report("run"))
        if run.exit_code is None or (check and run.exit_code):
            raise LlamaliftError(f"Job {number} failed: {run}")
        return run.exit_code

    def push(self, path: str | Path, to: str = "~") -> Copied:
        """As `llamalift push`. A relative `path` starts from the project's folder."""
        source = (self.project.root / path).resolve()
        copier = Copier(self._installed(), self._board.report("push"))
        return self._copied("push", path, copier.push(source, str(PurePosixPath(to, source.name))))

    def pull(self, path: str, to: str | Path = ".") -> Copied:
        """As `llamalift pull`. A relative `to` starts from the project's folder."""
        if (name := PurePosixPath(path).name) in ("", "..", "~"):
            raise BadInput(f"{path} cannot be pulled. Name a file or folder in it.")
        copier = Copier(self._installed(), self._board.report("pull"))
        return self._copied("pull", path, copier.pull(path, self.project.root / to / name))

    def _copied(self, action: str, path: object, copied: Copied) -> Copied:
        if not copied.found:
            raise BadInput(f"There is no file or folder {path} to {action}.")
        self._board.finished(action, f"{path}: {copied}")
        return copied

    def _installed(self) -> Agent:
        if not self.agent.root:
            self.agent.install()
        return self.agent

    def _served(self) -> tuple[Plan, Proof, str]:
        if self._reach:
            return self._reach.served()
        key = self.api_key or ""
        return self.plan, prove(self.agent, self.plan, key), key


def _write(stream: int, data: bytes) -> None:
    target = (sys.stdout if stream == 1 else sys.stderr).buffer
    target.write(data)
    target.flush()


def _print(line: str) -> None:
    print(line, flush=True)
