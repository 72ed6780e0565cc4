"""Logging in to a stack's hosts while the rest of `status` loads and the clouds are asked."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from llamalift.project import records
from llamalift.values.intent import Intent
from llamalift.workflows.stack import Server, Stack

# What a sound server's host is asked. They are named, so that the login need not wait for them.
_MODULES = ("llamalift.onhost.server.checks.health", "llamalift.onhost.guard.install")


def list_asked(stack: Stack) -> list[Server]:
    """Return the servers that `status` is about: all, or the replica that the user named."""
    if stack.replica is not None and (named := stack.first_server()):
        return [named]
    return list(stack.servers().values())


@contextmanager
def logging_in(stack: Stack, intent: Intent) -> Iterator[None]:
    """Start a login to each host that is likely to be asked, for all questions in the block."""
    with ExitStack() as held:
        for server in list_asked(stack):
            if server.deployment and not records.history_of(stack.project, server.machine).ended_at:
                held.enter_context(server.connect_ahead(intent, _MODULES))
        yield
