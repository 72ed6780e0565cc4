"""Keeping of each line in a log only what the server, or what runs it, says of the server.

A log also quotes prompts, replies and templates, and may hold the lines of other programs. Any
words can stand in those, so nothing is concluded from them.
"""

import json
import re

from llamalift.debug import suppress

LONGEST_LINE = 4000
_COLOUR = re.compile(r"(?:\x1b|\\u001b|#033)\[[0-9;]*m")
# A router passes its children's lines on, each behind the child's port, which is a high one.
_CHILD = re.compile(r'(?:^|[\s"])\[([3-6]\d{4})\] ')
# Those of Docker's log files, llama.cpp's --log-jsonl, and journalctl --output=json.
_JSON_FIELDS = ("log", "msg", "MESSAGE")

# After these, the quoted text may run over several lines with no mark at its end.
_QUOTES_LINES = (
    r"(?:error parsing|Converted|sampler for) grammar:|Grammar(?: \(\w*\))?:|"
    r"Parsing (?:PEG )?input[^:]{0,60}:|unparsed .{1,40} output:"
)
_QUOTES = re.compile(
    rf"(?P<lines>{_QUOTES_LINES})|got (?:another )?exception:|task id = \d+, error:|"
    r"request: (?!POST /[\w/]+ \S+ 200$)|response: (?=[{\[\"'])|streamed chunk:|launching slot :|"
    r"Parsed message:|Partial parse:|next token:|prompt token +\d|\b[Pp]rompt ?[:=]|"
    r"\b(?:old|new): \.\.\.|example_format:|failed to apply template:|image from |"
    r"\"(?:content|reasoning_content|prompt|text|messages|input|arguments)\\?\":|"
    r"- kv \d+: (?!general\.architecture)\S+"
)
_NEW_ENTRY = re.compile(
    r"\d\.\d\d\.\d{3}\.\d{3} [DIWE] |\b(?:srv|slot) \S+: |failed to parse grammar|"
    r"\b(?:systemd\[\d+\]|kernel|llamalift): "
)
_OPEN_QUOTE = re.compile(r"""(^|[\s:=(\[{])("[^"]*|'[^']*)$""")

_SPEAKER = re.compile(
    r"(?:\w{3} \d+ [\d:.]{8,}|\d{4}-\S+) [\w.-]+ (?P<program>[\w.@-]+)\[(?P<pid>\d+)\]: |"
    r"(?P<container>[\w.-]+) \| "
)
_OF_LLAMA = re.compile(r"\b(?:srv \S+|llama_\w+|ggml_\w+|\w*load_tensors|load_backend): ")
_SUPERVISORS = ("systemd", "docker", "containerd", "podman", "earlyoom", "slurm")
_UNIT = re.compile(r"systemd\[\d+\]: (?:Stopping )?([\w.@-]+)\.(?:service|scope)\b")
_SYSTEM_UNIT = re.compile(
    r"apt-|cloud-|cron|dbus|fwupd|logrotate|man-db|motd|networkd|nginx|nvidia-|packagekit|"
    r"postgres|rsyslog|snap|ssh|systemd-|unattended|user@"
)
_KILLED = re.compile(r"Killed process (\d+) \((.*?)\)")
_EXITED = re.compile(r"([\w.-]+) exited with code ")


class LineFilter:
    """Takes a log's lines in order."""

    def __init__(self) -> None:
        self._quoting: dict[str, str] = {}
        """For each port whose lines are within a quoted text, the mark that closes it, if any."""
        self._server: re.Match[str] | None = None
        """How the journal or Docker Compose names the server."""
        self._others: set[str] = set()

    def take(self, raw: str) -> tuple[str, str]:
        """Return the port of any router's child that wrote the line, and the part that counts."""
        line = " ".join(_COLOUR.sub("", _unwrap(raw)[:LONGEST_LINE]).split())
        child = _CHILD.search(line[:200])
        port = child[1] if child else ""
        if self._is_of_another_program(line) or self._is_within_quote(port, line):
            return port, ""
        if not (quote := _QUOTES.search(line)):
            return port, line
        text = line[quote.end() :].lstrip()
        if quote["lines"]:
            self._quoting[port] = ""
        elif text.startswith(("'", '"')) and not re.search(rf"{text[0]}(\W|$)", text[1:]):
            self._quoting[port] = text[0]
        return port, line[: quote.end()].rstrip()

    def _is_within_quote(self, port: str, line: str) -> bool:
        if port not in self._quoting:
            return False
        if _NEW_ENTRY.search(line):
            del self._quoting[port]
            return False
        if self._quoting[port] and line.endswith(self._quoting[port]):
            del self._quoting[port]
        return True

    def _is_of_another_program(self, line: str) -> bool:
        speaker = _SPEAKER.match(line)
        server = self._server
        if speaker and _OF_LLAMA.search(line):
            self._server = speaker
            return False
        if speaker and server and not _name(speaker).startswith((_name(server), *_SUPERVISORS)):
            self._others.add(_name(speaker))
            return True
        return self._is_about_another_program(line)

    def _is_about_another_program(self, line: str) -> bool:
        pid = self._server["pid"] if self._server else None
        container = self._server["container"] if self._server else None
        if match := _UNIT.search(line):
            unit = match[1]
            return "llama" not in unit and bool(unit in self._others or _SYSTEM_UNIT.match(unit))
        if match := _KILLED.search(line):
            may_be_bindings = match[1] == pid if pid else match[2].startswith(("python", "server"))
            return not ("llama" in match[2] or may_be_bindings)
        if container and (match := _EXITED.match(line)):
            return not (match[1].endswith(container) or container.endswith(match[1]))
        return False


def says(pattern: re.Pattern[str], line: str) -> bool:
    """Return whether a line has the pattern, and not between quotation marks."""
    match = pattern.search(line)
    return bool(match and not _OPEN_QUOTE.search(line[: match.start()]))


def _name(speaker: re.Match[str]) -> str:
    return speaker["program"] or speaker["container"]


def _unwrap(line: str) -> str:
    """Return the message of a line that is written as JSON, and any other line as it is."""
    if line.startswith("{"):
        with suppress(ValueError, RecursionError):
            entry = json.loads(line)
            messages = (entry.get(name) for name in _JSON_FIELDS)
            return next((each for each in messages if isinstance(each, str)), line)
    return line
