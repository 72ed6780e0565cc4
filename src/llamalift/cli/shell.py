"""`logs` and `ssh`."""

import os
import shlex
import sys

from llamalift.cli.render.output import Output, printable
from llamalift.debug import suppress
from llamalift.errors import BadInput, LlamaliftError
from llamalift.project.project import Project
from llamalift.targets.access import agent_with_logs, login_command, ssh_command
from llamalift.targets.slurm.hosts import step_in
from llamalift.values.machine import Machine
from llamalift.values.progress import Progress
from llamalift.workflows.stack import StackState


def logs(output: Output, project: Project, stack: str, step: str, lines: int, follow: bool) -> None:
    if follow and output.as_json:
        raise BadInput("--json prints one object, so it cannot follow. Leave one of them out.")
    state, parts = StackState.load(project, stack), []

    def show(progress: Progress) -> None:
        if output.as_json:
            parts.append(progress.text)
        else:
            print(printable(progress.text), end="", flush=True)

    with agent_with_logs(project, state.require_machine(), state.keys.get("ssh_key")) as agent:
        if not agent.install(create=False):
            raise LlamaliftError(f"The host has nothing of ours. Run `llamalift up -s {stack}`.")
        with suppress(KeyboardInterrupt):
            agent.call("log", show, name=step, lines=lines, follow=follow)
    output.result({"lines": "".join(parts).splitlines()})


def ssh(project: Project, stack: str, command: list[str]) -> None:
    state = StackState.load(project, stack)
    machine = state.require_machine()
    if machine.cloud == "local":
        argv = [
            os.environ.get("SHELL") or "/bin/sh",
            *(["-c", " ".join(command)] if command else []),
        ]
    elif machine.job:
        argv = _into_job(project, machine, command)
    else:
        argv = [
            *ssh_command(project, machine, state.keys.get("ssh_key")),
            "--",
            "llamalift",
            *command,
        ]
    sys.stdout.flush()
    os.execvp(argv[0], argv)


def _into_job(project: Project, machine: Machine, command: list[str]) -> list[str]:
    """Through srun, which gives the shell the job's GPUs and needs no SSH to the node."""
    assert machine.job is not None
    terminal = not command and sys.stdin.isatty()
    shell = ["bash", "-l", *(["-c", " ".join(command)] if command else [])]
    step = [*step_in(machine.job.site, str(machine.id)), *["--pty"] * terminal, *shell]
    return [
        *login_command(project, machine),
        *["-t"] * terminal,
        "--",
        "llamalift",
        shlex.join(step),
    ]
