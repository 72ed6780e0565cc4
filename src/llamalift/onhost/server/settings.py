"""What a server is asked to be, and the files under server/ that keep it."""

import json
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Literal, TypedDict, cast

from llamalift.debug import hide
from llamalift.files import fingerprint, read_json, write_whole
from llamalift.onhost.install import docker
from llamalift.onhost.install.engine import EngineSettings
from llamalift.onhost.runtime.calls import call
from llamalift.onhost.runtime.wire import HostError
from llamalift.onhost.system.paths import Paths
from llamalift.onhost.system.shell import read_text

KEY_VARIABLE = "LLAMA_API_KEY"


class _ServedModel(TypedDict):
    alias: str
    embedding: bool
    draft: bool
    tools: bool
    vision: bool
    max_tokens: int | None


class ServedModel(_ServedModel, total=False):
    """What the host has to know of a model to try it. These are there only when they hold."""

    rerank: bool
    ngram: bool
    lora: bool
    grammar: bool
    """Its arguments hold each answer to a grammar or a schema."""
    template: str
    """The path of its template's file, from the stack's folder."""


class BindingsSettings(TypedDict):
    """What launcher.py reads."""

    port: int
    rpc: list[str]
    devices: list[str]
    models: Sequence[Mapping[str, object]]
    """The arguments of llama-cpp-python's `ModelSettings`. `model` is the file's path."""


class ServerOptions(TypedDict):
    """What a request asks for and the settings file keeps."""

    host: str
    port: int
    """With 0 no server runs, and the settings are only saved."""
    files: list[str]
    models: list[ServedModel]
    router: bool
    slots: int
    """How many requests its models answer at once. An earlier release's file lacks it."""
    bindings: BindingsSettings | None
    unit_user: str | None
    """The login user, if systemd is to run the server. Otherwise it is detached."""
    load_timeout: float
    plan: str
    """A digest of the plan that it is for."""


class ServerRequest(ServerOptions):
    """A server that is wanted."""

    arguments: list[str]
    texts: dict[str, str]
    """Files that the arguments name, by their paths."""
    reads: list[str]
    """Other paths that it reads. Those under texts/ stay for as long as this server may return."""
    key: str
    drain_timeout: float


class ServerSettings(ServerOptions):
    """The settings file of the server that was last started."""

    argv: list[str]
    engine: EngineSettings
    texts: list[str]
    removal: list[str] | Literal[False]
    """The command that removes its container, which a client that is killed leaves running."""
    stamp: str | None
    """None once the server has been halted."""


def find_settings(root: Path) -> ServerSettings | None:
    """Return the settings of the server that was last started, if any was."""
    return cast("ServerSettings", read_json(Paths(root).settings)) or None


def read_settings(root: Path) -> ServerSettings:
    """Return the settings of the server that was last started, and raise if none was."""
    if settings := find_settings(root):
        return settings
    raise HostError("The host has no server.", remedy="`llamalift up` starts one.")


def find_stamp(root: Path) -> str | None:
    """Return the stamp of the server that is meant to run, if one is."""
    settings = find_settings(root)
    return settings["stamp"] if settings else None


def save_settings(root: Path, settings: ServerSettings, path: Path | None = None) -> None:
    """Write the settings file, or `path` in its place, and the one that the bindings read."""
    paths = Paths(root)
    write_whole(path or paths.settings, json.dumps({"format": 1, **settings}))
    if settings["bindings"]:
        write_whole(paths.bindings, json.dumps(settings["bindings"]))


def make_stamp(settings: ServerSettings, key: str) -> str:
    """Return a digest that changes with anything that takes a restart to apply."""
    program = [] if settings["engine"]["kind"] == "image" else [settings["engine"]["path"]]
    paths = [Path(path) for path in [*program, *settings["files"]]]
    changed = [path.stat().st_mtime_ns if path.exists() else False for path in paths]
    # `ensure_server` raises that limit for a server that runs.
    argv = [word for word in settings["argv"] if word != docker.OPEN_FILES]
    return fingerprint([argv, settings["bindings"], settings["port"], key, changed])


def address_in(settings: ServerSettings) -> str:
    """Return the address that the server listens on. An early settings file names none."""
    return settings.get("host", "127.0.0.1")


@call
def read_key(root: Path) -> str | None:
    """Return the API key of the server that was last started, if any was."""
    return read_environment(root).get(KEY_VARIABLE)


def read_environment(root: Path) -> dict[str, str]:
    """Return the variables that the server was last started with."""
    pairs = re.findall(r'(?m)^(\w+)=(".*")$', read_text(Paths(root).environment))
    variables = {name: json.loads(value) for name, value in pairs}
    hide(variables.get(KEY_VARIABLE, ""))
    return variables


def save_environment(root: Path, variables: Mapping[str, str]) -> None:
    """Write the server's variables as systemd reads them, for the owner's eyes only."""
    text = "".join(f"{name}={json.dumps(value)}\n" for name, value in variables.items())
    write_whole(Paths(root).environment, text, 0o600)
