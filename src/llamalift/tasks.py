"""Fabric tasks: llamalift's steps, and the makings of your own.

Each works on the stack's machine; or, with -H, on any host and with no Pulumi.
"""

import inspect
import os
import sys
from collections.abc import Callable
from contextlib import AbstractContextManager
from functools import wraps
from pathlib import Path
from typing import Any

import fabric
from invoke.collection import Collection
from invoke.exceptions import Exit

from llamalift.debug import start_logging
from llamalift.errors import BadInput, LlamaliftError, as_llamalift_error
from llamalift.project.project import Project, check_stack_name
from llamalift.provision.cleanup import clean_host
from llamalift.provision.steps import STEPS
from llamalift.values.intent import Intent
from llamalift.values.machine import Address
from llamalift.values.progress import ProgressLine
from llamalift.values.timeline import draw
from llamalift.workflows.stack import Stack
from llamalift.workflows.stack_host import StackHost, TaskOutput, open_named_host, open_stack_host

__all__ = ["StackHost", "collection", "stack_task"]

_HELP = {
    "stack": "A name from stacks/. The default is $LLAMALIFT_STACK, or else dev.",
    "replica": "Which of the stack's replicas. The default is the first.",
}


def stack_task(work: Callable[..., object]) -> Any:
    """Make a task of a function that takes a `StackHost`. Its other parameters become flags."""
    project = Project.find(Path(inspect.getfile(work)).parent)
    return _make_task(project, work.__name__, work.__doc__, work)


def collection(fabfile: str) -> Collection:
    """Return llamalift's tasks, for the project that `fabfile` lies in."""
    tasks = Collection()
    project = Project.find(Path(fabfile).parent)
    for name, work in {"setup": _set_up, "key": _print_key, "remove": _remove}.items():
        tasks.add_task(_make_task(project, name, work.__doc__, work))
    for step in STEPS:
        tasks.add_task(_make_task(project, step.name, step.run.__doc__, _step_runner(step.name)))
    return tasks


def _make_task(
    project: Project, name: str, description: str | None, work: Callable[..., object]
) -> Any:
    parameters = inspect.signature(work).parameters
    # A task of the user's own may have a flag called replica, and keeps it.
    added = [flag for flag in _HELP if flag not in parameters]

    @wraps(work)
    def body(context: Any, *arguments: Any, stack: str = "", **flags: Any) -> object:
        start_logging()
        try:
            chosen = check_stack_name(stack or os.environ.get("LLAMALIFT_STACK") or "dev")
            intent = Intent.from_variables(os.environ)
            replica = _parse_replica(flags.pop("replica", "")) if "replica" in added else None
            with _open_host(context, Stack(project, chosen).at_replica(replica), intent) as host:
                return work(host, *arguments, **flags)
        except Exception as cause:
            # An error in a task of the user's own is Fabric's to show.
            if work.__module__ != __name__ and not isinstance(cause, LlamaliftError):
                raise
            error = as_llamalift_error(cause)
            raise Exit(f"error: {error}", error.exit_code) from None

    # Invoke makes the flags from the signature.
    own = [inspect.Parameter(flag, inspect.Parameter.KEYWORD_ONLY, default="") for flag in added]
    signature = inspect.Signature([*parameters.values(), *own])
    body.__name__ = name
    body.__doc__ = description
    body.__dict__["__signature__"] = signature
    return fabric.task(body, help={flag: _HELP[flag] for flag in added})


def _parse_replica(typed: str) -> int | None:
    if typed and not (typed.isdecimal() and len(typed) < 10):
        raise BadInput(f"--replica takes a number, and not {typed}.")
    return int(typed) if typed else None


def _set_up(host: StackHost) -> None:
    """Run all the steps, side by side where they can."""
    print(draw(host.steps()))


def _step_runner(step: str) -> Callable[[StackHost], object]:
    return lambda host: host.steps(step)


def _print_key(host: StackHost) -> None:
    """Print the server's API key."""
    if not (key := host.api_key):
        raise LlamaliftError(
            f"The host has no server of the stack {host.stack}. Run `setup` first."
        )
    print(key)


def _remove(host: StackHost) -> None:
    """Stop the server, and remove what llamalift put there."""
    if host.of_stack:
        raise BadInput(f"That is the stack's own machine. Run `llamalift down -s {host.stack}`.")
    print(clean_host(host.agent, anywhere=False).warning or "Removed.")


def _open_host(context: Any, stack: Stack, intent: Intent) -> AbstractContextManager[StackHost]:
    """Open the host that -H names, or else the stack's own machine."""
    progress = ProgressLine(lambda line: _print(f"... {line}"), _print, interval=2)
    output = TaskOutput(progress, _write)
    if isinstance(context, fabric.Connection):
        if stack.replica is not None:
            raise BadInput("-H and --replica both name the host. Leave one out.")
        return open_named_host(stack, _address_of(context), intent, output)
    return open_stack_host(stack, intent, output)


def _address_of(connection: fabric.Connection) -> Address:
    defaults = connection.config
    key_files = defaults.connect_kwargs.get("key_filename") or [None]
    return Address(
        host=connection.original_host,
        # Fabric fills in its defaults, which must not override ~/.ssh/config.
        user=connection.user if connection.user != defaults.user else None,
        port=connection.port if connection.port != defaults.port else None,
        key_file=key_files if isinstance(key_files, str) else key_files[0],
    )


def _write(stream: int, data: bytes) -> None:
    target = sys.stdout if stream == 1 else sys.stderr
    target.buffer.write(data)
    target.buffer.flush()


def _print(line: str) -> None:
    print(line, flush=True)
