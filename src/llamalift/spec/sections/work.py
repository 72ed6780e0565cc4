"""The keys for the user's own work: `packages`, `keep` and `hooks`."""

import re
from itertools import pairwise
from pathlib import PurePosixPath
from typing import Annotated, Any

from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    StringConstraints,
    field_validator,
    model_validator,
)

from llamalift.spec.fields import Section, Text, as_list
from llamalift.spec.routes import BINDINGS

_NAME = r"[A-Za-z0-9](?:[\w.-]*[A-Za-z0-9])?"
_VERSION = r"(?:===?|[<>]=?|[!~]=)\s*[\w.*+!-]+\s*"
_REQUIREMENT = rf"({_NAME})\s*(?:\[[\w\s,.-]+\]\s*)?(?:{_VERSION}(?:,\s*{_VERSION})*)?(?:;.+)?"


def _requirements(value: Any) -> Any:
    """Read a list, the lines of a requirements.txt, or the words after `pip install`."""
    if isinstance(value, str):
        lines = [line.partition("#")[0].strip() for line in value.splitlines()]
        value = []
        for line in filter(None, lines):
            whole = re.fullmatch(_REQUIREMENT, line)
            value += [line] if whole else re.split(r",?\s+|,(?=[A-Za-z])", line)
    joined: list[Any] = []
    for item in as_list(value):
        # Between brackets, YAML splits `numpy>=1.26,<2` at its comma.
        if joined and isinstance(item, str) and re.fullmatch(_VERSION, item.lstrip()):
            joined[-1] = f"{joined[-1]},{item}"
        else:
            joined.append(item)
    return joined


def _requirement(value: str) -> str:
    match = re.fullmatch(_REQUIREMENT, value)
    if not match or value.endswith((".txt", ".whl")):
        raise ValueError(
            f"{value} is not a package of the index. Write a name, and a version if you wish, as "
            "in datasets or numpy==2.1.0."
        )
    if re.sub(r"[-_.]+", "-", match[1].lower()) == BINDINGS:
        raise ValueError(
            f"pip would build {BINDINGS} for the CPU. Set engine.server to it instead."
        )
    return value


def _names(value: Any) -> Any:
    return re.split(r",\s+", value) if isinstance(value, str) else as_list(value)


def _folder(value: str) -> str:
    path = PurePosixPath(re.sub(r"^(~|\$HOME|\$\{HOME\})(/+|$)", "", value))
    if not path.name or ".." in path.parts or path.parts[0].startswith(("~", ".llamalift")):
        raise ValueError(
            f"{value} cannot be kept. Name a folder of your own, such as results for one in the "
            "login user's home, or /data/results."
        )
    if re.search(r"[*?]", value):
        raise ValueError(f"{value} is a pattern. Name the folder that holds those files.")
    return str(path)


def _apart(folders: tuple[str, ...]) -> tuple[str, ...]:
    distinct = tuple(dict.fromkeys(folders))
    # In this order, a folder comes just before the first of those within it.
    ordered = sorted(distinct, key=lambda folder: folder.lstrip("/").split("/"))
    for outer, inner in pairwise(ordered):
        if PurePosixPath(inner.lstrip("/")).is_relative_to(outer.lstrip("/")):
            raise ValueError(f"{inner} would be kept within {outer}. List only one of them.")
    return distinct


def _script(value: str) -> str:
    if not value.strip():
        raise ValueError("the command is empty. Write one, or remove the hook.")
    if "\0" in value:
        raise ValueError("a command cannot hold a NUL character.")
    return value.strip("\n")


Packages = Annotated[
    tuple[Annotated[Text, AfterValidator(_requirement)], ...], BeforeValidator(_requirements)
]
KeptFolders = Annotated[
    tuple[Annotated[Text, AfterValidator(_folder)], ...],
    BeforeValidator(_names),
    AfterValidator(_apart),
]
_Script = Annotated[
    str, StringConstraints(min_length=1, strip_whitespace=False), AfterValidator(_script)
]


class HookSpec(Section):
    """One thing that is copied or run once a new server is ready."""

    push: Text | None = Field(default=None, description="A file or folder of the project, to copy.")
    to: Text | None = Field(default=None, description="For push: the folder on the host.")
    remote: _Script | None = Field(default=None, description="A command for bash on the host.")
    local: _Script | None = Field(default=None, description="A command for this computer's sh.")

    def identity(self) -> dict[str, Any]:
        """Return what makes it run again when it changes. Spaces that cannot be seen do not."""
        keys = self.model_dump()
        for key in ("remote", "local"):
            if script := keys[key]:
                lines = script.replace("\N{NO-BREAK SPACE}", " ").split("\n")
                keys[key] = "\n".join(line.rstrip(" \t") for line in lines).strip()
        return keys

    @field_validator("to")
    @classmethod
    def _from_home(cls, value: str | None) -> str | None:
        """Write ~ as a relative path, since SFTP knows no ~."""
        return re.sub(r"^~(/+|$)", "./", value) if value else value

    @model_validator(mode="after")
    def _does_one_thing(self) -> "HookSpec":
        if len([each for each in (self.push, self.remote, self.local) if each]) != 1:
            raise ValueError("a hook has one of push, remote and local. Start each with its own -.")
        if self.to and not self.push:
            raise ValueError("to is only for push. Remove it, or start the command with cd.")
        return self
