"""A conversation as the user has it: the prompt, its commands, and what follows a failure."""

import os
import re
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import asdict

from llamalift.cli.render.output import Output
from llamalift.cli.render.serving.chat import describe_speed, printing_pieces
from llamalift.debug import suppress
from llamalift.errors import BadInput, Cancelled, LlamaliftError, suggest
from llamalift.text import decode_output
from llamalift.workflows.serving.chat import INTERRUPTED, ChatResult, ContextFull, read_piped
from llamalift.workflows.serving.conversation import Conversation

_COMMANDS = {
    "/retry": "Send the last message again.",
    "/trim": "Have the model forget the older half of the conversation.",
    "/clear": "Have the model forget all of it.",
    "/help": "Show this list.",
    "/exit": "Leave, as Ctrl-D does.",
}
_WAYS_OUT = ("/exit", "/quit", "/bye")
_QUOTES = '"""'
_MAKE_ROOM = "Make room with /trim or /clear, and then /retry sends the message again."


def hold_conversation(output: Output, conversation: Conversation) -> None:
    """Answer each message of standard input until that ends. --json then gets each turn."""
    if sys.stdin and sys.stdin.isatty():
        _talk_on_terminal(output, conversation)
    else:
        _answer_piped(output, conversation)
    turns = [{"question": each.question, **asdict(each.result)} for each in conversation.transcript]
    output.result({"model": conversation.alias, "turns": turns})


def _talk_on_terminal(output: Output, conversation: Conversation) -> None:
    _enable_line_editing()
    output.note(
        f"This is {conversation.alias}. Ctrl-C stops an answer, Ctrl-D leaves, /help helps."
    )
    while True:
        try:
            text = _read_message(_prompt)
            if text is None or text in _WAYS_OUT:
                return
            if result := _take(output, conversation, text):
                _advise_after(output, result)
        except KeyboardInterrupt:
            output.note("\nCtrl-D leaves.")
        except ContextFull as error:
            remedy = _MAKE_ROOM if conversation.turns else error.remedy
            output.advise(f"error: {error.message}\nThe conversation is kept. {remedy}")
        except BadInput as error:
            output.advise(f"error: {error}")
        except LlamaliftError as error:
            kept = "The conversation is kept, and /retry sends the message again."
            output.advise(f"error: {error}\n{kept}")


def _answer_piped(output: Output, conversation: Conversation) -> None:
    """Take each line as a message. With nobody to mend it, a failure ends the command."""
    is_empty = True
    while (text := _read_message(_read_piped_line)) is not None and text not in _WAYS_OUT:
        if text and is_empty:
            output.advise("Each line is a message. `llamalift chat -` sends all of them as one.")
            is_empty = False
        result = _take(output, conversation, text)
        if result and result.finish_reason == INTERRUPTED:
            raise Cancelled
    if is_empty:
        raise BadInput("There is nothing to ask.", remedy='Write `llamalift chat "a question"`.')


def _take(output: Output, conversation: Conversation, text: str) -> ChatResult | None:
    """Send a message or obey a command, and return the answer if there is one."""
    if not text:
        return None
    # A message may well begin with a path.
    if text != "/retry" and re.fullmatch(r"(?i)/[a-z?]+", text):
        _obey(output, conversation, text)
        return None
    with printing_pieces(output) as on_piece:
        if text == "/retry":
            result = conversation.retry(on_piece)
        else:
            result = conversation.say(text, on_piece)
    output.note(describe_speed(result))
    return result


def _obey(output: Output, conversation: Conversation, command: str) -> None:
    total = len(conversation.turns)
    if command in ("/help", "/?"):
        for name, meaning in _COMMANDS.items():
            output.note(f"  {name:<8}{meaning}")
        output.note(f"  {_QUOTES:<8}Begin a message of several lines, and end it.")
    elif command in ("/clear", "/trim"):
        count = total if command == "/clear" else (total + 1) // 2
        conversation.forget(count)
        output.note(f"Turns forgotten: {count}. Turns kept: {total - count}.")
    else:
        raise BadInput(f"There is no command {command}.", remedy=suggest(command, _COMMANDS))


def _advise_after(output: Output, result: ChatResult) -> None:
    if result.is_context_full:
        output.note(f"The context is full. {_MAKE_ROOM}")
    elif not result.answer:
        output.note("No answer came. /retry sends the message again.")


def _read_message(read_line: Callable[[str], str | None]) -> str | None:
    """Return one line, or all those between triple quotes. None is the end of the input."""
    line = read_line("> ")
    if line is None:
        return None
    if not line.lstrip().startswith(_QUOTES):
        return _normalise_command(line.strip())
    lines = [line.lstrip().removeprefix(_QUOTES)]
    while not lines[-1].rstrip().endswith(_QUOTES) and (line := read_line(". ")) is not None:
        lines.append(line)
    return "\n".join(lines).rstrip().removesuffix(_QUOTES).strip("\n")


def _normalise_command(line: str) -> str:
    """Return the command that a line begins with, in any case, or else the line."""
    first, *others = line.lower().split() or [""]
    if first in (*_WAYS_OUT, "/help", "/?"):
        return first
    if first not in _COMMANDS:
        return line
    if others:
        remedy = f"Type it alone, or put a message that begins with it between {_QUOTES}."
        raise BadInput(f"{first} takes no words after it.", remedy=remedy)
    return first


def _read_piped_line(prompt: str) -> str | None:
    line = read_piped(sys.stdin.buffer.readline) if sys.stdin else b""
    return decode_output(line).rstrip("\r\n") if line else None


def _prompt(prompt: str) -> str | None:
    with _prompting_on_stderr():
        try:
            return input(prompt)
        except EOFError:
            print(flush=True)
            return None


def _enable_line_editing() -> None:
    """Give `input` the arrow keys and a history, where this Python has the module for it."""
    # A character that is cut in two must not end the conversation.
    if reconfigure := getattr(sys.stdin, "reconfigure", None):
        reconfigure(errors="replace")
    with suppress(ImportError), _prompting_on_stderr():
        import readline

        # Pasted lines are then one message. macOS's libedit has no such setting.
        if "libedit" not in (readline.__doc__ or ""):
            readline.parse_and_bind("set enable-bracketed-paste on")


@contextmanager
def _prompting_on_stderr() -> Iterator[None]:
    """Lead standard output to standard error, since `input` prompts and edits only there."""
    sys.stdout.flush()
    saved = os.dup(1)
    try:
        os.dup2(2, 1)
        yield
    finally:
        sys.stdout.flush()
        os.dup2(saved, 1)
        os.close(saved)
