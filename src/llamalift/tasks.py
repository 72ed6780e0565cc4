"""The steps as Fabric tasks, for any host and with no Pulumi."""

import os
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

import fabric
from invoke.collection import Collection
from invoke.exceptions import Exit

from llamalift.errors import BadInput, LlamaliftError
from llamalift.project import serving
from llamalift.project.access import host_keys
from llamalift.project.keys import new_api_key
from llamalift.project.planning import plan_stack
from llamalift.project.project import Project, check_stack_name
from llamalift.provision.agent import Agent
from llamalift.provision.board import Board
from llamalift.provision.cleanup import clean
from llamalift.provision.route import find_route
from llamalift.provision.ssh import SshHost
from llamalift.provision.steps import STEPS
from llamalift.spec.stack import Timeouts
from llamalift.values.machine import Address
from llamalift.values.timeline import draw

_HELP = {"stack": "A name from stacks/. The default is $LLAMALIFT_STACK, or else dev."}
_Work = Callable[[Project, str, Agent], None]


def collection(fabfile: str) -> Collection:
    """The tasks for the project that `fabfile` lies in."""
    tasks, project = Collection(), Project.find(Path(fabfile).parent)
    tasks.add_task(
        _task(project, "setup", "Run all the steps, side by side where they can.", _steps())
    )
    for step in STEPS:
        tasks.add_task(_task(project, step.name, step.run.__doc__, _steps(step.name)))
    tasks.add_task(_task(project, "key", "Print the server's API key.", _print_key))
    tasks.add_task(
        _task(project, "remove", "Stop the server, and remove what we put there.", _remove)
    )
    return tasks


def _task(project: Project, name: str, description: str | None, work: _Work) -> Any:
    def body(context: Any, stack: str = "") -> None:
        try:
            stack = check_stack_name(stack or os.environ.get("LLAMALIFT_STACK") or "dev")
            with _agent(context, project, stack) as agent:
                work(project, stack, agent)
        except LlamaliftError as error:
            raise Exit(f"error: {error}", error.exit_code) from None

    body.__name__, body.__doc__ = name, description
    return fabric.task(body, help=dict(_HELP))


def _steps(*only: str) -> _Work:
    def work(project: Project, stack: str, agent: Agent) -> None:
        plan = plan_stack(project, stack, commit=True, report=_board().report("models"))
        agent.patience = serving.patience(plan)
        agent.install()
        key = agent.call("key") or new_api_key()
        _, spans = serving.set_up(agent, plan, key, project.lock_file(stack), _board(), only)
        if not only:
            _print(draw(spans))

    return work


def _print_key(project: Project, stack: str, agent: Agent) -> None:
    if not (agent.install(create=False) and (key := agent.call("key"))):
        raise LlamaliftError(f"The host has no server of the stack {stack}. Run `setup` first.")
    _print(key)


def _remove(project: Project, stack: str, agent: Agent) -> None:
    _print(clean(agent) or "Removed.")


@contextmanager
def _agent(context: Any, project: Project, stack: str) -> Iterator[Agent]:
    if not isinstance(context, fabric.Connection):
        raise BadInput("Name the host: fab -r provision -H ubuntu@ADDRESS TASK")
    given = context.config.connect_kwargs.get("key_filename") or [None]
    address = Address(
        host=context.original_host,
        # Fabric fills in its defaults, which must not override ~/.ssh/config.
        user=context.user if context.user != context.config.user else None,
        port=context.port if context.port != context.config.port else None,
        key_file=given if isinstance(given, str) else given[0],
    )
    with closing(SshHost(find_route(address), host_keys(project), Timeouts().connect)) as host:
        yield Agent(host, project.label(stack))


def _board() -> Board:
    return Board(lambda line: _print(f"... {line}"), _print, interval=2)


def _print(line: str) -> None:
    print(line, flush=True)
