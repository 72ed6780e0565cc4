"""The keeper's program. It gets a stack for one block, and leaves it when the block's program does.

Its standard input is the connection to that program, and its argument that program's process id.
"""

import logging
import os
import signal
import sys
import threading
import time
from contextlib import AbstractContextManager, nullcontext
from multiprocessing.connection import Connection
from queue import SimpleQueue
from typing import TextIO

from llamalift import debug
from llamalift.api.messages import BlockOrder, Left, SentError, Starting
from llamalift.errors import (
    BadInput,
    Cancelled,
    LlamaliftError,
    NotStopped,
    Unexpected,
    as_llamalift_error,
)
from llamalift.plan.offers import NoStock
from llamalift.signals import handling_stop_signals
from llamalift.text import printable
from llamalift.values.intent import Intent
from llamalift.values.progress import ProgressLine, Report
from llamalift.values.served import ServedStack
from llamalift.workflows.lease.requests import Leasing
from llamalift.workflows.lease.stopping import spell_down
from llamalift.workflows.stack import Stack

_PUBLIC_ERRORS = (BadInput, Cancelled, NoStock, NotStopped, Unexpected)
_STATUS_SECONDS = 5
# Pulumi takes a second SIGINT as the order to save nothing, so it gets this long first.
_SECONDS_BETWEEN_INTERRUPTS = 60


class _SendingConsole:
    """Sends the program its messages and each line of progress, while there is a program."""

    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        self._lock = threading.Lock()
        self._status_at = -float(_STATUS_SECONDS)

    def send(self, message: object) -> None:
        with self._lock, debug.suppress(OSError):
            self._connection.send(message)

    def confirm(self, question: str) -> None:
        raise BadInput(f"{question} A Python program cannot be asked: use the command line.")

    def note(self, text: str) -> None:
        self.send(printable(text))

    def advise(self, text: str) -> None:
        self.note(text)

    def status(self, line: str) -> None:
        if time.monotonic() - self._status_at >= _STATUS_SECONDS:
            self._status_at = time.monotonic()
            self.note(f"... {line}")

    def report(self, step: str) -> Report:
        return ProgressLine(self.status, self.note, interval=1).report(step)

    def working(self) -> AbstractContextManager[None]:
        return nullcontext()


class _Keeping:
    def __init__(self, connection: Connection, program: int, terminal: TextIO) -> None:
        self._connection = connection
        self._program = program
        self._terminal = terminal
        self._console = _SendingConsole(connection)
        self._is_entering = False
        self._is_wanted = True
        # Unlike an Event, this may be set by a signal's handler.
        self._leaving: SimpleQueue[None] = SimpleQueue()

    def run(self, order: BlockOrder) -> None:
        os.chdir(order.working_folder)
        intent = Intent.from_variables(os.environ).having(yes=True, replace=False, rotate=())
        if order.wait:
            intent = intent.having(wait=True)
        leasing = Leasing(intent, self._console, order.project, self._announce)
        with handling_stop_signals(self._on_signal):
            try:
                self._console.send(self._enter(leasing, order))
                self._leaving.get()
            except (Exception, KeyboardInterrupt) as error:
                self._console.send(_describe_failure(error))
            finally:
                self._leave(leasing)

    def _enter(self, leasing: Leasing, order: BlockOrder) -> ServedStack:
        try:
            self._is_entering = True
            threading.Thread(target=self._watch_program, daemon=True).start()
            if order.settings is None:
                return leasing.enter_stack(str(order.stack), order.flags)
            return leasing.enter_model(order.stack, order.settings, order.flags)
        finally:
            self._is_entering = False

    def _leave(self, leasing: Leasing) -> None:
        try:
            leasing.leave()
        except NotStopped as error:
            self._console.send(Left(_describe_failure(error)))
            if os.getppid() != self._program:
                self._terminal.write(f"llamalift: {printable(str(error))}\n")
        else:
            self._console.send(Left(None))

    def _announce(self, stack: Stack) -> None:
        # A Pulumi that was about to end may have taken the interrupt.
        if not self._is_wanted:
            raise Cancelled
        self._console.send(Starting(spell_down(stack)))

    def _on_signal(self, *_: object) -> None:
        """Have the stack left. Only a start is interrupted, and never a stop."""
        self._is_wanted = False
        self._leaving.put(None)
        if self._is_entering:
            raise KeyboardInterrupt

    def _watch_program(self) -> None:
        """Wait until the program has left or died, and then end what the main thread is doing."""
        # A fork of the program may hold its end of the connection open.
        with debug.suppress(OSError):
            while not self._connection.poll(0.5) and os.getppid() == self._program:
                pass
        self._is_wanted = False
        self._leaving.put(None)
        while self._is_entering:
            signal.pthread_kill(threading.main_thread().ident or 0, signal.SIGINT)
            time.sleep(_SECONDS_BETWEEN_INTERRUPTS)


def _describe_failure(cause: BaseException) -> SentError:
    """Return an error as the nearest of the classes that `llamalift` exports."""
    error = as_llamalift_error(cause)
    kind = next((each for each in _PUBLIC_ERRORS if isinstance(error, each)), LlamaliftError)
    return SentError(kind, error.message, error.remedy, error.notes)


def main() -> None:
    """Keep one block's stack. Neither this process nor its children print anything unasked."""
    connection = Connection(os.dup(0))
    with open(os.dup(2), "w", buffering=1, errors="replace") as terminal:
        with open(os.devnull, "r+b") as nowhere:
            for number in (0, 1, 2):
                os.dup2(nowhere.fileno(), number)
        debug.start_logging(logging.StreamHandler(terminal))
        _Keeping(connection, int(sys.argv[1]), terminal).run(connection.recv())


if __name__ == "__main__":
    main()
