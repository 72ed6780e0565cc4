"""`logs` and `ssh`."""

import os
import sys
from contextlib import suppress

from llamalift.cli.output import Output, printable
from llamalift.errors import BadInput, LlamaliftError
from llamalift.infra.state import StackState
from llamalift.project.access import agent_on, ssh_command
from llamalift.project.project import Project
from llamalift.values.progress import Progress


def logs(output: Output, project: Project, stack: str, step: str, lines: int, follow: bool) -> None:
    if follow and output.as_json:
        raise BadInput("--json prints one object, so it cannot follow. Leave one of them out.")
    state, parts = StackState.load(project, stack), []

    def show(progress: Progress) -> None:
        if output.as_json:
            parts.append(progress.text)
        else:
            print(printable(progress.text), end="", flush=True)

    with agent_on(project, state.require_machine(), state.keys.get("ssh_key")) as agent:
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
    else:
        argv = [
            *ssh_command(project, machine, state.keys.get("ssh_key")),
            "--",
            "llamalift",
            *command,
        ]
    sys.stdout.flush()
    os.execvp(argv[0], argv)
