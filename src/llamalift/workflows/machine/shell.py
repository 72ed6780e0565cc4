"""`logs` and `ssh`: looking into a stack's machine."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from llamalift.debug import suppress
from llamalift.errors import LlamaliftError
from llamalift.onhost.server.logs.follow import show_log
from llamalift.values.intent import Intent
from llamalift.workflows.stack import Stack


@dataclass(frozen=True)
class LogRequest:
    """Which log to read, and how much of it."""

    step: str
    """`server`, or the name of a step of the set-up."""
    lines: int
    follow: bool = False


def stream_log(
    stack: Stack, request: LogRequest, intent: Intent, on_text: Callable[[str], None]
) -> None:
    """Pass on the end of a log. If it is followed, go on until the user interrupts."""
    machine = stack.require_server().machine
    with stack.explaining_end(), stack.target(machine, intent).open_logs(machine) as agent:
        if not agent.install(create=False):
            raise LlamaliftError(
                "The host has nothing of llamalift's.",
                remedy=f"Run `llamalift up -s {stack.name}`.",
            )
        show = agent.call_with_progress(show_log, lambda progress: on_text(progress.text))
        with suppress(KeyboardInterrupt):
            show(name=request.step, lines=request.lines, follow=request.follow)


def prepare_shell(
    stack: Stack, command: Sequence[str], intent: Intent, *, is_terminal: bool
) -> list[str]:
    """Return the program and arguments that open a shell on the machine, or run a command there."""
    machine = stack.require_server().machine
    with stack.explaining_end():
        return stack.target(machine, intent).shell(machine, command, is_terminal=is_terminal)
