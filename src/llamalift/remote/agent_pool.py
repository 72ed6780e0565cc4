"""Agents that stay on the host between calls, which spares each call a channel and a start."""

import threading
from collections.abc import Callable, Iterable, Sequence
from queue import SimpleQueue

from llamalift.onhost.runtime.serve import ANSWERED, ARGUMENT
from llamalift.remote.host import Host
from llamalift.remote.openssh import OpenSshHost

# sshd allows a connection ten channels, and the steps that run side by side need most of them.
_MOST_IDLE = 2


class AgentPool:
    """The waiting agents of one host.

    It is safe to share among threads. All of its calls must name the same agent.
    """

    def __init__(self, host: Host) -> None:
        self._host = host
        self._idle: list[_AgentProcess] = []
        self._lock = threading.Lock()

    def run(
        self, argv: Sequence[str], stdin: Iterable[bytes], on_line: Callable[[str], None]
    ) -> int:
        """Do as `Host.run` does, for a request of one line."""
        with self._lock:
            self._idle = [each for each in self._idle if each.is_open]
            process = self._idle.pop() if self._idle else _AgentProcess(self._host, argv)
        code = process.ask(b"".join(stdin), on_line)
        with self._lock:
            self._idle.append(process)
            # The one that has answered the most calls has imported the most, so it is asked next.
            self._idle.sort(key=lambda each: each.calls)
            if len(self._idle) > _MOST_IDLE:
                self._idle.pop(0).close()
        return code

    def close(self) -> None:
        """End the agents that are waiting."""
        with self._lock:
            while self._idle:
                self._idle.pop().close()


def pool_for(host: Host) -> AgentPool | None:
    """Return a pool if the host is reached by plain SSH.

    Other hosts wait for the end of the input, or have work of their own to do for each call.
    """
    if host.is_local:
        return None
    if isinstance(host, OpenSshHost):
        return AgentPool(host)
    from llamalift.remote.ssh import SshHost  # paramiko is slow to import

    return AgentPool(host) if isinstance(host, SshHost) else None


class _AgentProcess:
    def __init__(self, host: Host, argv: Sequence[str]) -> None:
        self.is_open = True
        self.calls = 0
        self._requests: SimpleQueue[bytes | None] = SimpleQueue()
        self._ends: SimpleQueue[int | Exception] = SimpleQueue()
        self._on_line: Callable[[str], None] | None = None
        self._thread = threading.Thread(target=self._run, args=(host, argv), daemon=True)

    def ask(self, request: bytes, on_line: Callable[[str], None]) -> int:
        self.calls += 1
        self._on_line = on_line
        self._requests.put(request)
        # Only now, so that what a host says when it cannot start the agent is heard.
        if self._thread.ident is None:
            self._thread.start()
        if isinstance(end := self._ends.get(), Exception):
            raise end
        return end

    def close(self) -> None:
        self.is_open = False
        self._requests.put(None)

    def _run(self, host: Host, argv: Sequence[str]) -> None:
        end: int | Exception
        try:
            end = host.run([*argv, ARGUMENT], iter(self._requests.get, None), self._take)
        except Exception as error:  # it is raised in the caller's thread
            end = error
        self.close()
        self._ends.put(end)

    def _take(self, line: str) -> None:
        if line == ANSWERED:
            self._on_line = None
            self._ends.put(0)
        elif self._on_line:
            self._on_line(line)
