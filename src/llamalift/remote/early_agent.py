"""An agent that is reached in the background, while a command still does other work."""

import threading
from collections.abc import Iterator, Sequence
from concurrent.futures import Future
from contextlib import closing, contextmanager

from llamalift.debug import suppress
from llamalift.errors import LlamaliftError
from llamalift.remote.agent import Agent
from llamalift.remote.openssh import OpenSshHost

EarlyAgent = Future[Agent | None]
"""None if the host could not be reached in this way."""


@contextmanager
def reach_early(
    host: OpenSshHost, label: str, modules: Sequence[str], *, for_bulk: bool
) -> Iterator[EarlyAgent]:
    """Log in, look for the agent and have it import `modules`, all without waiting.

    Nothing is installed and no secret is sent, so the machine may prove to have ended.
    """
    agent = Agent(host, label)
    early: EarlyAgent = Future()

    def reach() -> None:
        reached = None
        try:
            with suppress(LlamaliftError, OSError):
                await_login()
                agent.find(modules)
                reached = agent
        finally:
            early.set_result(reached)

    with closing(host), agent.reusing_processes():
        await_login = host.start_login(for_bulk=for_bulk)
        threading.Thread(target=reach, daemon=True).start()
        yield early
