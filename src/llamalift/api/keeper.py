"""A keeper, as the user's program sees it."""

import logging
import os
import signal
import subprocess
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from multiprocessing import Pipe

from llamalift.api.messages import BlockOrder, Left, SentError, Starting
from llamalift.debug import suppress
from llamalift.errors import LlamaliftError, NotStopped, as_llamalift_error
from llamalift.values.served import ServedStack

OnProgress = Callable[[str], object]

_STILL_STOPPING = "llamalift: waiting for the stop. It goes on even if this program is killed."

_log = logging.getLogger("llamalift")
_keepers: set["_Keeper"] = set()
"""Those of the blocks that are open."""


@contextmanager
def keeping(order: BlockOrder, progress: OnProgress | None) -> Iterator[ServedStack]:
    """Have a keeper carry out the order, and on leaving wait until it has stopped its stack."""
    keeper = _Keeper(progress)
    with _stopping_before_sigterm(keeper):
        try:
            yield keeper.enter(order)
        except BaseException as error:
            if failure := keeper.leave():
                _attach(failure, error)
            raise
        if failure := keeper.leave():
            raise failure


class _Keeper:
    def __init__(self, progress: OnProgress | None) -> None:
        self.is_of_main_thread = _is_main_thread()
        self._progress = progress
        self._program = os.getpid()
        self._down_command: str | None = None
        self._left: Left | None = None
        self._connection, theirs = Pipe()
        with theirs:
            try:
                # In a session of its own it gets no signal from the terminal, and from the root
                # folder it imports no file of the user's.
                self._process = subprocess.Popen(
                    [sys.executable, "-m", "llamalift.api.keeper_main", str(self._program)],
                    cwd="/",
                    stdin=theirs.fileno(),
                    stdout=subprocess.DEVNULL,
                    start_new_session=True,
                )
            except OSError as error:
                raise as_llamalift_error(error) from None

    def enter(self, order: BlockOrder) -> ServedStack:
        """Send the order, and return the server or raise why there is none."""
        with suppress(OSError):
            self._connection.send(order)
        while (message := self._receive()) is not None:
            if isinstance(message, ServedStack):
                return message
            if isinstance(message, SentError):
                raise message.rebuild()
        raise LlamaliftError(f"llamalift's process ended early, with {self._process.wait()}.")

    def leave(self) -> LlamaliftError | None:
        """Wait for the keeper to end, and return its failure to stop.

        What interrupts the wait, such as Ctrl-C, is raised only after it.
        """
        # A fork leaves the stack to the program that it came from.
        if os.getpid() != self._program:
            return None
        interruption = None
        while True:
            try:
                self.say_left()
                while not self._connection.closed and self._receive() is not None:
                    pass
                self._process.wait()
                break
            except BaseException as raised:
                interruption = interruption or raised
                if isinstance(raised, KeyboardInterrupt):
                    _log.warning(_STILL_STOPPING)
        self._connection.close()
        failure = self._find_failure()
        if interruption is None:
            return failure
        if failure:
            _attach(failure, interruption)
        raise interruption

    def say_left(self) -> None:
        """Tell the keeper that the block is over, unless this process is a fork."""
        if os.getpid() == self._program:
            with suppress(OSError):
                self._connection.send(None)

    def _receive(self) -> object:
        """Take in the keeper's next message and return it, or return None once it has ended."""
        try:
            # Ctrl-C then comes while no message is half read.
            self._connection.poll(None)
            message: object = self._connection.recv()
        except (EOFError, ConnectionError):
            return None
        if isinstance(message, Starting):
            self._down_command = message.down_command
        elif isinstance(message, Left):
            self._left = message
        elif isinstance(message, str) and self._progress:
            self._progress(message)
        return message

    def _find_failure(self) -> LlamaliftError | None:
        if self._left:
            return self._left.failure.rebuild() if self._left.failure else None
        if self._down_command is None:
            return None
        return NotStopped(
            f"The process that was to stop the stack ended early, with {self._process.returncode}, "
            "so its machine may still be billing.",
            remedy=f"Run `{self._down_command}`.",
        )


def _attach(failure: LlamaliftError, error: BaseException) -> None:
    """Tell of a failed stop beside another exception, which a caller may catch and never show."""
    _log.error("llamalift: %s", failure)
    if isinstance(error, LlamaliftError):
        error.note(str(failure))
    elif sys.version_info >= (3, 11):
        error.add_note(str(failure))


@contextmanager
def _stopping_before_sigterm(keeper: _Keeper) -> Iterator[None]:
    """Have a SIGTERM that would end the program wait for the stop, unless the user handles it.

    The keeper stops its stack either way. But a container ends, keeper and all, with its program.
    """
    _keepers.add(keeper)
    if keeper.is_of_main_thread and signal.getsignal(signal.SIGTERM) is signal.SIG_DFL:
        signal.signal(signal.SIGTERM, _stop_and_end)
    try:
        yield
    finally:
        _keepers.discard(keeper)
        is_last = not any(each.is_of_main_thread for each in list(_keepers))
        if _is_main_thread() and is_last and signal.getsignal(signal.SIGTERM) is _stop_and_end:
            signal.signal(signal.SIGTERM, signal.SIG_DFL)


def _is_main_thread() -> bool:
    return threading.current_thread() is threading.main_thread()


def _stop_and_end(number: int, frame: object) -> None:
    signal.signal(number, signal.SIG_DFL)
    try:
        keepers = list(_keepers)
        for keeper in keepers:
            keeper.say_left()
        for keeper in keepers:
            if failure := keeper.leave():
                _log.error("llamalift: %s", failure)
    finally:
        signal.raise_signal(signal.SIGTERM)
        os._exit(128 + number)  # a container's first process outlives its own signal
