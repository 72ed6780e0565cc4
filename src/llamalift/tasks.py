"""Fabric tasks: our steps, and the makings of your own.

Each works on the stack's machine; or, with -H, on any host and with no Pulumi.
"""

import inspect
import os
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from functools import wraps
from pathlib import Path
from typing import Any

import fabric
from invoke.collection import Collection
from invoke.exceptions import Exit

from llamalift.errors import BadInput, LlamaliftError
from llamalift.project.project import Project, check_stack_name
from llamalift.provision.cleanup import clean
from llamalift.provision.steps import STEPS
from llamalift.remote.agent import Agent
from llamalift.remote.ssh import SshHost
from llamalift.remote.ssh_config import find_route
from llamalift.spec.stack import Timeouts
from llamalift.targets.access import host_keys
from llamalift.values.machine import Address
from llamalift.values.timeline import draw
from llamalift.workflows.reach import Reach
from llamalift.workflows.stack_host import StackHost

__all__ = ["StackHost", "collection", "stack_task"]

_HELP = {"stack": "A name from stacks/. The default is $LLAMALIFT_STACK, or else dev."}


def stack_task(work: Callable[..., object]) -> Any:
    """Make a task of a function that takes a `StackHost`. Its other parameters become flags."""
    return _task(
        Project.find(Path(inspect.getfile(work)).parent), work.__name__, work.__doc__, work
    )


def collection(fabfile: str) -> Collection:
    """Our tasks, for the project that `fabfile` lies in."""
    tasks, project = Collection(), Project.find(Path(fabfile).parent)
    for name, work in {"setup": _set_up, "key": _print_key, "remove": _remove}.items():
        tasks.add_task(_task(project, name, work.__doc__, work))
    for step in STEPS:
        tasks.add_task(_task(project, step.name, step.run.__doc__, _only(step.name)))
    return tasks


def _task(project: Project, name: str, description: str | None, work: Callable[..., object]) -> Any:
    @wraps(work)
    def body(context: Any, *arguments: Any, stack: str = "", **flags: Any) -> object:
        try:
            stack = check_stack_name(stack or os.environ.get("LLAMALIFT_STACK") or "dev")
            with _open(context, project, stack) as host:
                return work(host, *arguments, **flags)
        except LlamaliftError as error:
            raise Exit(f"error: {error}", error.exit_code) from None

    # Invoke makes the flags from the signature.
    own = inspect.Parameter("stack", inspect.Parameter.KEYWORD_ONLY, default="")
    signature = inspect.Signature([*inspect.signature(work).parameters.values(), own])
    body.__name__, body.__doc__ = name, description
    body.__dict__["__signature__"] = signature
    return fabric.task(body, help=dict(_HELP))


def _set_up(host: StackHost) -> None:
    """Run all the steps, side by side where they can."""
    print(draw(host.steps()))


def _only(step: str) -> Callable[[StackHost], object]:
    return lambda host: host.steps(step)


def _print_key(host: StackHost) -> None:
    """Print the server's API key."""
    if not (key := host.api_key):
        raise LlamaliftError(
            f"The host has no server of the stack {host.stack}. Run `setup` first."
        )
    print(key)


def _remove(host: StackHost) -> None:
    """Stop the server, and remove what we put there."""
    if host.of_stack:
        raise BadInput(f"That is the stack's own machine. Run `llamalift down -s {host.stack}`.")
    print(clean(host.agent) or "Removed.")


@contextmanager
def _open(context: Any, project: Project, stack: str) -> Iterator[StackHost]:
    if not isinstance(context, fabric.Connection):
        reach = Reach(project, stack)
        if reach.state.machine is None:
            raise BadInput(
                f"The stack {stack} is not up. Run `llamalift up -s {stack}`, choose another with "
                "--stack, or name the host: fab -r provision -H ubuntu@ADDRESS TASK"
            )
        with reach.agent() as agent:
            yield StackHost(project, stack, agent, reach)
        return
    given = context.config.connect_kwargs.get("key_filename") or [None]
    address = Address(
        host=context.original_host,
        # Fabric fills in its defaults, which must not override ~/.ssh/config.
        user=context.user if context.user != context.config.user else None,
        port=context.port if context.port != context.config.port else None,
        key_file=given if isinstance(given, str) else given[0],
    )
    with closing(SshHost(find_route(address), host_keys(project), Timeouts().connect)) as host:
        yield StackHost(project, stack, Agent(host, project.label(stack)), None)
